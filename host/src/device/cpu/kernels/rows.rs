//! Softmax, normalisation and sums.

use rten_simd::{Isa, SimdOp};

use super::Activate;
use crate::ops::plain::typed;
use crate::ops::{RowOp, Unary};

/// The most terms that are added up one after another.
const BATCH: usize = 256;

/// Folds `values` as this many independent streaks, which the compiler turns into vectors.
const STREAKS: usize = 32;

/// Merges `term` of each value, in no particular order.
#[inline(always)]
fn fold(values: &[f32], identity: f32, term: impl Fn(f32) -> f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<STREAKS>();
    let mut streaks = [identity; STREAKS];
    for chunk in chunks {
        for at in 0..STREAKS {
            streaks[at] = merge(streaks[at], term(chunk[at]));
        }
    }
    for half in [16, 8, 4, 2, 1] {
        for at in 0..half {
            streaks[at] = merge(streaks[at], streaks[at + half]);
        }
    }
    rest.iter().fold(streaks[0], |all, &value| merge(all, term(value)))
}

/// Long rows go in batches, so that rounding errors do not grow with them.
#[inline(always)]
fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut total = 0.0;
    for batch in values.chunks(BATCH * STREAKS) {
        total += f64::from(fold(batch, 0.0, &term, |a, b| a + b));
    }
    total as f32
}

#[inline(always)]
fn softmax<I: Isa>(isa: I, row: &[f32], out: &mut [f32], is_logarithm: bool) {
    let max = fold(row, f32::NEG_INFINITY, |x| x, |a, b| if b > a { b } else { a });
    out.iter_mut().zip(row).for_each(|(out, x)| *out = x - max);
    Activate(Unary::Exp, out).eval(isa);
    let total = sum(out, |x| x);
    if is_logarithm {
        let shift = total.ln();
        out.iter_mut().zip(row).for_each(|(out, x)| *out = x - max - shift);
    } else {
        let factor = 1.0 / total;
        out.iter_mut().for_each(|out| *out *= factor);
    }
}

/// Applies `op`, which is not a cumulative sum, to rows of `len` elements.
pub struct RowKernel<'a> {
    pub op: RowOp,
    pub len: usize,
    pub rows: &'a [f32],
    pub parameters: &'a [&'a [u8]],
    pub out: &'a mut [f32],
}

impl SimdOp for RowKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        for (row, out) in self.rows.chunks(self.len).zip(self.out.chunks_mut(self.len)) {
            let RowOp::Normalize { epsilon } = self.op else {
                softmax(isa, row, out, self.op == RowOp::LogSoftmax);
                continue;
            };
            let mean = sum(row, |x| x) / row.len() as f32;
            let factor = 1.0 / (sum(row, |x| (x - mean) * (x - mean)) / row.len() as f32 + epsilon).sqrt();
            let normalized = out.iter_mut().zip(row).map(|(out, x)| (out, (x - mean) * factor));
            match *self.parameters {
                [] => normalized.for_each(|(out, x)| *out = x),
                [scale] => normalized.zip(typed::<f32>(scale)).for_each(|((out, x), scale)| *out = x * scale),
                [scale, bias, ..] => {
                    let parameters = typed::<f32>(scale).iter().zip(typed::<f32>(bias));
                    normalized.zip(parameters).for_each(|((out, x), (scale, bias))| *out = x * scale + bias);
                }
            }
        }
    }
}

/// Sums the middle axis of `[outer, len, inner]` and divides by `divisor`, for whole rows of `inner`.
pub struct SumKernel<'a> {
    pub len: usize,
    pub inner: usize,
    pub divisor: f32,
    pub values: &'a [f32],
    pub out: &'a mut [f32],
}

impl SimdOp for SumKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        for (block, sums) in self.values.chunks(self.len * self.inner).zip(self.out.chunks_mut(self.inner)) {
            if let [only] = sums {
                *only = sum(block, |x| x) / self.divisor;
                continue;
            }
            sums.fill(0.0);
            for batch in block.chunks(BATCH * self.inner) {
                for (sums, column) in sums.chunks_mut(BATCH).zip((0..).step_by(BATCH)) {
                    let partial = &mut [0.0; BATCH][..sums.len()];
                    for row in batch.chunks(self.inner) {
                        partial.iter_mut().zip(&row[column..]).for_each(|(sum, value)| *sum += value);
                    }
                    sums.iter_mut().zip(partial).for_each(|(sum, partial)| *sum += *partial);
                }
            }
            sums.iter_mut().for_each(|sum| *sum /= self.divisor);
        }
    }
}
