//! Softmax, layer normalisation and sums.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Ln};

use super::Rows;
use super::activation::Activate;
use super::simd::{LANE_LIMIT, Simd, SimdKernel, load, store};
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{RowOp, Unary};

/// The most terms that are added up one after another.
const BATCH: usize = 256;

/// A fold keeps this many independent accumulators, which the compiler turns into vectors.
const ACCUMULATORS: usize = 32;

/// The rows that are normalised together.
const JOINT_ROWS: usize = 4;

/// The longest row that is better off in a lane of its own.
const SHORT_ROW: usize = 24;

/// Merges `term` of each value, in no particular order.
#[inline(always)]
fn fold(values: &[f32], identity: f32, term: impl Fn(f32) -> f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<ACCUMULATORS>();
    let mut partial = [identity; ACCUMULATORS];
    for chunk in chunks {
        for at in 0..ACCUMULATORS {
            partial[at] = merge(partial[at], term(chunk[at]));
        }
    }
    for half in [16, 8, 4, 2, 1] {
        for at in 0..half {
            partial[at] = merge(partial[at], partial[at + half]);
        }
    }
    rest.iter().fold(partial[0], |all, &value| merge(all, term(value)))
}

/// Long rows go in batches, so that rounding errors do not grow with them.
#[inline(always)]
pub fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut total = 0.0;
    for batch in values.chunks(BATCH * ACCUMULATORS) {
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

/// The mean of each row, and the reciprocal of its deviation. Several go together, since each is one long chain of sums.
///
/// Rounds where onnxruntime does, so that a quantiser after it picks the same levels: a model amplifies any tie that falls
/// the other way. The mean is exact, and the squares are summed in eight lanes.
#[inline(always)]
fn moments<const ROWS: usize>(
    rows: [&[f32]; ROWS],
    epsilon: f32,
    mul_add: impl Fn(f32, f32, f32) -> f32,
) -> [[f32; 2]; ROWS] {
    let (len, mut means, mut squares) = (rows[0].len(), [0.0; ROWS], [0f64; ROWS]);
    for (mean, row) in means.iter_mut().zip(rows) {
        *mean = exact_mean(row);
    }
    for start in (0..len).step_by(BATCH * 8) {
        let batch = start..len.min(start + BATCH * 8);
        let (count, mut sums) = (batch.len() / 8, [[0f32; 8]; ROWS]);
        let chunks = rows.map(|row| &row[start..].as_chunks::<8>().0[..count]);
        #[expect(clippy::needless_range_loop, reason = "it runs along all the rows at once")]
        for at in 0..count {
            for row in 0..ROWS {
                let centred = chunks[row][at].map(|x| x - means[row]);
                for lane in 0..8 {
                    sums[row][lane] = mul_add(centred[lane], centred[lane], sums[row][lane]);
                }
            }
        }
        let sums = in_vectors(sums);
        for row in 0..ROWS {
            let (sums, mean, rest) = (sums[row], means[row], &rows[row][start + count * 8..batch.end]);
            let sum =
                ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
            squares[row] += f64::from(rest.iter().fold(sum, |sum, x| mul_add(x - mean, x - mean, sum)));
        }
    }
    std::array::from_fn(|row| [means[row], 1.0 / (squares[row] as f32 / len as f32 + epsilon).sqrt()])
}

/// Makes the compiler store a loop's accumulators, and so keep neighbours in one vector. It would otherwise pair them as
/// the sum that follows does.
#[inline(always)]
fn in_vectors<T>(accumulators: T) -> T {
    std::hint::black_box(accumulators)
}

#[inline(always)]
fn exact_mean(row: &[f32]) -> f32 {
    let ((chunks, rest), mut sums) = (row.as_chunks::<16>(), [0f64; 16]);
    for chunk in chunks {
        for lane in 0..16 {
            sums[lane] += f64::from(chunk[lane]);
        }
    }
    let sums = in_vectors(sums);
    let quarters: [f64; 4] =
        std::array::from_fn(|at| (sums[at] + sums[at + 4]) + (sums[at + 8] + sums[at + 12]));
    let total: f64 = quarters.into_iter().chain(rest.iter().map(|&x| f64::from(x))).sum();
    (total / row.len() as f64) as f32
}

#[inline(always)]
fn normalize(
    row: &[f32],
    [mean, factor]: [f32; 2],
    parameters: &[&[u8]],
    out: &mut [f32],
    mul_add: impl Fn(f32, f32, f32) -> f32,
) {
    let normalized = out.iter_mut().zip(row).map(|(out, x)| (out, (x - mean) * factor));
    match *parameters {
        [] => normalized.for_each(|(out, x)| *out = x),
        [scale] => normalized.zip(typed::<f32>(scale)).for_each(|((out, x), scale)| *out = x * scale),
        [scale, bias, ..] => {
            for ((out, x), (&scale, &bias)) in
                normalized.zip(typed::<f32>(scale).iter().zip(typed::<f32>(bias)))
            {
                *out = mul_add(x, scale, bias);
            }
        }
    }
}

/// Rows too short to fill vectors go side by side, one in each lane.
#[inline(always)]
fn short_softmaxes<I: Isa>(isa: I, len: usize, rows: &[f32], out: &mut [f32], is_logarithm: bool) {
    let (ops, mut columns) = (isa.f32(), [[0.0; LANE_LIMIT]; SHORT_ROW]);
    let (columns, lanes) = (&mut columns[..len], ops.len());
    for (rows, out) in rows.chunks(len * lanes).zip(out.chunks_mut(len * lanes)) {
        for (lane, row) in (0..lanes).zip(rows.chunks(len)) {
            columns.iter_mut().zip(row).for_each(|(column, &x)| column[lane] = x);
        }
        let (mut max, mut total) = (ops.splat(f32::NEG_INFINITY), ops.zero());
        for column in &*columns {
            max = ops.max(ops.load(column), max);
        }
        for column in &mut *columns {
            let shifted = ops.sub(ops.load(column), max);
            let power = Exp {}.eval(isa, shifted);
            total = ops.add(total, power);
            ops.store(if is_logarithm { shifted } else { power }, column);
        }
        let norm = if is_logarithm { Ln {}.eval(isa, total) } else { ops.reciprocal(total) };
        for column in &mut *columns {
            let x = ops.load(column);
            ops.store(if is_logarithm { ops.sub(x, norm) } else { ops.mul(x, norm) }, column);
        }
        for (lane, row) in (0..lanes).zip(out.chunks_mut(len)) {
            row.iter_mut().zip(&*columns).for_each(|(out, column)| *out = column[lane]);
        }
    }
}

/// Applies `op`, which is not a cumulative sum, to rows of `len` elements. It reads those rows, and any scale and bias.
#[derive(Clone, Copy, Debug)]
pub struct RowKernel {
    pub op: RowOp,
    pub len: usize,
}

impl RowKernel {
    #[inline(never)]
    pub fn run(self, simd: Simd, reads: &[&[u8]], mut out: Rows<'_, u8>) {
        let Self { op, len } = self;
        for (number, rows) in reads[0].chunks(out.row_len()).enumerate() {
            let (rows, out) = (typed(rows), typed_mut(out.row(number)));
            simd.run(AdjacentRows { op, len, rows, parameters: &reads[1..], out });
        }
    }
}

struct AdjacentRows<'a> {
    op: RowOp,
    len: usize,
    rows: &'a [f32],
    parameters: &'a [&'a [u8]],
    out: &'a mut [f32],
}

impl SimdOp for AdjacentRows<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        if self.len <= SHORT_ROW && matches!(self.op, RowOp::Softmax | RowOp::LogSoftmax) {
            return short_softmaxes(isa, self.len, self.rows, self.out, self.op == RowOp::LogSoftmax);
        }
        match self.op {
            // Four lanes on x86 mean a processor with no fused multiply-add.
            RowOp::Normalize { epsilon } if isa.f32().len() > 4 || cfg!(target_arch = "aarch64") => {
                self.normalize(epsilon, f32::mul_add)
            }
            RowOp::Normalize { epsilon } => self.normalize(epsilon, |a, b, c| a * b + c),
            op => {
                for (row, out) in self.rows.chunks(self.len).zip(self.out.chunks_mut(self.len)) {
                    softmax(isa, row, out, op == RowOp::LogSoftmax);
                }
            }
        }
    }
}

impl AdjacentRows<'_> {
    #[inline(always)]
    fn normalize(self, epsilon: f32, mul_add: impl Fn(f32, f32, f32) -> f32 + Copy) {
        let Self { len, rows, parameters, out, .. } = self;
        for (rows, out) in rows.chunks(JOINT_ROWS * len).zip(out.chunks_mut(JOINT_ROWS * len)) {
            let joint = if rows.len() == JOINT_ROWS * len {
                Some(moments::<JOINT_ROWS>(
                    std::array::from_fn(|at| &rows[at * len..][..len]),
                    epsilon,
                    mul_add,
                ))
            } else {
                None
            };
            for (at, (row, out)) in rows.chunks(len).zip(out.chunks_mut(len)).enumerate() {
                let moments = match joint {
                    Some(joint) => joint[at],
                    None => moments([row], epsilon, mul_add)[0],
                };
                normalize(row, moments, parameters, out, mul_add);
            }
        }
    }
}

/// Sums the middle axis of `[outer, len, inner]` and divides by `divisor`, for whole rows of `inner`.
#[derive(Clone, Copy, Debug)]
pub struct Sum {
    pub len: usize,
    pub inner: usize,
    pub divisor: f32,
}

impl SimdKernel for Sum {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]) {
        let Self { len, inner, divisor } = *self;
        for (block, sums) in typed(reads[0]).chunks(len * inner).zip(out.chunks_mut(inner)) {
            if let [only] = sums {
                *only = sum(block, |x| x) / divisor;
                continue;
            }
            sums.fill(0.0);
            for batch in block.chunks(BATCH * inner) {
                let (mut column, lanes) = (0, isa.f32().len());
                while column + 4 * lanes <= inner {
                    add_columns::<I, 4>(isa, &batch[column..], inner, &mut sums[column..][..4 * lanes]);
                    column += 4 * lanes;
                }
                for (sums, column) in sums[column..].chunks_mut(lanes).zip((column..).step_by(lanes)) {
                    add_columns::<I, 1>(isa, &batch[column..], inner, sums);
                }
            }
            if divisor != 1.0 {
                sums.iter_mut().for_each(|sum| *sum /= divisor);
            }
        }
    }
}

/// Adds the first columns of `rows` to `sums`, which fill `VECTORS` vectors or part of one.
#[inline(always)]
fn add_columns<I: Isa, const VECTORS: usize>(isa: I, rows: &[f32], stride: usize, sums: &mut [f32]) {
    let ops = isa.f32();
    let (mut partial, mut start) = ([ops.zero(); VECTORS], 0);
    // Lanes beyond the last column take in the next row, and are not stored.
    while let Some(values) = rows.get(start..start + VECTORS * ops.len()) {
        for (partial, values) in partial.iter_mut().zip(ops.load_many::<VECTORS>(values)) {
            *partial = ops.add(*partial, values);
        }
        start += stride;
    }
    while start < rows.len() {
        partial[0] = ops.add(partial[0], load(isa, &rows[start..]));
        start += stride;
    }
    for (sums, partial) in sums.chunks_mut(ops.len()).zip(partial) {
        store(isa, ops.add(load(isa, sums), partial), sums);
    }
}
