//! Maxima and means over a window, four channels at a time.

use super::cost::{share, taps_inside};
use super::simd::{add_even, add_odd, halves, load, max, min, splat, store};
use crate::band::{Band, Rows};
use crate::fixed_point::average;
use crate::kernel::{Kernel, kernel};
use crate::layers::{Mean, Pool, Window};

/// The most levels whose sum fits a half of a word.
const HALF_SUM_LIMIT: usize = 256;

fn suits(window: &Window, channels: usize) -> bool {
    channels >= 4 && window.y.dilation == 1 && window.x.dilation == 1 && window.x.kernel <= HALF_SUM_LIMIT
}

/// `each` is the instructions for one word: of a tap, of a row of the window, and of the output.
fn cost(window: &Window, channels: usize, rows: usize, each: [u64; 3]) -> u64 {
    let (down, across) = (taps_inside(&window.y), taps_inside(&window.x));
    let (width, words) = (window.x.output as u64, channels.div_ceil(4) as u64);
    let taps = share(rows as u64 * words * (each[0] * across + each[1] * width), down, window.y.output);
    75 + taps + rows as u64 * (32 + width * (43 + words * each[2]))
}

pub fn max_pool(layer: &Pool) -> Option<Kernel<Pool>> {
    suits(&layer.window, layer.channels).then_some(
        kernel!(dsp::run_max_pool, cost: |layer: &Pool, rows| cost(&layer.window, layer.channels, rows, [8, 13, 16])),
    )
}

pub fn average_pool(layer: &Pool) -> Option<Kernel<Pool>> {
    suits(&layer.window, layer.channels).then_some(
        kernel!(dsp::run_average_pool, cost: |layer: &Pool, rows| cost(&layer.window, layer.channels, rows, [9, 26, 105])),
    )
}

pub fn mean(layer: &Mean) -> Option<Kernel<Mean>> {
    suits(&layer.window, layer.channels).then_some(
        kernel!(dsp::run_mean, cost: |layer: &Mean, rows| cost(&layer.window, layer.channels, rows, [9, 26, 145])),
    )
}

/// The taps of one output pixel that are not padding.
struct Patch {
    input: Rows,
    top: usize,
    bottom: usize,
    /// In bytes, as is `right`.
    left: usize,
    right: usize,
    channels: usize,
    taps: usize,
}

impl Patch {
    /// Folds the word at `channel` of each tap in row `y`.
    #[inline(always)]
    unsafe fn fold_row<A>(&self, y: usize, channel: usize, mut folded: A, fold: impl Fn(A, u32) -> A) -> A {
        // SAFETY: The patch lies within the rows that the band depends on.
        unsafe {
            let row = self.input.row::<u8>(y).add(channel);
            let (mut tap, end) = (row.wrapping_add(self.left), row.wrapping_add(self.right));
            while tap != end {
                folded = fold(folded, load(tap));
                tap = tap.wrapping_add(self.channels);
            }
        }
        folded
    }

    /// The sums of four channels.
    #[inline(never)]
    unsafe fn sums(&self, channel: usize) -> [i32; 4] {
        let mut sums = [0i32; 4];
        for y in self.top..self.bottom {
            let add = |(evens, odds), word| (add_even(evens, word), add_odd(odds, word));
            // SAFETY: The caller vouches for the channels.
            let (evens, odds) = unsafe { self.fold_row(y, channel, (0, 0), add) };
            let ([a, c], [b, d]) = (halves(evens), halves(odds));
            sums = [
                sums[0].wrapping_add(a),
                sums[1].wrapping_add(b),
                sums[2].wrapping_add(c),
                sums[3].wrapping_add(d),
            ];
        }
        sums
    }
}

/// Calls `reduce` with each word of the output, and its first channel. A pixel's last word may overlap the one before.
#[inline(always)]
unsafe fn for_each_word(
    window: &Window,
    channels: usize,
    band: &Band,
    reduce: impl Fn(&Patch, usize, *mut u8),
) {
    let (mut output, last) = (band.output, channels - 4);
    for y in band.first..band.first + band.rows {
        let rows = window.y.reach(y..y + 1);
        for x in 0..window.x.output {
            let columns = window.x.reach(x..x + 1);
            let patch = Patch {
                input: band.inputs[0],
                top: rows.start,
                bottom: rows.end,
                left: columns.start * channels,
                right: columns.end * channels,
                channels,
                taps: (rows.end - rows.start) * (columns.end - columns.start),
            };
            let mut channel = 0;
            loop {
                reduce(&patch, channel, output.wrapping_add(channel));
                if channel == last {
                    break;
                }
                channel = last.min(channel + 4);
            }
            output = output.wrapping_add(channels);
        }
    }
}

pub unsafe fn run_max_pool(layer: &Pool, band: &Band) {
    let (low, high) = (splat(layer.low), splat(layer.high));
    // SAFETY: The band is valid.
    unsafe {
        for_each_word(&layer.window, layer.channels, band, |patch, channel, output| {
            let mut greatest = low;
            for y in patch.top..patch.bottom {
                greatest = patch.fold_row(y, channel, greatest, max);
            }
            store(output, min(greatest, high));
        });
    }
}

pub unsafe fn run_average_pool(layer: &Pool, band: &Band) {
    // SAFETY: The band is valid.
    unsafe {
        for_each_word(&layer.window, layer.channels, band, |patch, channel, output| {
            for (lane, &sum) in patch.sums(channel).iter().enumerate() {
                *output.add(lane) = average(sum, patch.taps as i32).max(layer.low).min(layer.high) as u8;
            }
        });
    }
}

pub unsafe fn run_mean(layer: &Mean, band: &Band) {
    // SAFETY: The band is valid.
    unsafe {
        for_each_word(&layer.window, layer.channels, band, |patch, channel, output| {
            let zeros = layer.input_zero_point.wrapping_mul(patch.taps as i32);
            for (lane, sum) in patch.sums(channel).iter().enumerate() {
                *output.add(lane) = layer.output.apply(layer.multiplier.apply(sum.wrapping_sub(zeros))) as u8;
            }
        });
    }
}
