//! Softmax, normalisation and sums.

use rten_simd::{Isa, SimdOp};
use rten_vecmath::{LogSoftmax, Softmax, Sum, SumSquareSub};

use crate::ops::RowOp;
use crate::ops::plain::typed;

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
                out.copy_from_slice(row);
                match self.op {
                    RowOp::LogSoftmax => LogSoftmax::new_mut(out).eval(isa),
                    _ => Softmax::new_mut(out).eval(isa),
                };
                continue;
            };
            let mean = Sum::new(row).eval(isa) / row.len() as f32;
            let factor = 1.0 / (SumSquareSub::new(row, mean).eval(isa) / row.len() as f32 + epsilon).sqrt();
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

/// Rows are summed in batches of this many, so that rounding errors do not grow with a long axis.
const BATCH: usize = 256;

impl SimdOp for SumKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        for (block, sums) in self.values.chunks(self.len * self.inner).zip(self.out.chunks_mut(self.inner)) {
            if let [sum] = sums {
                let mut total = 0.0;
                for batch in block.chunks(BATCH * 16) {
                    total += f64::from(Sum::new(batch).eval(isa));
                }
                *sum = total as f32 / self.divisor;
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
