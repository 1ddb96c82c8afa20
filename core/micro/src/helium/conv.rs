//! Convolutions of one group, as products of matrices. The three kernels differ in where the patches lie.
//!
//! What is packed is a word that says whether scaling takes the general form, what [`unfold`] needs, and the filters.

use super::matmul::{self, Matmul, depth};
use super::requantize::needs_general_form;
use super::unfold::{self, Unfold, pitch};
use super::{has_no_padding, is_contiguous};
use crate::band::Band;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Conv, Filters};
use crate::portable::window::Taps;

/// A strip is no larger, unless two patches are. Longer ones would save few instructions.
const STRIP_BYTES: usize = 768;

pub(super) fn conv(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let (y, x) = (&layer.window.y, &layer.window.x);
    let is_in_place = y.kernel == 1 && has_no_padding(y) && has_no_padding(x) && is_contiguous(x);
    let is_general = needs_general_form(layer, filters);
    packer(&u32::from(is_general).to_le_bytes());
    if !is_in_place {
        unfold::pack(layer, packer);
    }
    matmul::pack(layer, filters, is_general, packer);
    if is_in_place {
        kernel!(helium::run_conv_of_rows, cost: cost_of_rows)
    } else if x.dilation == 1 && x.output > 1 {
        let scratch_bytes = |layer: &Conv, _| columns(layer, strip_pixels(layer)) * pitch(layer);
        kernel!(helium::run_conv_of_strips, scratch_bytes: scratch_bytes, cost: cost_of_strips)
    } else {
        let scratch_bytes = |layer: &Conv, rows: usize| (rows * layer.window.x.output).min(2) * depth(layer);
        kernel!(helium::run_conv_of_patches, scratch_bytes: scratch_bytes, cost: cost_of_patches)
    }
}

#[inline(always)]
unsafe fn start_matmul(layer: &Conv, band: &Band, unfold_bytes: usize) -> Matmul {
    // SAFETY: The band is valid, so it holds what `conv` packed.
    unsafe {
        Matmul::new(layer, *band.packed.cast(), band.packed.add(size_of::<u32>() + unfold_bytes), band.output)
    }
}

#[inline(always)]
unsafe fn start_unfolding(layer: &Conv, band: &Band) -> (Unfold, Matmul) {
    // SAFETY: The band is valid, so it holds what `conv` packed.
    unsafe {
        let unfold = Unfold::new(layer, band, band.packed.add(size_of::<u32>()));
        (unfold, start_matmul(layer, band, unfold::packed_bytes(layer)))
    }
}

/// Each patch is a run of one row of the input. An odd row's last patch pairs with the next row's first.
pub unsafe fn run_conv_of_rows(layer: &Conv, band: &Band) {
    let (step, mut left_over) = (layer.window.x.stride * layer.input_channels, None);
    // SAFETY: The band is valid, and no tap falls on padding.
    unsafe {
        let mut matmul = start_matmul(layer, band, 0);
        for y in band.first..band.first + band.rows {
            let (mut patch, mut patches) =
                (band.inputs[0].row(y * layer.window.y.stride), layer.window.x.output);
            if let Some(first) = left_over {
                matmul.pair(first, patch);
                (patch, patches) = (patch.wrapping_add(step), patches - 1);
            }
            left_over = matmul.pairs(patch, step, patches);
        }
        matmul.single(left_over);
    }
}

fn cost_of_rows(layer: &Conv, rows: usize) -> u64 {
    let (width, rows) = (layer.window.x.output, rows as u64);
    let joins = if width % 2 == 1 {
        rows / 2 * matmul::cost(layer, 2) + rows % 2 * matmul::cost(layer, 1)
    } else {
        0
    };
    80 + rows * (25 + matmul::cost(layer, width & !1)) + joins
}

/// The pixels whose patches make one strip.
#[inline(always)]
fn strip_pixels(layer: &Conv) -> usize {
    let x = &layer.window.x;
    let spare_columns = STRIP_BYTES.checked_div(pitch(layer)).unwrap_or(0).saturating_sub(x.kernel);
    let most = spare_columns.checked_div(x.stride).unwrap_or(0) + 1;
    (most & !1).max(2).min(x.output)
}

/// The columns of a strip.
#[inline(always)]
fn columns(layer: &Conv, pixels: usize) -> usize {
    (pixels - 1) * layer.window.x.stride + layer.window.x.kernel
}

/// The patches of neighbouring pixels overlap in a strip.
pub unsafe fn run_conv_of_strips(layer: &Conv, band: &Band) {
    let (strip, most, width) = (band.scratch.cast::<i8>(), strip_pixels(layer), layer.window.x.output);
    // SAFETY: The band is valid, and its scratch holds a strip of so many pixels.
    unsafe {
        let (mut unfold, mut matmul) = start_unfolding(layer, band);
        for y in band.first..band.first + band.rows {
            let (down, mut x) = (Taps::of(&layer.window.y, y), 0);
            while x < width {
                let pixels = most.min(width - x);
                unfold.run(layer, band, down, x, columns(layer, pixels), strip);
                let left_over = matmul.pairs(strip, layer.window.x.stride * pitch(layer), pixels);
                matmul.single(left_over);
                x += pixels;
            }
        }
    }
}

fn cost_of_strips(layer: &Conv, rows: usize) -> u64 {
    let (most, width) = (strip_pixels(layer), layer.window.x.output);
    let strip = |pixels| match pixels {
        0 => 0,
        _ => unfold::cost(layer, columns(layer, pixels)) + matmul::cost(layer, pixels),
    };
    180 + rows as u64 * (40 + (width / most) as u64 * strip(most) + strip(width % most))
}

/// Each patch is unfolded by itself, because the window is dilated or a row has one pixel.
pub unsafe fn run_conv_of_patches(layer: &Conv, band: &Band) {
    let (first, mut left_over) = (band.scratch.cast::<i8>(), None);
    // SAFETY: The band is valid, and its scratch holds two patches if it has two pixels.
    unsafe {
        let (mut unfold, mut matmul) = start_unfolding(layer, band);
        for y in band.first..band.first + band.rows {
            let down = Taps::of(&layer.window.y, y);
            for x in 0..layer.window.x.output {
                let patch = if left_over.is_some() { first.add(depth(layer)) } else { first };
                unfold.run(layer, band, down, x, layer.window.x.kernel, patch);
                match left_over.take() {
                    Some(first) => matmul.pair(first, patch),
                    None => left_over = Some(patch.cast_const()),
                }
            }
        }
        matmul.single(left_over);
    }
}

fn cost_of_patches(layer: &Conv, rows: usize) -> u64 {
    let pixels = rows as u64 * layer.window.x.output as u64;
    let products = pixels / 2 * matmul::cost(layer, 2) + pixels % 2 * matmul::cost(layer, 1);
    160 + 40 * rows as u64 + pixels * unfold::cost(layer, layer.window.x.kernel) + products
}
