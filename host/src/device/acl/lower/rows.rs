//! Reductions, normalisations and the loss.

use super::term::indices;
use super::{Lowered, Term};
use crate::device::acl::driver::{ACL_BOOL, ACL_FLOAT, ACL_INT64, Call, Element, Place};
use crate::device::acl::operation::Check;
use crate::ops::{Reduction, RowOp, View};

impl Term<'_> {
    fn shrink(self, axis: usize, dtype: Element, call: impl FnOnce(Place, Place) -> Call) -> Self {
        let mut shape = self.shape();
        shape[axis] = 1;
        self.compute(dtype, &shape, call)
    }

    pub fn sum(self, axis: usize) -> Self {
        self.shrink(axis, self.dtype(), |x, out| Call::ReduceSum(x, vec![axis as i64], true, out.dtype, out))
    }

    fn mean(self, axis: usize) -> Self {
        self.shrink(axis, ACL_FLOAT, |x, out| Call::Mean(x, vec![axis as i64], true, ACL_FLOAT, out))
    }

    pub fn index_of_largest(self, axis: usize) -> Self {
        self.shrink(axis, ACL_INT64, |x, out| Call::ArgMax(x, axis as i64, true, out))
    }
}

pub(super) fn reduce(x: Term<'_>, reduction: Reduction, axis: usize) -> Lowered<'_> {
    let first_extreme = |largest| match x.dtype() {
        ACL_FLOAT | ACL_BOOL if largest => Ok(x.cast(ACL_FLOAT).index_of_largest(axis)),
        ACL_FLOAT | ACL_BOOL => Ok((-x.cast(ACL_FLOAT)).index_of_largest(axis)),
        _ => Err("the largest or smallest of integers".to_owned()),
    };
    match reduction {
        Reduction::Sum => Ok(x.sum(axis)),
        Reduction::Mean if x.dtype() == ACL_FLOAT => Ok(x.mean(axis)),
        Reduction::Max | Reduction::Min => {
            first_extreme(reduction == Reduction::Max).map(|at| x.gather(axis, at))
        }
        Reduction::Index { largest, last: false } => first_extreme(largest),
        Reduction::Index { .. } => Err("select_last_index".into()),
        Reduction::Mean => Err("ReduceMean of integers".into()),
        Reduction::Product => Err("ReduceProd".into()),
    }
}

pub(super) fn along_rows<'a>(op: RowOp, inputs: &[Term<'a>]) -> Lowered<'a> {
    let (x, shape) = (inputs[0], inputs[0].shape());
    let (axis, len) = (shape.len() as i64 - 1, shape[shape.len() - 1]);
    match op {
        RowOp::Softmax => Ok(x.map(|x, out| Call::Softmax(x, axis, out))),
        RowOp::LogSoftmax => Ok(x.map(|x, out| Call::LogSoftmax(x, axis, out))),
        RowOp::Normalize { epsilon } => {
            let row = |own: &Term<'_>| own.reshaped(&[own.elements()]).view(&View::Expand(vec![len])).place();
            let [scale, bias] = [1, 2].map(|at| inputs.get(at).map(row));
            Ok(x.map(|x, out| {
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
