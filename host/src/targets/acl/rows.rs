//! Reductions, normalisations and the loss.

use super::DataType::{Bool, F32, F64, I32, I64};
use super::var::index_table;
use super::{Call, Check, DataType, NoTensor, Supported, TensorDesc, Var};
use crate::ir::{Reduction, RowOp, ViewOp};

impl Var<'_> {
    fn reduced(
        self,
        axis: usize,
        dtype: DataType,
        call: impl FnOnce(TensorDesc, i64, TensorDesc) -> Call,
    ) -> Self {
        self.along(axis, |x, axis| {
            let mut shape = x.shape();
            shape[axis] = 1;
            x.compute(dtype, &shape, |x, out| call(x, axis as i64, out))
        })
    }

    /// A call along the last axis that keeps the shape.
    fn each_row(self, call: impl FnOnce(TensorDesc, i64, TensorDesc) -> Call) -> Self {
        self.along(self.shape().len() - 1, |x, axis| {
            x.compute(F32, &x.shape(), |x, out| call(x, axis as i64, out))
        })
    }

    pub fn sum(self, axis: usize) -> Self {
        self.reduced(axis, self.dtype(), |x, axis, out| Call::ReduceSum(x, vec![axis], true, out.dtype, out))
    }

    fn mean(self, axis: usize) -> Self {
        self.reduced(axis, F32, |x, axis, out| Call::Mean(x, vec![axis], true, F32, out))
    }

    /// The index of the first largest, among floats that are not NaN.
    pub fn index_of_largest(self, axis: usize) -> Self {
        self.reduced(axis, I64, |x, axis, out| Call::ArgMax(x, axis, true, out))
    }
}

/// The index of the first NaN, which CANN does not promise to find, or else of the first largest or smallest element.
fn first_extreme(x: Var<'_>, largest: bool, axis: usize) -> Supported<'_> {
    let floats = match x.dtype() {
        F32 | Bool => x.cast(F32),
        _ => return Err("the largest or smallest of integers".into()),
    };
    let extreme = if largest { floats } else { -floats }.index_of_largest(axis);
    if x.dtype() == Bool {
        return Ok(extreme);
    }
    let nans = x.is_nan().cast(F32);
    Ok(nans.sum(axis).above(0f32).choose(nans.index_of_largest(axis), extreme))
}

/// aclnn divides only truly, but a double holds the quotient of a sum below 2⁵³ closely enough to truncate.
fn int32_mean(x: Var<'_>, axis: usize) -> Var<'_> {
    let (total, count) = (x.cast(I64).sum(axis), x.emitter.literal(x.shape()[axis] as i64));
    (total.cast(F64) / count.cast(F64)).cast(I64).cast(I32)
}

pub(super) fn reduce(x: Var<'_>, reduction: Reduction, axis: usize) -> Supported<'_> {
    match reduction {
        Reduction::Sum => Ok(x.sum(axis)),
        Reduction::Mean if x.dtype() == F32 => Ok(x.mean(axis)),
        Reduction::Mean if x.dtype() == I32 => Ok(int32_mean(x, axis)),
        Reduction::Max | Reduction::Min => {
            first_extreme(x, reduction == Reduction::Max, axis).map(|at| x.gather(axis, at))
        }
        Reduction::Index { largest, last: false } => first_extreme(x, largest, axis),
        Reduction::Index { .. } => Err("select_last_index".into()),
        Reduction::Mean => Err("ReduceMean of int64".into()),
        Reduction::Product => Err("ReduceProd".into()),
    }
}

pub(super) fn row_op<'a>(op: RowOp, inputs: &[Var<'a>]) -> Supported<'a> {
    let (x, len) = (inputs[0], inputs[0].shape().pop().unwrap_or(1));
    match op {
        RowOp::Softmax => Ok(x.each_row(Call::Softmax)),
        RowOp::LogSoftmax => Ok(x.each_row(Call::LogSoftmax)),
        RowOp::Normalize { epsilon } => {
            let row = |own: &Var<'_>| {
                own.reshaped(&[own.elements()]).view(&ViewOp::Expand(vec![len].into())).desc()
            };
            let [scale, bias] = [1, 2].map(|at| inputs.get(at).map(row));
            Ok(x.each_row(|x, _, out| {
                Call::LayerNorm(x, vec![len as i64], scale, bias, epsilon.into(), out, NoTensor, NoTensor)
            }))
        }
        RowOp::CumSum { .. } => Err("CumSum".into()),
        RowOp::CumProd { .. } => Err("CumProd".into()),
    }
}

pub(super) fn cross_entropy<'a>(logarithms: Var<'a>, labels: Var<'a>) -> Var<'a> {
    let classes = logarithms.shape()[1] as i64;
    let column = labels.reshaped(&[labels.elements(), 1]);
    let picked = logarithms.gather(1, column.kept_below(classes, column, Check::Label(classes)));
    (-picked.mean(0)).reshaped(&[])
}

/// A bad label is left to the loss to report.
pub(super) fn cross_entropy_gradient<'a>(logarithms: Var<'a>, labels: Var<'a>) -> Var<'a> {
    let rows = labels.elements();
    let classes = labels.emitter.constant(index_table(logarithms.shape()[1], |class| class));
    let is_right = labels.reshaped(&[rows, 1]).compare(classes, Call::EqTensor);
    (logarithms.map(Call::Exp) - is_right.cast(F32)) / labels.emitter.literal(rows as f32)
}
