//! `softmax(scale · Q Kᵀ + mask) V`, a block of queries at a time, so that the scores never leave the cache.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::erf::exp2;
use super::microkernel::{Panel, TILE_ROWS, multiply};
use super::reduction::fold;
use super::simd::{LINE, Simd, store};
use crate::ir::reference::typed;
use crate::tensor::Layout;

/// What a block's scores may take up, unless that leaves too few rows to pay for fetching the keys and values.
const BLOCK_BYTES: usize = 128 << 10;
const BLOCK_ROWS: Range<usize> = 4 * TILE_ROWS..8 * TILE_ROWS;

/// What the tiles of one attention share.
#[derive(Debug)]
pub struct Attention {
    /// Where each matrix of the stack starts: in the queries, the keys' panels and the values' panels.
    pub matrices: [Layout; 3],
    pub query_stride: usize,
    pub queries: usize,
    pub depth: usize,
    pub keys: usize,
    pub value_len: usize,
    pub scale: f32,
    /// Where each row of the mask starts.
    pub mask_rows: Option<Layout>,
}

impl Attention {
    /// From one row of scores to the next. The spare line keeps the rows from evicting each other from the cache.
    fn score_stride(&self) -> usize {
        self.keys.next_multiple_of(2 * LINE) + LINE
    }

    fn block_rows(&self) -> usize {
        let fitting = BLOCK_BYTES / size_of::<f32>() / self.score_stride();
        fitting.clamp(BLOCK_ROWS.start, BLOCK_ROWS.end) / TILE_ROWS * TILE_ROWS
    }

    pub fn scratch_len(&self) -> usize {
        self.block_rows() * self.score_stride()
    }
}

/// Reads the queries, the panels of the keys and of the values, and any mask.
#[derive(Debug)]
pub struct AttentionTile {
    pub attention: Arc<Attention>,
    /// Where the first three reads start in their buffers.
    pub read_starts: [usize; 3],
    /// Counted through all the matrices.
    pub first_row: usize,
}

impl AttentionTile {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scores: &mut [f32], mut out: &mut [f32]) {
        let Attention { queries, query_stride, depth, keys, value_len, scale, .. } = *self.attention;
        let (stride, mut first) = (self.attention.score_stride(), self.first_row);
        while !out.is_empty() {
            let (matrix, query) = (first / queries, first % queries);
            let [q, k, v] = [0, 1, 2].map(|read| {
                &typed::<f32>(reads[read])
                    [self.attention.matrices[read].position(matrix) - self.read_starts[read]..]
            });
            let left = (queries - query).min(out.len() / value_len);
            let rows = left
                .div_ceil(left.div_ceil(self.attention.block_rows()))
                .next_multiple_of(TILE_ROWS)
                .min(left);
            let block;
            (block, out) = out.split_at_mut(rows * value_len);

            let lhs = (&q[query * query_stride..], query_stride);
            simd.run(Product { lhs, panels: k, shape: [rows, depth, keys], out: (scores, stride) });
            let mut totals = [0.0; BLOCK_ROWS.end];
            for ((row, total), number) in scores.chunks_mut(stride).zip(&mut totals).zip(first..first + rows)
            {
                let mask =
                    self.attention.mask_rows.as_ref().map(|rows| &typed(reads[3])[rows.position(number)..]);
                *total = simd.run(Exponentiate { row, keys, scale, mask });
            }
            let shape = [rows, keys, value_len];
            simd.run(Product { lhs: (scores, stride), panels: v, shape, out: (block, value_len) });
            divide_rows(block, value_len, &totals[..rows]);
            // Dividing last is faster, but lets sums of huge values overflow where their means would not.
            if !block.iter().fold(true, |are_finite, value| are_finite & value.is_finite()) {
                divide_rows(scores, stride, &totals[..rows]);
                simd.run(Product { lhs: (scores, stride), panels: v, shape, out: (block, value_len) });
            }
            first += rows;
        }
    }
}

#[inline(always)]
fn divide_rows(matrix: &mut [f32], stride: usize, divisors: &[f32]) {
    for (row, divisor) in matrix.chunks_mut(stride).zip(divisors) {
        let factor = 1.0 / divisor;
        row.iter_mut().for_each(|value| *value *= factor);
    }
}

/// Takes a row of scores to a softmax's numerators, and returns their sum. The row is padded to whole vectors.
struct Exponentiate<'a> {
    row: &'a mut [f32],
    keys: usize,
    scale: f32,
    mask: Option<&'a [f32]>,
}

impl SimdOp for Exponentiate<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        let (Self { row, keys, scale, mask }, ops) = (self, isa.f32());
        let row = &mut row[..keys.next_multiple_of(2 * LINE)];
        let (scores, padding) = row.split_at_mut(keys);
        padding.fill(f32::NEG_INFINITY);
        match mask {
            Some(mask) => {
                scores.iter_mut().zip(mask).for_each(|(score, mask)| *score = *score * scale + mask)
            }
            None if scale != 1.0 => scores.iter_mut().for_each(|score| *score *= scale),
            None => (),
        }
        let max = ops.splat(fold(row, f32::NEG_INFINITY, |x| x, |a, b| if b > a { b } else { a }));
        let mut total = ops.zero();
        for scores in row.chunks_exact_mut(ops.len()) {
            let powers =
                exp2(isa, ops.mul(ops.sub(ops.load(scores), max), ops.splat(std::f32::consts::LOG2_E)));
            ops.store(powers, scores);
            total = ops.add(total, powers);
        }
        ops.sum(total)
    }
}

/// A few rows times packed panels. Each matrix comes with the distance between its rows.
struct Product<'a> {
    lhs: (&'a [f32], usize),
    panels: &'a [f32],
    /// Rows, depth and columns.
    shape: [usize; 3],
    out: (&'a mut [f32], usize),
}

impl SimdOp for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let ([rows, depth, columns], width) = (self.shape, 2 * isa.f32().len());
        for (values, column) in self.panels.chunks(depth * width).zip((0..columns).step_by(width)) {
            let panel = Panel { values, stride: width, depth };
            if rows < TILE_ROWS {
                (0..rows).for_each(
                    #[inline(always)]
                    |row| self.tile::<I, 1>(isa, &panel, row, column),
                );
                continue;
            }
            // The last tile may overlap the one before it.
            for row in (0..rows).step_by(TILE_ROWS) {
                self.tile::<I, TILE_ROWS>(isa, &panel, row.min(rows - TILE_ROWS), column);
            }
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize>(
        &mut self,
        isa: I,
        panel: &Panel<'_>,
        first_row: usize,
        column: usize,
    ) {
        let (ops, (lhs, stride), (out, out_stride)) = (isa.f32(), self.lhs, &mut self.out);
        let sums = multiply::<I, ROWS, 2>(isa, &lhs[first_row * stride..], [stride, 1], panel, || ());
        let width = self.shape[2] - column;
        for (&[low, high], row) in sums.iter().zip(first_row..) {
            let out = &mut out[row * *out_stride + column..][..width];
            store(isa, low, out);
            store(isa, high, out.get_mut(ops.len()..).unwrap_or_default());
        }
    }
}
