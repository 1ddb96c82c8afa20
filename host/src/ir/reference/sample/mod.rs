//! Sampling images. The channels of a pixel are adjacent, so its place and weight are found once for all of them.

mod points;
mod regions;

use bytemuck::Pod;
use num_traits::Float;

use super::Task;
use crate::error::Result;
use crate::ir::SampleOp;

pub(super) fn run<T: Float + Pod>(task: Task<'_>, op: SampleOp, out: &mut [T]) -> Result<()> {
    match op {
        SampleOp::Points { interpolation, border, units } => {
            points::Sampler { interpolation, border, units }.run(task, out);
        }
        SampleOp::Regions { pooling, bins } => regions::run(task, pooling, bins, out)?,
    }
    Ok(())
}

/// Where a pixel, or a row of them, starts in its image, and how much it counts.
#[derive(Clone, Copy)]
struct Tap<T> {
    offset: usize,
    weight: T,
}

impl<T: Float> Tap<T> {
    /// Combines the taps of two axes.
    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self { offset: self.offset + other.offset, weight: self.weight * other.weight }
    }
}

/// Passes each channel of `out` with its weighted values at the four pixels where two rows cross two columns.
#[inline(always)]
fn with_corners<T: Float>(
    image: &[T],
    [top, bottom]: [Tap<T>; 2],
    [left, right]: [Tap<T>; 2],
    out: &mut [T],
    merge: impl Fn(T, [T; 4]) -> T,
) {
    let (a, b, c, d) = (top.and(left), top.and(right), bottom.and(left), bottom.and(right));
    let pixel = |tap: Tap<T>| &image[tap.offset..][..out.len()];
    let pixels = pixel(a).iter().zip(pixel(b)).zip(pixel(c)).zip(pixel(d));
    for (out, (((&at_a, &at_b), &at_c), &at_d)) in out.iter_mut().zip(pixels) {
        *out = merge(*out, [a.weight * at_a, b.weight * at_b, c.weight * at_c, d.weight * at_d]);
    }
}

/// Adds a bilinear sample to `out`.
#[inline(always)]
fn add_bilinear<T: Float>(image: &[T], rows: [Tap<T>; 2], columns: [Tap<T>; 2], out: &mut [T]) {
    with_corners(image, rows, columns, out, |sum, [a, b, c, d]| sum + (a + b + c + d));
}

#[inline(always)]
fn float<T: Float>(value: impl num_traits::ToPrimitive) -> T {
    T::from(value).unwrap_or_else(T::nan)
}

/// The whole number at or below `place`, and the rest. Past 2⁶² a place is taken to be there, and NaN at the low end.
#[inline(always)]
fn split<T: Float>(place: T) -> (i64, T) {
    const FAR: i64 = 1 << 62;
    match place.to_i64() {
        Some(truncated) if (-FAR..FAR).contains(&truncated) => {
            // `floor` is a call into the C library unless the processor is known to have SSE4.
            let whole = truncated - i64::from(place < float(truncated));
            (whole, place - float(whole))
        }
        _ => (if place > T::zero() { FAR } else { -FAR }, T::zero()),
    }
}
