//! Work along the middle axis of `[outer, len, inner]`, done on many columns side by side.

use std::ops::Range;

use rten_simd::Isa;

use super::simd::SimdKernel;
use crate::ir::reference::typed;

/// The rows whose moments are taken together, in two passes that find them in the cache.
pub const MOMENT_ROWS: usize = 128;

/// The columns that are worked on at a time.
const WIDTH: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum ColumnOp {
    /// Gives `[outer, blocks, 2, inner]`, from `first_block` on: for each block of [`MOMENT_ROWS`], the means and the
    /// sums of squared deviations from those. It reads from the start of that block.
    BlockMoments {
        first_block: usize,
    },
    /// Takes those to `[outer, 2, inner]`: the means, and the reciprocals of the standard deviations.
    Moments {
        epsilon: f32,
    },
    CumSum {
        exclusive: bool,
        reverse: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnKernel {
    pub op: ColumnOp,
    pub len: usize,
    pub inner: usize,
}

impl SimdKernel for ColumnKernel {
    #[inline(always)]
    fn eval<I: Isa>(&self, _: I, reads: &[&[u8]], out: &mut [f32]) {
        let (Self { len, inner, .. }, mut x) = (*self, typed::<f32>(reads[0]));
        let blocks = len.div_ceil(MOMENT_ROWS);
        match self.op {
            ColumnOp::BlockMoments { first_block } => {
                for (out, block) in out.chunks_mut(2 * inner).zip(first_block..) {
                    let rows;
                    (rows, x) = x.split_at(self.block_rows(block).len() * inner);
                    block_moments(rows, out);
                }
            }
            ColumnOp::Moments { epsilon } => {
                for (x, out) in x.chunks(blocks * 2 * inner).zip(out.chunks_mut(2 * inner)) {
                    for start in (0..inner).step_by(WIDTH) {
                        self.merge_moments(x, start..inner.min(start + WIDTH), epsilon, out);
                    }
                }
            }
            ColumnOp::CumSum { exclusive, reverse } => {
                for (x, out) in x.chunks(len * inner).zip(out.chunks_mut(len * inner)) {
                    cumulative_sums(x, inner, exclusive, reverse, out);
                }
            }
        }
    }
}

impl ColumnKernel {
    /// The rows of a block, both counted through all of `outer`.
    pub fn block_rows(&self, block: usize) -> Range<usize> {
        let blocks = self.len.div_ceil(MOMENT_ROWS);
        let (start, first) = (block / blocks * self.len, block % blocks * MOMENT_ROWS);
        start + first..start + self.len.min(first + MOMENT_ROWS)
    }

    /// By Chan's rule, in which nothing cancels.
    #[inline(always)]
    fn merge_moments(&self, blocks: &[f32], columns: Range<usize>, epsilon: f32, out: &mut [f32]) {
        let (mut means, mut squares, mut count) = ([0f64; WIDTH], [0f64; WIDTH], 0.0);
        for (number, block) in blocks.chunks(2 * self.inner).enumerate() {
            let rows = self.block_rows(number).len() as f64;
            let share = rows / (count + rows);
            let own = block[columns.clone()].iter().zip(&block[self.inner..][columns.clone()]);
            for ((mean, squares), (&own_mean, &own_squares)) in means.iter_mut().zip(&mut squares).zip(own) {
                let gap = f64::from(own_mean) - *mean;
                *mean += gap * share;
                *squares += f64::from(own_squares) + gap * gap * count * share;
            }
            count += rows;
        }
        for ((column, mean), squares) in columns.zip(means).zip(squares) {
            out[column] = mean as f32;
            out[self.inner + column] = 1.0 / ((squares / count) as f32 + epsilon).sqrt();
        }
    }
}

#[inline(always)]
fn block_moments(rows: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    let (means, squares) = out.split_at_mut(out.len() / 2);
    let (first, count) = (&rows[..means.len()], (rows.len() / means.len()) as f32);
    // Sums are of distances from the first row, so that a column far from 0 keeps its digits.
    for row in rows.chunks_exact(means.len()) {
        means.iter_mut().zip(row).zip(first).for_each(|((sum, x), first)| *sum += x - first);
    }
    means.iter_mut().zip(first).for_each(|(mean, first)| *mean = *mean / count + first);
    for row in rows.chunks_exact(means.len()) {
        squares.iter_mut().zip(row).zip(&*means).for_each(|((sum, x), mean)| *sum += (x - mean) * (x - mean));
    }
}

#[inline(always)]
fn cumulative_sums(x: &[f32], inner: usize, exclusive: bool, reverse: bool, out: &mut [f32]) {
    let len = x.len() / inner;
    let row = |count: usize| inner * if reverse { len - 1 - count } else { count };
    for (out, x) in out[row(0)..][..inner].iter_mut().zip(&x[row(0)..]) {
        *out = if exclusive { 0.0 } else { 0.0 + x };
    }
    for count in 1..len {
        let (last, this) = (row(count - 1), row(count));
        let [sums, out] =
            out.get_disjoint_mut([last..last + inner, this..this + inner]).expect("rows are apart");
        let terms = &x[if exclusive { last } else { this }..];
        out.iter_mut().zip(sums).zip(terms).for_each(|((out, sum), term)| *out = *sum + term);
    }
}
