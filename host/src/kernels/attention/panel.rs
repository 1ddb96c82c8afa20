//! The arithmetic of a panel of queries against a block of keys: two products, and the softmax between them.

use std::f32::consts::LOG2_E;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::{SHORT_TILE_ROWS, TILE_ROWS, WIDTH_LIMIT};
use crate::kernels::Simd;
use crate::kernels::bundle::Bundle;
use crate::kernels::erf::shifted_exp2;

/// What some queries carry from block to block. Each part is rows of `width`, with a column for each query.
pub struct Panel<'a> {
    pub width: usize,
    pub queries: &'a mut [f32],
    /// The values so far, each times its weight.
    pub sums: &'a mut [f32],
    /// The highest score so far, against which the weights are taken.
    pub maxima: &'a mut [f32],
    /// The sum of those weights.
    pub totals: &'a mut [f32],
}

/// The rows of all the parts of a panel.
pub fn rows(depth: usize, value_len: usize) -> usize {
    depth + value_len + 2
}

impl<'a> Panel<'a> {
    /// Cuts a panel from the front of `room`.
    pub fn take(room: &mut &'a mut [f32], width: usize, depth: usize, value_len: usize) -> Self {
        let [queries, sums, maxima, totals] = [depth, value_len, 1, 1]
            .map(|rows| room.split_off_mut(..rows * width).expect("there is room for a group"));
        Self { width, queries, sums, maxima, totals }
    }

    /// The maxima start finite, so that a block of scores that are all minus infinity weighs nothing, and is not NaN.
    pub fn clear(&mut self) {
        self.sums.fill(0.0);
        self.maxima.fill(f32::MIN);
        self.totals.fill(0.0);
    }

    /// Fills `scores` with a row for each key, and raises `maxima` to the highest of each column. `bias` has an addend for
    /// each key, and a multiple of [`SHORT_TILE_ROWS`] of them.
    pub fn score(&self, simd: Simd, keys: &[f32], bias: &[f32], scores: &mut [f32], maxima: &mut [f32]) {
        simd.run(AtWidth(self.width, Score { queries: self.queries, keys, bias, scores, maxima }));
    }

    /// Fills `maxima` anew, for `scores` that have changed.
    pub fn find_maxima(&self, simd: Simd, scores: &[f32], maxima: &mut [f32]) {
        simd.run(AtWidth(self.width, FindMaxima { scores, maxima }));
    }

    /// Takes in a block's `scores`, which leaves their weights in their place. `maxima` has the highest of each column.
    /// The weights are over two to the power of `shift`.
    pub fn weigh(&mut self, simd: Simd, scores: &mut [f32], maxima: &[f32], values: Values<'_>, shift: f32) {
        let mut decay = [0.0; WIDTH_LIMIT];
        simd.run(AtWidth(self.width, Exponentiate { panel: self, scores, maxima, shift, decay: &mut decay }));
        simd.run(AtWidth(self.width, Accumulate { weights: scores, values, decay: &decay, sums: self.sums }));
    }
}

/// A block of values, with a row for each key.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub rows: &'a [f32],
    pub stride: usize,
    /// A multiple of [`SHORT_TILE_ROWS`].
    pub columns: usize,
}

/// Work on rows of `N` vectors.
trait PanelOp {
    fn eval<I: Isa, const N: usize>(self, isa: I);
}

struct AtWidth<Op>(usize, Op);

impl<Op: PanelOp> SimdOp for AtWidth<Op> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // Sixteen registers never have more than two vectors to a row.
        match self.0 / isa.f32().len() {
            1 => self.1.eval::<I, 1>(isa),
            3 if isa.f32().len() != 8 => self.1.eval::<I, 3>(isa),
            4 if isa.f32().len() != 8 => self.1.eval::<I, 4>(isa),
            _ => self.1.eval::<I, 2>(isa),
        }
    }
}

/// A product whose right-hand side is as wide as a panel.
trait Product {
    /// A multiple of [`SHORT_TILE_ROWS`].
    fn rows(&self) -> usize;

    /// Computes `ROWS` rows from number `first` on.
    fn tile<I: Isa, const N: usize, const ROWS: usize>(&mut self, isa: I, first: usize);
}

impl<P: Product> PanelOp for P {
    #[inline(always)]
    fn eval<I: Isa, const N: usize>(mut self, isa: I) {
        // Two tall tiles are as high as three short ones, which take up what is left.
        let (rows, pair) = (self.rows(), 2 * TILE_ROWS);
        let tall_rows = rows / pair * pair;
        for first in (0..tall_rows).step_by(TILE_ROWS) {
            self.tile::<I, N, TILE_ROWS>(isa, first);
        }
        for first in (tall_rows..rows).step_by(SHORT_TILE_ROWS) {
            self.tile::<I, N, SHORT_TILE_ROWS>(isa, first);
        }
    }
}

/// One register tile: the first rows of `lhs`, which has these strides, times `rhs`, which has a multiple of
/// [`SHORT_TILE_ROWS`] rows of `N` vectors.
#[inline(always)]
fn multiply<I: Isa, const N: usize, const ROWS: usize>(
    isa: I,
    lhs: &[f32],
    [row_stride, depth_stride]: [usize; 2],
    rhs: &[f32],
) -> [Bundle<I, N>; ROWS] {
    let width = N * isa.f32().len();
    let mut factors = lhs[..=(ROWS - 1) * row_stride + (rhs.len() / width - 1) * depth_stride].as_ptr();
    let mut sums = [Bundle::splat(isa, 0.0); ROWS];
    for rows in rhs.chunks_exact(SHORT_TILE_ROWS * width) {
        for at in 0..SHORT_TILE_ROWS {
            let row = Bundle::load(isa, &rows[at * width..]);
            for (at, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `lhs` was cut to hold a column for each row of `rhs`, and has passed fewer than that.
                *sum = row.mul_add(row.filled(unsafe { *factors.add(at * row_stride) }), *sum);
            }
            factors = factors.wrapping_add(depth_stride);
        }
    }
    sums
}

struct Score<'a> {
    queries: &'a [f32],
    keys: &'a [f32],
    bias: &'a [f32],
    scores: &'a mut [f32],
    maxima: &'a mut [f32],
}

impl Product for Score<'_> {
    fn rows(&self) -> usize {
        self.bias.len()
    }

    #[inline(always)]
    fn tile<I: Isa, const N: usize, const ROWS: usize>(&mut self, isa: I, first: usize) {
        let width = N * isa.f32().len();
        let depth = self.queries.len() / width;
        let sums = multiply::<I, N, ROWS>(isa, &self.keys[first * depth..], [depth, 1], self.queries);
        let (bias, scores) = (&self.bias[first..][..ROWS], &mut self.scores[first * width..][..ROWS * width]);
        let mut maxima = Bundle::load(isa, self.maxima);
        for row in 0..ROWS {
            let sum = sums[row] + bias[row];
            sum.store(&mut scores[row * width..]);
            maxima = maxima.max(sum);
        }
        maxima.store(self.maxima);
    }
}

struct FindMaxima<'a> {
    scores: &'a [f32],
    maxima: &'a mut [f32],
}

impl PanelOp for FindMaxima<'_> {
    #[inline(always)]
    fn eval<I: Isa, const N: usize>(self, isa: I) {
        let mut maxima = Bundle::<I, N>::splat(isa, f32::NEG_INFINITY);
        for row in self.scores.chunks_exact(N * isa.f32().len()) {
            maxima = maxima.max(Bundle::load(isa, row));
        }
        maxima.store(self.maxima);
    }
}

struct Exponentiate<'a, 'p> {
    panel: &'a mut Panel<'p>,
    scores: &'a mut [f32],
    maxima: &'a [f32],
    shift: f32,
    /// Is given what the earlier blocks' weights shrink by, against the new maxima.
    decay: &'a mut [f32],
}

impl PanelOp for Exponentiate<'_, '_> {
    #[inline(always)]
    fn eval<I: Isa, const N: usize>(self, isa: I) {
        let (Self { panel, scores, maxima, shift, decay }, lanes) = (self, isa.f32().len());
        for column in (0..N * lanes).step_by(lanes) {
            let earlier = Bundle::<I, 1>::load(isa, &panel.maxima[column..]);
            let max = earlier.max(Bundle::load(isa, &maxima[column..]));
            max.store(&mut panel.maxima[column..]);
            let factor = shifted_exp2((earlier - max) * LOG2_E, 0.0);
            factor.store(&mut decay[column..]);
            let total = exponentiate(isa, scores, N * lanes, column, max.vectors[0], shift);
            let totals = &mut panel.totals[column..];
            Bundle::load(isa, totals).mul_add(factor, total).store(totals);
        }
    }
}

struct Accumulate<'a> {
    weights: &'a [f32],
    values: Values<'a>,
    decay: &'a [f32],
    sums: &'a mut [f32],
}

impl Product for Accumulate<'_> {
    fn rows(&self) -> usize {
        self.values.columns
    }

    #[inline(always)]
    fn tile<I: Isa, const N: usize, const ROWS: usize>(&mut self, isa: I, first: usize) {
        let (Values { rows, stride, .. }, width) = (self.values, N * isa.f32().len());
        let sums = multiply::<I, N, ROWS>(isa, &rows[first..], [1, stride], self.weights);
        let (decay, out) = (Bundle::load(isa, self.decay), &mut self.sums[first * width..][..ROWS * width]);
        for row in 0..ROWS {
            let out = &mut out[row * width..];
            Bundle::load(isa, out).mul_add(decay, sums[row]).store(out);
        }
    }
}

/// Takes one vector of each row of `scores` to its weights, and returns their sum.
#[inline(always)]
fn exponentiate<I: Isa>(
    isa: I,
    scores: &mut [f32],
    width: usize,
    column: usize,
    max: I::F32,
    shift: f32,
) -> Bundle<I, 1> {
    let (ops, max) = (isa.f32(), Bundle { isa, vectors: [max; SHORT_TILE_ROWS] });
    let mut total = Bundle::splat(isa, 0.0);
    for rows in scores.chunks_exact_mut(SHORT_TILE_ROWS * width) {
        let mut x = max;
        for row in 0..SHORT_TILE_ROWS {
            x.vectors[row] = ops.load(&rows[row * width + column..]);
        }
        let weights = shifted_exp2((x - max) * LOG2_E, shift).vectors;
        for row in 0..SHORT_TILE_ROWS {
            ops.store(weights[row], &mut rows[row * width + column..]);
        }
        let [a, b, c, d] = weights.map(|vector| Bundle { isa, vectors: [vector] });
        total = total + ((a + b) + (c + d));
    }
    total
}
