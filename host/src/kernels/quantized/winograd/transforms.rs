//! The transforms of F(4, 3), at the points 0, ±1, ±2 and infinity, scaled to whole numbers.
//!
//! A transformed level is at most `10² · 255`, and a transformed weight at most `12² · 128`, so both fit 16 bits. Their
//! sums wrap in 32, and transform to `24²` times the outputs. Nine has an inverse modulo `2³²`, so only the 64 in that
//! factor loses bits: an output is exact if it fits 26.

use std::num::Wrapping;

use crate::kernels::quantized::lanes::{LANES, Sums};

/// The taps, the points and the outputs of a cell along one axis.
pub const TAPS: usize = 3;
pub const POINTS: usize = 6;
pub const OUTPUTS: usize = 4;

pub const GRID: usize = POINTS * POINTS;

/// Outputs of a smaller magnitude are exact.
pub const OUTPUT_LIMIT: u64 = 1 << 25;

const INVERSE_OF_NINE: i32 = 0x38e3_8e39;

pub type Words = [i16; LANES];

/// Applies `transform` down the columns of a square, and then along the rows. The callers do that for each lane, in a loop
/// that the compiler vectorises.
#[inline(always)]
fn along_both_axes<T: Copy + Default, const FROM: usize, const TO: usize>(
    element: impl Fn(usize) -> T,
    transform: impl Fn([T; FROM]) -> [T; TO],
    mut set: impl FnMut(usize, usize, T),
) {
    let mut rows = [[T::default(); FROM]; TO];
    for x in 0..FROM {
        let mut column = [T::default(); FROM];
        for (y, slot) in column.iter_mut().enumerate() {
            *slot = element(y * FROM + x);
        }
        for (row, value) in rows.iter_mut().zip(transform(column)) {
            row[x] = value;
        }
    }
    for (y, &row) in rows.iter().enumerate() {
        for (x, &value) in transform(row).iter().enumerate() {
            set(y, x, value);
        }
    }
}

/// `24·G`, but for the last point, which has half of that.
pub fn of_filters(taps: &[Words; TAPS * TAPS], points: &mut [Words; GRID]) {
    let transform = |[a, b, c]: [i16; TAPS]| {
        [6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c]
    };
    for lane in 0..LANES {
        along_both_axes(|tap| taps[tap][lane], transform, |y, x, word| points[y * POINTS + x][lane] = word);
    }
}

/// `Bᵀ`, of levels less their zero point.
#[inline(always)]
pub fn of_levels(levels: &[Words; GRID], points: &mut [Words; GRID]) {
    #[inline(always)]
    fn transform([a, b, c, d, e, f]: [i16; POINTS]) -> [i16; POINTS] {
        let (even, odd, first, second) = (e - c, d - b, e - 4 * c, d - 4 * b);
        [4 * (a - c) + even, first + second, first - second, even + 2 * odd, even - 2 * odd, f - d - 4 * odd]
    }
    for lane in 0..LANES {
        along_both_axes(|at| levels[at][lane], transform, |y, x, word| points[y * POINTS + x][lane] = word);
    }
}

/// `Aᵀ`, which doubles the last point, and then the division. `set` is given each output's row, column and lane.
#[inline(always)]
pub fn of_sums(sums: &[Sums; GRID], mut set: impl FnMut([usize; 3], i32)) {
    #[inline(always)]
    fn transform([a, b, c, d, e, f]: [Wrapping<i32>; POINTS]) -> [Wrapping<i32>; OUTPUTS] {
        let (inner_even, inner_odd, outer_even, outer_odd) = (b + c, b - c, d + e, d - e);
        [
            a + inner_even + outer_even,
            inner_odd + (outer_odd << 1),
            inner_even + (outer_even << 2),
            inner_odd + (outer_odd << 3) + (f << 1),
        ]
    }
    let sum = |point: usize, lane: usize| Wrapping(sums[point][lane]);
    for lane in 0..LANES {
        let divide = |y, x, Wrapping::<i32>(sum)| set([y, x, lane], sum.wrapping_mul(INVERSE_OF_NINE) >> 6);
        along_both_axes(|point| sum(point, lane), transform, divide);
    }
}
