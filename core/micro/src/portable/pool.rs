//! Maxima and means over a window.

use core::ops::{Add, Range};

use super::window::Taps;
use super::{LANES, clamp, instructions, lanes};
use crate::band::{Band, Rows};
use crate::fixed_point::average;
use crate::kernel::{Kernel, kernel};
use crate::layers::{FloatMean, FloatPool, Mean, Pool, Window};

fn cost(window: &Window, channels: usize, rows: usize) -> u64 {
    let lanes = 16 * window.taps() + 16 * window.y.kernel + 100;
    60 + instructions([rows, window.x.output, 60 + (channels / LANES + channels % LANES) * lanes])
}

/// For each channel of each output, folds the taps that are not padding. `finish` also gets their number.
#[inline(always)]
unsafe fn reduce<T: Copy, A: Copy>(
    window: &Window,
    channels: usize,
    band: &Band,
    start: A,
    fold: impl Fn(A, T) -> A + Copy,
    finish: impl Fn(A, i32) -> T,
) {
    let mut output = band.output.cast::<T>();
    for y in band.first..band.first + band.rows {
        let down = Taps::of(&window.y, y);
        for x in 0..window.x.output {
            let across = Taps::of(&window.x, x);
            let mut area = Area {
                input: band.inputs[0],
                rows: down.source..down.source + down.len * window.y.dilation,
                row_step: window.y.dilation,
                offset: across.source.wrapping_mul(channels),
                step: window.x.dilation * channels,
                span: across.len * window.x.dilation * channels,
            };
            let mut left = channels;
            while left > 0 {
                let (mut folded, lanes) = (lanes!(_lane => start), if left >= LANES { LANES } else { 1 });
                // SAFETY: The band is valid, and the area has only taps that fall on the input.
                unsafe {
                    if lanes == LANES {
                        area.fold(
                            &mut folded,
                            |all, tap: *const T| lanes!(lane => fold(all[lane], *tap.add(lane))),
                        );
                    } else {
                        area.fold(&mut folded[0], |one, tap: *const T| fold(one, *tap));
                    }
                    for &folded in &folded[..lanes] {
                        output.write(finish(folded, (down.len * across.len) as i32));
                        output = output.add(1);
                    }
                }
                (area.offset, left) = (area.offset.wrapping_add(lanes), left - lanes);
            }
        }
    }
}

/// The taps of one window in one channel.
struct Area {
    input: Rows,
    rows: Range<usize>,
    row_step: usize,
    /// In each row the taps start at `offset` and are `step` apart, for `span` elements.
    offset: usize,
    step: usize,
    span: usize,
}

impl Area {
    /// Gives `fold` a pointer to each tap. It is never inlined, so that its loop has every register.
    #[inline(never)]
    unsafe fn fold<T, A: Copy>(&self, result: &mut A, fold: impl Fn(A, *const T) -> A) {
        let (mut folded, mut y) = (*result, self.rows.start);
        while y != self.rows.end {
            // SAFETY: The caller vouches for the rows.
            let mut tap = unsafe { self.input.row::<T>(y) }.wrapping_add(self.offset);
            let end = tap.wrapping_add(self.span);
            while tap != end {
                (folded, tap) = (fold(folded, tap), tap.wrapping_add(self.step));
            }
            y += self.row_step;
        }
        *result = folded;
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
    let finish = |sum, taps| average(sum, taps).max(layer.low).min(layer.high) as i8;
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0, add_level, finish) }
}

pub fn mean(_: &Mean) -> Kernel<Mean> {
    kernel!(portable::run_mean, cost: |layer: &Mean, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_mean(layer: &Mean, band: &Band) {
    let finish = |sum: i32, taps: i32| {
        let sum = sum.wrapping_sub(layer.input_zero_point.wrapping_mul(taps));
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
    let finish = |sum: f32, taps: i32| clamp(sum / taps as f32, layer.output);
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0.0, f32::add, finish) }
}

pub fn float_mean(_: &FloatMean) -> Kernel<FloatMean> {
    kernel!(portable::run_float_mean, cost: |layer: &FloatMean, rows| cost(&layer.window, layer.channels, rows))
}

pub unsafe fn run_float_mean(layer: &FloatMean, band: &Band) {
    let finish = |sum: f32, _| sum * layer.scale.get();
    // SAFETY: The band is valid.
    unsafe { reduce(&layer.window, layer.channels, band, 0.0, f32::add, finish) }
}
