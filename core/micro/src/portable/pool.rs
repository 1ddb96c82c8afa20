//! Maxima and means over a window.

use super::window::Taps;
use super::{clamp, instructions};
use crate::band::Band;
use crate::kernel::{Kernel, kernel};
use crate::layers::{FloatMean, FloatPool, Mean, Pool, Window};

fn cost(window: &Window, channels: usize, rows: usize) -> u64 {
    instructions([rows, window.x.output, channels, 5 * window.taps() + 30])
}

/// For each channel of each output, folds the taps that are not padding. `finish` also gets their number.
#[inline(always)]
unsafe fn reduce<T: Copy, A: Copy>(
    window: &Window,
    channels: usize,
    band: &Band,
    start: A,
    fold: impl Fn(A, T) -> A,
    finish: impl Fn(A, u32) -> T,
) {
    let mut output = band.output.cast::<T>();
    for y in band.first..band.first + band.rows {
        let down = Taps::of(&window.y, y);
        for x in 0..window.x.output {
            let across = Taps::of(&window.x, x);
            for channel in 0..channels {
                let mut folded = start;
                // SAFETY: The band is valid, and only taps that fall on the input are read.
                unsafe {
                    for i in 0..down.len {
                        let row = band.inputs[0].row::<T>(down.source + i * window.y.dilation);
                        for j in 0..across.len {
                            let column = across.source + j * window.x.dilation;
                            folded = fold(folded, *row.add(column * channels + channel));
                        }
                    }
                    output.write(finish(folded, (down.len * across.len) as u32));
                    output = output.add(1);
                }
            }
        }
    }
}

#[inline(always)]
fn add_level(sum: i32, level: i8) -> i32 {
    sum.wrapping_add(level.into())
}

pub fn max_pool(_: &Pool) -> Kernel<Pool> {
    kernel!(portable::run_max_pool, cost: |layer: &Pool, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_max_pool(layer: &Pool, band: &Band) {
    let fold = |greatest: i32, level: i8| greatest.max(level.into());
    let finish = |greatest: i32, _| greatest.min(layer.high) as i8;
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, layer.low, fold, finish) }
}

pub fn average_pool(_: &Pool) -> Kernel<Pool> {
    kernel!(portable::run_average_pool, cost: |layer: &Pool, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_average_pool(layer: &Pool, band: &Band) {
    let finish = |sum: i32, taps: u32| {
        let size = (sum.unsigned_abs() + taps / 2).checked_div(taps).unwrap_or(0) as i32;
        (if sum < 0 { -size } else { size }).max(layer.low).min(layer.high) as i8
    };
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0, add_level, finish) }
}

pub fn mean(_: &Mean) -> Kernel<Mean> {
    kernel!(portable::run_mean, cost: |layer: &Mean, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_mean(layer: &Mean, band: &Band) {
    let finish = |sum: i32, taps: u32| {
        let sum = sum.wrapping_sub(layer.input_zero_point.wrapping_mul(taps as i32));
        layer.output.apply(layer.multiplier.apply(sum))
    };
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0, add_level, finish) }
}

pub fn float_max_pool(_: &FloatPool) -> Kernel<FloatPool> {
    kernel!(portable::run_float_max_pool, cost: |layer: &FloatPool, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_float_max_pool(layer: &FloatPool, band: &Band) {
    let fold = |greatest: f32, x: f32| if x > greatest { x } else { greatest };
    let finish = |greatest, _| clamp(greatest, layer.output);
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, f32::NEG_INFINITY, fold, finish) }
}

pub fn float_average_pool(_: &FloatPool) -> Kernel<FloatPool> {
    kernel!(portable::run_float_average_pool, cost: |layer: &FloatPool, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_float_average_pool(layer: &FloatPool, band: &Band) {
    let finish = |sum: f32, taps: u32| clamp(sum / taps as f32, layer.output);
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0.0, |sum, x: f32| sum + x, finish) }
}

pub fn float_mean(_: &FloatMean) -> Kernel<FloatMean> {
    kernel!(portable::run_float_mean, cost: |layer: &FloatMean, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_float_mean(layer: &FloatMean, band: &Band) {
    let finish = |sum: f32, _| sum * layer.scale.get();
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0.0, |sum, x: f32| sum + x, finish) }
}
