//! Convolutions as im2col and a matrix product for each tile of pixels. Tiles run across a band's rows.

use core::ptr;

use super::cost::{share, taps_inside};
use super::filter::{Filter, scales_are_fast};
use super::gemm::{self, Gemm, TILE, multiply, pair_bytes};
use super::im2col::{Runs, Slices, Source};
use super::scale::{clamp, clamp_cost};
use super::{table_bytes, variant};
use crate::band::Band;
use crate::kernel::{Kernel, Packer};
use crate::layers::{Axis, Conv, Filters, Window};

#[inline]
pub fn select(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let (slices, group_channels) = (Slices::of(layer), layer.output_channels / layer.groups);
    let pairs = (0..layer.output_channels).step_by(slices.output_channels).flat_map(|first| {
        let filter = move |channel| {
            Filter::of(layer, filters, first + channel).among(slices.input_channels, channel / group_channels)
        };
        (0..slices.output_channels).step_by(2).map(move |channel| [channel, channel + 1].map(filter))
    });
    let is_general = !scales_are_fast(layer, filters) || !pairs.clone().all(|[_, high]| high.mixes(0));
    for pair in pairs {
        gemm::pack_pair(&pair, Runs::of(layer, slices).indices(layer), layer.output, is_general, packer);
    }
    if is_general {
        variant!(run_conv::<true>, scratch_bytes, |layer, rows| cost(layer, rows, true))
    } else {
        variant!(run_conv::<false>, scratch_bytes, |layer, rows| cost(layer, rows, false))
    }
}

fn scratch_bytes(layer: &Conv, rows: usize) -> usize {
    let pixels = TILE.min(rows * layer.window.x.output);
    table_bytes(layer.window.y.kernel) + 8 * pixels * Runs::of(layer, Slices::of(layer)).steps(layer)
}

/// Where each pixel's window starts in a row. The offsets wrap in the padding.
struct Lefts {
    first: usize,
    end: usize,
    /// A tile that starts below this lies within the row, and within a row of the output.
    tiles_end: usize,
}

impl Lefts {
    #[inline(always)]
    fn of(layer: &Conv, source: &Source, first_channel: usize) -> Self {
        let (x, step) = (&layer.window.x, source.pixel_step as isize);
        let first = first_channel as isize - (x.padding * layer.input_channels) as isize;
        let end = first + x.output as isize * step;
        let last = (source.row_bytes as isize - source.window_bytes() as isize).min(end - step);
        let tiles_end = (last + 1 - (TILE - 1) as isize * step).max(0);
        Self { first: first as usize, end: end as usize, tiles_end: tiles_end as usize }
    }

    /// How many tiles of a band are widened whole.
    fn tiles(&self, source: &Source, width: usize, rows: usize) -> usize {
        let [start, end] =
            [0, self.tiles_end].map(|left| left.wrapping_sub(self.first).div_ceil(source.pixel_step));
        let in_row = |row: usize| (row * width + end).div_ceil(TILE) - (row * width + start).div_ceil(TILE);
        // Tiles start at the same places again after as many rows as a tile has pixels.
        (0..TILE.min(rows)).map(|row| in_row(row) * (rows - row).div_ceil(TILE)).sum()
    }
}

fn cost(layer: &Conv, rows: usize, is_general: bool) -> u64 {
    let (slices, pixels) = (Slices::of(layer), rows * layer.window.x.output);
    let (runs, channels) = (Runs::of(layer, slices), slices.output_channels);
    let product = |tile: usize| {
        let odd = if channels.is_multiple_of(2) { 0 } else { 55 + 8 * tile as u64 };
        gemm::cost(tile, is_general, channels.div_ceil(2), runs.steps(layer)) + 32 + odd
    };
    let ragged = if pixels.is_multiple_of(TILE) { 0 } else { product(pixels % TILE) };
    let products = (pixels / TILE) as u64 * product(TILE) + ragged;
    let slice = 55 + products + widening_cost(layer, runs, rows);
    120 + slices.count as u64 * slice
        + clamp_cost(&layer.output, pixels as u64 * layer.output_channels as u64)
}

fn widening_cost(layer: &Conv, runs: Runs, rows: usize) -> u64 {
    let (source, Window { y, x }) = (Source::new(layer, runs, ptr::null_mut()), &layer.window);
    let (runs, words) = (source.runs as u64, source.run_bytes as u64 / 4);
    let tiles = Lefts::of(layer, &source, 0).tiles(&source, x.output, rows) as u64;
    let singles = rows as u64 * x.output as u64 - TILE as u64 * tiles;
    let edge_words = rows as u64 * (x.output as u64 * runs * words - words_inside(layer, &source));

    // For one row of each window of the band.
    let edge = if source.row_bytes < 4 { 26 } else { 10 };
    let real = tiles * runs * (6 + 12 * words)
        + singles * runs * (9 + 9 * words)
        + edge * edge_words
        + 14 * rows as u64;
    let padding = tiles * runs * (14 + 3 * words) + singles * runs * (7 + 6 * words) + 8 * rows as u64;
    let (all, inside) = ((y.output * y.kernel) as u64, taps_inside(y));
    let each_row = share(real, inside, y.output) + share(padding, all - inside, y.output);
    each_row + (26 + 7 * runs) * tiles + (28 + 13 * runs) * singles + 30 * rows as u64
}

/// How many words of the windows of one row lie wholly inside the input.
fn words_inside(layer: &Conv, source: &Source) -> u64 {
    let (x, words) = (layer.window.x, source.run_bytes / 4);
    if source.runs > 1 {
        return taps_inside(&x) * words as u64;
    }
    let (input, padding) = (source.row_bytes.saturating_sub(3), x.padding * layer.input_channels);
    taps_inside(&Axis { input, kernel: words, stride: source.pixel_step, dilation: 4, padding, ..x })
}

pub unsafe fn run_conv<const GENERAL: bool>(layer: &Conv, band: &Band) {
    let products =
        const { &[multiply::<1, GENERAL> as Multiply, multiply::<2, GENERAL>, multiply::<3, GENERAL>] };
    // SAFETY: The band is valid.
    unsafe { convolve(layer, band, products) }
}

type Multiply = unsafe fn(&Gemm, *mut u8);

/// `products` has the routine for each size of tile.
unsafe fn convolve(layer: &Conv, band: &Band, products: &[Multiply; TILE]) {
    let slices = Slices::of(layer);
    let (runs, channels) = (Runs::of(layer, slices), slices.output_channels);
    let (source, steps) = (Source::new(layer, runs, band.scratch), runs.steps(layer));
    // SAFETY: The band is valid, and each slice's pairs follow those of the one before.
    unsafe {
        for slice in 0..slices.count {
            let pairs = band.packed.add(slice * channels.div_ceil(2) * pair_bytes(steps));
            let gemm = Gemm {
                columns: source.columns,
                pairs,
                output_stride: layer.output_channels,
                pairs_end: pairs.add(channels / 2 * pair_bytes(steps)),
                zero_point: layer.output.zero_point,
                steps,
            };
            let lefts = Lefts::of(layer, &source, slice * slices.input_channels);
            for_each_tile(layer, band, &source, &lefts, |first_pixel, pixels| {
                let output = band.output.add(first_pixel * gemm.output_stride + slice * channels);
                let product = *products.get_unchecked(pixels - 1);
                if channels.is_multiple_of(2) {
                    product(&gemm, output);
                } else {
                    multiply_odd(product, &gemm, output, channels, pixels);
                }
            });
        }
        clamp(&layer.output, band.output, band.rows * layer.window.x.output * layer.output_channels);
    }
}

/// Widens each tile of a valid band, and then gives `visit` the number of its first pixel, and how many it has.
#[inline(always)]
unsafe fn for_each_tile(
    layer: &Conv,
    band: &Band,
    source: &Source,
    lefts: &Lefts,
    visit: impl Fn(usize, usize),
) {
    let (mut first_pixel, end) = (0, band.rows * layer.window.x.output);
    let (mut y, mut left) = (band.first, lefts.end);
    while first_pixel < end {
        let (pixels, mut pixel) = (TILE.min(end - first_pixel), 0);
        // SAFETY: The scratch holds the source's table and a tile's columns.
        unsafe {
            while pixel < pixels {
                if left == lefts.end {
                    find_rows(layer, band, y, source);
                    (y, left) = (y + 1, lefts.first);
                }
                if pixel == 0 && left < lefts.tiles_end {
                    source.widen_tile(left);
                    left += TILE * source.pixel_step;
                    break;
                }
                source.widen_pixel(left, pixel, pixels);
                (pixel, left) = (pixel + 1, left.wrapping_add(source.pixel_step));
            }
        }
        visit(first_pixel, pixels);
        first_pixel += TILE;
    }
}

/// Fills the source's table for row `y` of the output.
#[inline(never)]
unsafe fn find_rows(layer: &Conv, band: &Band, y: usize, source: &Source) {
    let (axis, input, end) = (layer.window.y, band.inputs[0], source.rows_end);
    let (mut entry, mut row) = (source.rows, (y * axis.stride).wrapping_sub(axis.padding));
    while entry != end {
        // SAFETY: The table has an entry for each tap, and the band depends on the rows that they fall on.
        unsafe {
            entry.write_unaligned(if row < axis.input { input.row(row) } else { ptr::null() });
            (entry, row) = (entry.add(1), row.wrapping_add(axis.dilation));
        }
    }
}

/// The last of an odd number of channels has a dummy for a partner, so that pair's levels go by way of the stack.
#[inline(never)]
unsafe fn multiply_odd(product: Multiply, gemm: &Gemm, output: *mut u8, channels: usize, pixels: usize) {
    let mut levels = [[0; 2]; TILE];
    let pairs_end = gemm.pairs_end.wrapping_add(pair_bytes(gemm.steps));
    // SAFETY: One more pair was packed, and the output has room for the tile.
    unsafe {
        if channels > 1 {
            product(gemm, output);
        }
        product(
            &Gemm { pairs: gemm.pairs_end, pairs_end, output_stride: 2, ..*gemm },
            levels.as_mut_ptr().cast(),
        );
        for (pixel, [level, _]) in levels.iter().take(pixels).enumerate() {
            *output.add(pixel * gemm.output_stride + channels - 1) = *level;
        }
    }
}
