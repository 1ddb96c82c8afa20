//! Reductions, normalisations and the loss.

use super::term::indices;
use super::{Lowered, Term};
use crate::device::acl::driver::{
    ACL_BOOL, ACL_DOUBLE, ACL_FLOAT, ACL_INT32, ACL_INT64, Call, Element, Place,
};
use crate::device::acl::operation::Check;
use crate::ir::{Reduction, RowOp, ViewOp};

impl Term<'_> {
    fn shrink(self, axis: usize, dtype: Element, call: impl FnOnce(Place, i64, Place) -> Call) -> Self {
        self.along(axis, |x, axis| {
            let mut shape = x.shape();
            shape[axis] = 1;
            x.compute(dtype, &shape, |x, out| call(x, axis as i64, out))
        })
    }

    /// A call along the last axis that keeps the shape.
    fn each_row(self, call: impl FnOnce(Place, i64, Place) -> Call) -> Self {
        self.along(self.shape().len() - 1, |x, axis| {
            x.compute(ACL_FLOAT, &x.shape(), |x, out| call(x, axis as i64, out))
        })
    }

    pub fn sum(self, axis: usize) -> Self {
        self.shrink(axis, self.dtype(), |x, axis, out| Call::ReduceSum(x, vec![axis], true, out.dtype, out))
    }

    fn mean(self, axis: usize) -> Self {
        self.shrink(axis, ACL_FLOAT, |x, axis, out| Call::Mean(x, vec![axis], true, ACL_FLOAT, out))
    }

    /// Of the first such, among floats that are not NaN.
    pub fn index_of_largest(self, axis: usize) -> Self {
        self.shrink(axis, ACL_INT64, |x, axis, out| Call::ArgMax(x, axis, true, out))
    }
}

/// The index of the first NaN, which CANN does not promise to find, or else of the first largest or smallest element.
fn first_extreme(x: Term<'_>, largest: bool, axis: usize) -> Lowered<'_> {
    let floats = match x.dtype() {
        ACL_FLOAT | ACL_BOOL => x.cast(ACL_FLOAT),
        _ => return Err("the largest or smallest of integers".into()),
    };
    let extreme = if largest { floats } else { -floats }.index_of_largest(axis);
    if x.dtype() == ACL_BOOL {
        return Ok(extreme);
    }
    let nans = x.is_nan().cast(ACL_FLOAT);
    Ok(nans.sum(axis).above(0f32).choose(nans.index_of_largest(axis), extreme))
}

/// aclnn divides only truly, but a double holds the quotient of a sum below 2⁵³ closely enough to truncate.
fn int32_mean(x: Term<'_>, axis: usize) -> Term<'_> {
    let (total, count) = (x.cast(ACL_INT64).sum(axis), x.out.literal(x.shape()[axis] as i64));
    (total.cast(ACL_DOUBLE) / count.cast(ACL_DOUBLE)).cast(ACL_INT64).cast(ACL_INT32)
}

pub(super) fn reduce(x: Term<'_>, reduction: Reduction, axis: usize) -> Lowered<'_> {
    match reduction {
        Reduction::Sum => Ok(x.sum(axis)),
        Reduction::Mean if x.dtype() == ACL_FLOAT => Ok(x.mean(axis)),
        Reduction::Mean if x.dtype() == ACL_INT32 => Ok(int32_mean(x, axis)),
        Reduction::Max | Reduction::Min => {
            first_extreme(x, reduction == Reduction::Max, axis).map(|at| x.gather(axis, at))
        }
        Reduction::Index { largest, last: false } => first_extreme(x, largest, axis),
        Reduction::Index { .. } => Err("select_last_index".into()),
        Reduction::Mean => Err("ReduceMean of int64".into()),
        Reduction::Product => Err("ReduceProd".into()),
    }
}

pub(super) fn along_rows<'a>(op: RowOp, inputs: &[Term<'a>]) -> Lowered<'a> {
    let (x, len) = (inputs[0], inputs[0].shape().pop().unwrap_or(1));
    match op {
        RowOp::Softmax => Ok(x.each_row(Call::Softmax)),
        RowOp::LogSoftmax => Ok(x.each_row(Call::LogSoftmax)),
        RowOp::Normalize { epsilon } => {
            let row = |own: &Term<'_>| {
                own.reshaped(&[own.elements()]).view(&ViewOp::Expand(vec![len].into())).place()
            };
            let [scale, bias] = [1, 2].map(|at| inputs.get(at).map(row));
            Ok(x.each_row(|x, _, out| {
                Call::LayerNorm(x, vec![len as i64], scale, bias, epsilon.into(), out, None, None)
            }))
        }
        RowOp::CumSum { .. } => Err("CumSum".into()),
    }
}

pub(super) fn cross_entropy<'a>(logarithms: Term<'a>, labels: Term<'a>) -> Term<'a> {
    let (classes, column) = (logarithms.shape()[1] as i64, labels.reshaped(&[labels.elements(), 1]));
    let picked = logarithms.gather(1, column.kept_below(classes, column, Check::Label(classes)));
    (-picked.mean(0)).reshaped(&[])
}

/// A bad label is left to the loss to report.
pub(super) fn cross_entropy_gradient<'a>(logarithms: Term<'a>, labels: Term<'a>) -> Term<'a> {
    let (rows, classes) =
        (labels.elements(), labels.out.constant(indices(logarithms.shape()[1], |class| class)));
    let is_right = labels.reshaped(&[rows, 1]).compare(classes, Call::EqTensor);
    (logarithms.map(Call::Exp) - is_right.cast(ACL_FLOAT)) / labels.out.literal(rows as f32)
}
