//! Softmax along the channels of each pixel.

use core::slice::{from_raw_parts, from_raw_parts_mut};

use super::instructions;
use crate::band::Band;
use crate::fixed_point::{Levels, Multiplier, rounding_shift};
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

pub fn softmax(_: &Softmax, _: Packer<'_>) -> Kernel<Softmax> {
    kernel!(portable::run_softmax, cost: |layer: &Softmax, rows| {
        instructions([rows, layer.pixels, 250 * layer.channels + 200])
    })
}

pub unsafe fn run_softmax(layer: &Softmax, band: &Band) {
    let pixel = |input: &_, output: &mut _| softmax_of_pixel(layer, input, output);
    // SAFETY: The band is valid.
    unsafe { for_each_pixel(layer.pixels, layer.channels, band, pixel) }
}

pub fn float_softmax(_: &FloatSoftmax) -> Kernel<FloatSoftmax> {
    kernel!(portable::run_float_softmax, cost: |layer: &FloatSoftmax, rows| {
        instructions([rows, layer.pixels, 80 * layer.channels + 20])
    })
}

pub unsafe fn run_float_softmax(layer: &FloatSoftmax, band: &Band) {
    let pixel = |input: &[f32], output: &mut [f32]| {
        let greatest =
            input.iter().fold(f32::NEG_INFINITY, |greatest, &x| if x > greatest { x } else { greatest });
        let mut sum = 0.0;
        for (power, x) in output.iter_mut().zip(input) {
            *power = libm::expf(x - greatest);
            sum += *power;
        }
        output.iter_mut().for_each(|power| *power /= sum);
    };
    // SAFETY: The band is valid.
    unsafe { for_each_pixel(layer.pixels, layer.channels, band, pixel) }
}

/// The product of two numbers, one of them with 31 fractional bits.
fn product(a: i32, b: i32) -> i32 {
    Multiplier { fraction: b, shift: 0 }.apply(a)
}

/// The exponential of a difference of levels, with 31 fractional bits.
fn power(layer: &Softmax, difference: i32) -> i32 {
    if difference < -layer.radius {
        return 0;
    }
    let exponent = layer.multiplier.apply(difference);
    let part = (exponent & ((1 << 24) - 1)) - (1 << 24);
    let x = (part << 5) + (1 << 28);
    let square = product(x, x);
    let terms = product(rounding_shift(product(square, square), 2) + product(square, x), 715_827_883);
    let mut power = 1_895_147_668 + product(1_895_147_668, x + rounding_shift(terms + square, 1));
    let factors = [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];
    for (bit, factor) in factors.into_iter().enumerate() {
        if (part - exponent) >> (24 + bit) & 1 == 1 {
            power = product(power, factor);
        }
    }
    if exponent == 0 { i32::MAX } else { power }
}

/// `1 / x` by Newton's method, for an unsigned `x` from 1 to 2. Both have 31 fractional bits.
fn reciprocal(x: i32) -> i32 {
    let half = (x as u32 >> 1) as i32;
    let mut guess = 1_515_870_810 + product(half, -1_010_580_540);
    for _ in 0..3 {
        guess += product(guess, (1 << 29) - product(half, guess)).saturating_mul(4);
    }
    guess.saturating_mul(2)
}

pub fn softmax_of_pixel(layer: &Softmax, input: &[i8], output: &mut [i8]) {
    let greatest = input.iter().fold(i8::MIN, |greatest, &level| greatest.max(level));
    let power = |level: i8| power(layer, i32::from(level) - i32::from(greatest));
    let sum = input.iter().fold(0, |sum: i32, &level| sum.wrapping_add(rounding_shift(power(level), 12)));
    let (reciprocal, shift) = (reciprocal(sum.wrapping_shl(sum.leading_zeros())), 35 - sum.leading_zeros());
    for (output, &level) in output.iter_mut().zip(input) {
        let share = if shift < 32 { rounding_shift(product(reciprocal, power(level)), shift) } else { 0 };
        *output = Levels::all(-128).apply(share);
    }
}
