//! aclnn's operators take fewer axes than a tensor may have, so neighbouring axes are merged for them.

use super::{TensorDesc, Var};
use crate::ir::ViewOp;
use crate::tensor::Layout;

pub(super) const OPERATOR_LIMIT: usize = 8;
pub(super) const MATMUL_LIMIT: usize = 6;

/// The operands of an elementwise operator, within its limit. Two axes merge if every operand steps evenly over both.
pub(super) fn merged<const N: usize>(
    inputs: [TensorDesc; N],
    out: TensorDesc,
) -> Result<([TensorDesc; N], TensorDesc), String> {
    let shape = out.layout.shape.clone();
    if shape.len() <= OPERATOR_LIMIT {
        return Ok((inputs, out));
    }
    let inputs = inputs.map(|desc| TensorDesc { layout: desc.layout.broadcast(&shape), ..desc });
    let steps_evenly = |outer: usize, inner: usize| {
        let is_even =
            |Layout { strides, .. }: &Layout| strides[outer] == strides[inner] * shape[inner] as isize;
        inputs.iter().chain([&out]).all(|desc| is_even(&desc.layout))
    };
    let moving: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
    let runs = moving.chunk_by(|&outer, &inner| steps_evenly(outer, inner));
    let lengths: Vec<usize> = runs.map(|run| run.iter().map(|&axis| shape[axis]).product()).collect();
    if lengths.len() > OPERATOR_LIMIT {
        return Err(format!(
            "a transpose, slice or broadcast that does not merge into {OPERATOR_LIMIT} axes"
        ));
    }
    let merge = |desc: TensorDesc| TensorDesc {
        layout: desc.layout.reshaped(&lengths).expect("each run is even"),
        ..desc
    };
    Ok((inputs.map(merge), merge(out)))
}

impl Var<'_> {
    /// Applies an operator that works along one axis and keeps the others. It is told which axis that has become.
    pub fn along(self, axis: usize, operator: impl FnOnce(Self, usize) -> Self) -> Self {
        let mut shape = self.shape();
        if shape.len() <= OPERATOR_LIMIT {
            return operator(self, axis);
        }
        let result = operator(self.merged_around(axis), 1);
        shape[axis] = result.shape()[1];
        result.reshaped(&shape)
    }

    /// With one axis before `axis`, and one after it unless it is the last.
    pub fn merged_around(self, axis: usize) -> Self {
        let shape = self.shape();
        let parts = [&shape[..axis], &shape[axis..=axis], &shape[axis + 1..]];
        let kept = if parts[2].is_empty() { &parts[..2] } else { &parts[..] };
        self.reshaped(&kept.iter().map(|part| part.iter().product()).collect::<Vec<_>>())
    }

    /// A stack of matrices with one axis for all of `batch`, or with none if it is a single matrix.
    pub fn stacked(self, batch: &[usize]) -> Self {
        let shape = self.shape();
        let (own, matrix) = shape.split_at(shape.len() - 2);
        if own.iter().all(|&len| len == 1) {
            return self.reshaped(matrix);
        }
        let spread = self.view(&ViewOp::Expand([batch, matrix].concat().into()));
        spread.reshaped(&[batch.iter().product(), matrix[0], matrix[1]])
    }
}
