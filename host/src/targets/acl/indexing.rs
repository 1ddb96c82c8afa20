//! Concatenating and gathering. A bad index would stop the whole context, so none ever reaches an operator.

use super::DataType::{F32, I64};
use super::var::{ONE, index_table};
use super::{Call, Check, Var};
use crate::error::ensure;
use crate::ir::{Constant, ViewOp};
use crate::tensor::Tensor;

pub(super) fn concat<'a>(parts: &[Var<'a>], axis: usize, shape: &[usize]) -> Var<'a> {
    let joined = parts[0].emitter.feature(parts[0].dtype(), shape);
    let mut end = 0;
    for part in parts.iter().filter(|part| part.elements() > 0) {
        let start = end;
        end += part.shape()[axis];
        let out = joined.view(&ViewOp::Slice { axis, span: (start..end).into() });
        out.fill([*part], |[part], out| Call::InplaceCopy(out, part));
    }
    joined
}

/// GatherND, as a list of slices. Each tuple becomes one index into the axes that it and the batch span.
pub(super) fn gather_nd<'a>(x: Var<'a>, tuples: Var<'a>, batch_dims: usize) -> Var<'a> {
    let (shape, depth) = (x.shape(), tuples.shape().pop().unwrap_or(1));
    let (batches, spanned) = (shape[..batch_dims].iter().product(), &shape[batch_dims..batch_dims + depth]);
    let tuples = tuples.reshaped(&[batches, tuples.elements() / batches / depth, depth]);
    let mut flat = x.emitter.constant(index_table(batches, |batch| batch)).reshaped(&[batches, 1, 1]);
    for (at, &len) in spanned.iter().enumerate() {
        let (column, len) = (tuples.view(&ViewOp::Slice { axis: 2, span: (at..at + 1).into() }), len as i64);
        flat =
            column.checked_indices(len).zip(flat, |own, outer, out| Call::Add(own, outer, len.into(), out));
    }
    let slices = batches * spanned.iter().product::<usize>();
    x.reshaped(&[slices, x.elements() / slices]).select(0, flat)
}

/// `indices` and `weights` are `[outputs, taps]`.
pub(super) fn interpolate<'a>(x: Var<'a>, axis: usize, indices: Var<'a>, weights: Var<'a>) -> Var<'a> {
    let (mut shape, picks) = (x.shape(), indices.shape());
    let (before, after) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let taps = x.select(axis, indices).reshaped(&[before, picks[0], picks[1], after]);
    shape[axis] = picks[0];
    (taps * weights.reshaped(&[picks[0], picks[1], 1])).sum(2).reshaped(&shape)
}

/// The key of constant indices that count from the start of an axis of this length.
#[derive(PartialEq)]
struct Normalized(i64);

/// The elements of `indices` as int64 that count from the start, under any shape. `None` if one is out of range.
pub(super) fn normalized(indices: &Constant, len: i64) -> Option<Constant> {
    let normalize = |_: &Normalized, indices: &Tensor| {
        let mut values: Vec<i64> = match indices.values::<i32>() {
            Ok(narrow) => narrow.iter().map(|&index| index.into()).collect(),
            Err(_) => indices.values()?.to_vec(),
        };
        for index in &mut values {
            ensure!((-len..len).contains(index), "a run will report this index");
            *index = index.rem_euclid(len);
        }
        Tensor::new(indices.shape(), values)
    };
    indices.owner().derive(Normalized(len), normalize).ok()
}

impl Var<'_> {
    /// [Normalises](normalized) indices at run time, and reports one that is out of range.
    pub fn checked_indices(self, len: i64) -> Self {
        let indices = self.cast(I64);
        let wrapped = indices.map(|x, out| Call::Adds(x, len.into(), ONE, out));
        indices.below(0i64).choose(wrapped, indices).kept_below(len, indices, Check::Index(len))
    }

    /// Puts 0 for each that is outside `0..len`, and reports the first such as it is in `given`.
    pub fn kept_below(self, len: i64, given: Self, check: Check) -> Self {
        let is_bad = self.below(0i64).or(self.above(len - 1));
        given.report_first(is_bad, check);
        is_bad.choose(self.emitter.literal(0i64), self)
    }

    /// Shows the host the first element that `is_bad`, or any if none is.
    fn report_first(self, is_bad: Self, check: Check) {
        let flat = [self.elements()];
        let first = is_bad.cast(F32).reshaped(&flat).index_of_largest(0);
        self.emitter.report(self.cast(I64).reshaped(&flat).select(0, first), check);
    }

    /// Shows the host how many of these bools are true.
    pub fn report_count(self, check: Check) {
        let flat = self.reshaped(&[self.elements()]);
        let count = flat.compute(I64, &[1], |x, out| Call::ReduceSum(x, vec![0], true, I64, out));
        self.emitter.report(count, check);
    }
}
