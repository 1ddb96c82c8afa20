//! Softmax along the channels of each pixel.

use core::slice::{from_raw_parts, from_raw_parts_mut};

use super::instructions;
use crate::band::Band;
use crate::fixed_point::{self, softmax_by, softmax_exponential};
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{FloatSoftmax, Softmax};

/// Calls `function` with the input and the output of each pixel of a valid band.
#[inline(always)]
unsafe fn for_each_pixel<T>(pixels: usize, channels: usize, band: &Band, function: impl Fn(&[T], &mut [T])) {
    let mut output = band.output.cast::<T>();
    for y in band.first..band.first + band.rows {
        // SAFETY: The band is valid, so each row has so many pixels, and the output overlaps no input.
        unsafe {
            let mut input = band.inputs[0].row::<T>(y);
            for _ in 0..pixels {
                function(from_raw_parts(input, channels), from_raw_parts_mut(output, channels));
                (input, output) = (input.add(channels), output.add(channels));
            }
        }
    }
}

/// From so many elements in a row on, exponentials come from a table of 1 KiB.
const TABLE_FROM: usize = 64;

pub fn softmax(layer: &Softmax, packer: Packer<'_>) -> Kernel<Softmax> {
    if layer.pixels * layer.channels < TABLE_FROM {
        return kernel!(portable::run_softmax, cost: |layer, rows| cost(layer, rows, 250));
    }
    for distance in 0..=u8::MAX {
        packer(&softmax_exponential(layer.multiplier, layer.radius, distance).to_le_bytes());
    }
    kernel!(portable::run_softmax_by_table, cost: |layer, rows| cost(layer, rows, 50))
}

fn cost(layer: &Softmax, rows: usize, each: usize) -> u64 {
    instructions([rows, layer.pixels, each * layer.channels + 100])
}

pub unsafe fn run_softmax_by_table(layer: &Softmax, band: &Band) {
    // SAFETY: The band is valid, so the table is packed.
    unsafe {
        let table = &*band.packed.cast::<[i32; 256]>();
        let pixel =
            |input: &_, output: &mut _| softmax_by(|distance| table[usize::from(distance)], input, output);
        for_each_pixel(layer.pixels, layer.channels, band, pixel);
    }
}

pub unsafe fn run_softmax(layer: &Softmax, band: &Band) {
    let pixel =
        |input: &_, output: &mut _| fixed_point::softmax(layer.multiplier, layer.radius, input, output);
    // SAFETY: The band is valid.
    unsafe { for_each_pixel(layer.pixels, layer.channels, band, pixel) }
}

pub fn float_softmax(_: &FloatSoftmax) -> Kernel<FloatSoftmax> {
    kernel!(portable::run_float_softmax, cost: float_cost)
}

pub fn float_log_softmax(_: &FloatSoftmax) -> Kernel<FloatSoftmax> {
    kernel!(portable::run_float_log_softmax, cost: float_cost)
}

fn float_cost(layer: &FloatSoftmax, rows: usize) -> u64 {
    instructions([rows, layer.pixels, 80 * layer.channels + 20])
}

#[inline(always)]
fn greatest(input: &[f32]) -> f32 {
    input.iter().fold(f32::NEG_INFINITY, |greatest, &x| if x > greatest { x } else { greatest })
}

pub unsafe fn run_float_log_softmax(layer: &FloatSoftmax, band: &Band) {
    let pixel = |input: &[f32], output: &mut [f32]| {
        let greatest = greatest(input);
        let logarithm = libm::logf(input.iter().map(|x| libm::expf(x - greatest)).sum());
        output.iter_mut().zip(input).for_each(|(y, x)| *y = x - greatest - logarithm);
    };
    // SAFETY: The band is valid.
    unsafe { for_each_pixel(layer.pixels, layer.channels, band, pixel) }
}

pub unsafe fn run_float_softmax(layer: &FloatSoftmax, band: &Band) {
    let pixel = |input: &[f32], output: &mut [f32]| {
        let (greatest, mut sum) = (greatest(input), 0.0);
        for (power, x) in output.iter_mut().zip(input) {
            *power = libm::expf(x - greatest);
            sum += *power;
        }
        output.iter_mut().for_each(|power| *power /= sum);
    };
    // SAFETY: The band is valid.
    unsafe { for_each_pixel(layer.pixels, layer.channels, band, pixel) }
}
