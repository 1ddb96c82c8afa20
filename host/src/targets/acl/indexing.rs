//! Joining and picking. A bad index would stop the whole context, so none ever reaches an operator.

use super::Term;
use super::term::{ONE, indices};
use crate::device::acl::driver::{ACL_FLOAT, ACL_INT64, Call};
use crate::device::acl::operation::{Check, Operation};
use crate::ir::ViewOp;
use crate::tensor::Tensor;

pub(super) fn concat<'a>(parts: &[Term<'a>], axis: usize, shape: &[usize]) -> Term<'a> {
    let (joined, mut end) = (parts[0].out.feature(parts[0].dtype(), shape), 0);
    for part in parts.iter().filter(|part| part.elements() > 0) {
        let start = end;
        end += part.shape()[axis];
        let target = joined.view(&ViewOp::Slice { axis, span: (start..end).into() });
        target.fill([*part], |[part], target| Call::InplaceCopy(target, part));
    }
    joined
}

/// GatherND, as a list of slices. Each tuple becomes one index into the axes that it and the batch span.
pub(super) fn gather_tuples<'a>(x: Term<'a>, tuples: Term<'a>, batch_dims: usize) -> Term<'a> {
    let (shape, depth) = (x.shape(), tuples.shape().pop().unwrap_or(1));
    let (batches, spanned) = (shape[..batch_dims].iter().product(), &shape[batch_dims..batch_dims + depth]);
    let tuples = tuples.reshaped(&[batches, tuples.elements() / batches / depth, depth]);
    let batch = x.out.constant(indices(batches, |batch| batch)).reshaped(&[batches, 1, 1]);
    let flat = spanned.iter().enumerate().fold(batch, |outer, (at, &len)| {
        let own =
            tuples.view(&ViewOp::Slice { axis: 2, span: (at..at + 1).into() }).checked_indices(len as i64);
        own.zip(outer, |own, outer, out| Call::Add(own, outer, (len as i64).into(), out))
    });
    let slices = batches * spanned.iter().product::<usize>();
    x.reshaped(&[slices, x.elements() / slices]).select(0, flat)
}

/// `indices` and `weights` are `[outputs, taps]`.
pub(super) fn interpolate<'a>(x: Term<'a>, axis: usize, indices: Term<'a>, weights: Term<'a>) -> Term<'a> {
    let (mut shape, picks) = (x.shape(), indices.shape());
    let (before, after) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let taps = x.select(axis, indices).reshaped(&[before, picks[0], picks[1], after]);
    shape[axis] = picks[0];
    (taps * weights.reshaped(&[picks[0], picks[1], 1])).sum(2).reshaped(&shape)
}

/// The same indices as int64 that count from the start, unless one is out of range.
pub(super) fn from_the_start(indices: &Tensor, len: i64) -> Option<Tensor> {
    let narrow = || indices.values::<i32>().map(|values| values.iter().copied().map(i64::from).collect());
    let values: Vec<_> = indices.values::<i64>().map(<[_]>::to_vec).or_else(|_| narrow()).ok()?;
    let places = values.iter().map(|index| (-len..len).contains(index).then(|| index.rem_euclid(len)));
    Tensor::new(indices.shape(), places.collect::<Option<Vec<_>>>()?).ok()
}

impl Term<'_> {
    /// The same at run time, where one that is out of range is reported.
    pub fn checked_indices(self, len: i64) -> Self {
        let indices = self.cast(ACL_INT64);
        let wrapped = indices.map(|x, out| Call::Adds(x, len.into(), ONE, out));
        indices.below(0i64).choose(wrapped, indices).kept_below(len, indices, Check::Index(len))
    }

    /// Puts 0 for each that is outside `0..len`, and reports the first such as it is in `given`.
    pub fn kept_below(self, len: i64, given: Self, check: Check) -> Self {
        let is_bad = self.below(0i64).or(self.above(len - 1));
        given.report_first(is_bad, check);
        is_bad.choose(self.out.literal(0i64), self)
    }

    /// Shows the host the first element that `is_bad`, or any if none is.
    fn report_first(self, is_bad: Self, check: Check) {
        let flat = [self.elements()];
        let first = is_bad.cast(ACL_FLOAT).reshaped(&flat).index_of_largest(0);
        self.cast(ACL_INT64).reshaped(&flat).select(0, first).report(check);
    }

    /// Shows the host how many of these bools are true.
    pub fn report_count(self, check: Check) {
        let flat = self.reshaped(&[self.elements()]);
        flat.compute(ACL_INT64, &[1], |x, out| Call::ReduceSum(x, vec![0], true, ACL_INT64, out))
            .report(check);
    }

    fn report(self, check: Check) {
        self.out.add(0, &[self], &[], Operation::Report(check).into_op());
    }
}
