//! The largest or smallest element along the middle axis of `[outer, len, inner]`, or its index. NaN wins.

use std::slice::Chunks;

use rten_simd::ops::{BitOps, MaskOps, NumOps};
use rten_simd::{Isa, Simd as _, SimdOp};

use super::Simd;
use crate::ir::Reduction;
use crate::ir::reference::{typed, typed_mut};

/// The columns that are searched side by side.
const WIDTH: usize = 256;

/// A row shorter than this, which is a pair of the widest vectors, goes an element at a time.
const SHORT_ROW: usize = 32;

/// Reads from the start of the block of `[len, inner]` that its first output comes from.
#[derive(Clone, Copy, Debug)]
pub struct Extremum {
    /// `Max`, `Min` or `Index`.
    pub reduction: Reduction,
    /// It fits a `u32`.
    pub len: usize,
    pub inner: usize,
    pub first_column: usize,
}

struct Search<'a>(Extremum, &'a [u8], &'a mut [u8]);

impl SimdOp for Search<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self(kernel, x, out) = self;
        // A minimum is the maximum of the negated values.
        let is_largest = matches!(kernel.reduction, Reduction::Max | Reduction::Index { largest: true, .. });
        let (x, sign) = (typed::<f32>(x), if is_largest { 1.0 } else { -1.0 });
        match (kernel.reduction, kernel.inner) {
            (Reduction::Index { last, .. }, 1) => {
                for (out, row) in typed_mut::<i64>(out).iter_mut().zip(x.chunks(kernel.len)) {
                    *out = row_index(isa, row, sign, last) as i64;
                }
            }
            (_, 1) => {
                for (out, row) in typed_mut::<f32>(out).iter_mut().zip(x.chunks(kernel.len)) {
                    *out = sign * row_max(isa, row, sign);
                }
            }
            (Reduction::Index { last, .. }, _) => kernel.column_indices(x, sign, last, typed_mut(out)),
            _ => kernel.column_extrema(x, sign, typed_mut(out)),
        }
    }
}

#[inline(always)]
fn long_row_max<I: Isa>(isa: I, row: &[f32], sign: f32) -> f32 {
    let (ops, masks, pair) = (isa.f32(), isa.m32(), 2 * isa.f32().len());
    let (mut maxima, mut are_numbers) = ([ops.splat(f32::NEG_INFINITY); 2], ops.eq(ops.zero(), ops.zero()));
    // The last pair of vectors may overlap the one before it.
    for start in (0..row.len()).step_by(pair) {
        for (max, x) in maxima.iter_mut().zip(ops.load_many::<2>(&row[start.min(row.len() - pair)..])) {
            *max = ops.max(*max, ops.mul(x, ops.splat(sign)));
            are_numbers = masks.and(are_numbers, ops.eq(x, x));
        }
    }
    let lanes = ops.max(maxima[0], maxima[1]).to_array();
    if masks.all(are_numbers) {
        lanes.as_ref().iter().copied().fold(f32::NEG_INFINITY, f32::max)
    } else {
        f32::NAN
    }
}

#[inline(always)]
fn row_max<I: Isa>(isa: I, row: &[f32], sign: f32) -> f32 {
    if row.len() >= SHORT_ROW {
        return long_row_max(isa, row, sign);
    }
    let step = |(max, has_nan): (f32, bool), x: f32| (if max > x { max } else { x }, has_nan | x.is_nan());
    let (max, has_nan) = row.iter().map(|x| sign * x).fold((f32::NEG_INFINITY, false), step);
    if has_nan { f32::NAN } else { max }
}

#[inline(always)]
fn row_index<I: Isa>(isa: I, row: &[f32], sign: f32, last: bool) -> usize {
    let best = sign * row_max(isa, row, sign);
    let is_best = |&x: &f32| (x == best) | x.is_nan();
    // Whole chunks are tried without a branch for each element.
    let has_best = |chunk: &[f32]| chunk.iter().fold(false, |found, x| found | is_best(x));
    let mut chunks = row.chunks(SHORT_ROW);
    let found = if last { chunks.rposition(has_best) } else { chunks.position(has_best) };
    let start = SHORT_ROW * found.unwrap_or(0);
    let matches = row[start..]
        .iter()
        .take(SHORT_ROW)
        .zip(0..)
        .fold(0u32, |bits, (x, at)| bits | u32::from(is_best(x)) << at);
    start + if last { matches.ilog2() } else { matches.trailing_zeros() } as usize
}

impl Extremum {
    #[inline(never)]
    pub fn run(self, simd: Simd, x: &[u8], out: &mut [u8]) {
        simd.run(Search(self, x, out));
    }

    /// Cuts `out` into parts of adjacent columns, and passes each with the rows that start at its first.
    #[inline(always)]
    fn for_each_part<T>(
        &self,
        x: &[f32],
        mut out: &mut [T],
        mut visit: impl FnMut(&mut [T], Chunks<'_, f32>),
    ) {
        let (Self { len, inner, .. }, mut first) = (*self, self.first_column);
        while !out.is_empty() {
            let (block, column) = (first / inner, first % inner);
            let (part, rest) = out.split_at_mut(WIDTH.min(inner - column).min(out.len()));
            visit(part, x[block * len * inner..][column..len * inner].chunks(inner));
            (first, out) = (first + part.len(), rest);
        }
    }

    #[inline(always)]
    fn column_extrema(&self, x: &[f32], sign: f32, out: &mut [f32]) {
        self.for_each_part(
            x,
            out,
            #[inline(always)]
            |best, rows| {
                best.fill(f32::NEG_INFINITY);
                for row in rows {
                    for (best, x) in best.iter_mut().zip(row) {
                        let larger = if sign * x > *best { sign * x } else { *best };
                        *best = if x.is_nan() { f32::NAN } else { larger };
                    }
                }
                best.iter_mut().for_each(|best| *best *= sign);
            },
        );
    }

    #[inline(always)]
    fn column_indices(&self, x: &[f32], sign: f32, last: bool, out: &mut [i64]) {
        let (mut best, mut indices) = ([0.0; WIDTH], [0u32; WIDTH]);
        self.for_each_part(
            x,
            out,
            #[inline(always)]
            |out, rows| {
                let (best, indices) = (&mut best[..out.len()], &mut indices[..out.len()]);
                best.fill(f32::NEG_INFINITY);
                indices.fill(0);
                for (row, index) in rows.zip(0..) {
                    for ((best, best_index), x) in best.iter_mut().zip(&mut *indices).zip(row) {
                        let x = sign * x;
                        let wins =
                            (x > *best) | (x.is_nan() & (last | !best.is_nan())) | (last & (x == *best));
                        (*best, *best_index) = if wins { (x, index) } else { (*best, *best_index) };
                    }
                }
                out.iter_mut().zip(indices).for_each(|(out, index)| *out = (*index).into());
            },
        );
    }
}
