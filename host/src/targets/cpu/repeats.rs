//! Keeps what is broadcast so through elementwise operators. Exporters expand a mask first, and compute on it after.

use super::CpuLowering;
use super::view::BufferView;
use crate::ir::Value;
use crate::tensor::{Layout, Shape};

/// Smaller results cost next to nothing to store whole, and are then faster to read.
const LEAST_ELEMENTS: usize = 1 << 12;

impl CpuLowering<'_> {
    /// If all the `operands` of `output` repeat along some axes, cuts those to length 1, and gives a buffer of the shape that
    /// is left, with its axes in `order`.
    pub fn distinct_target(
        &mut self,
        output: Value,
        operands: &mut [BufferView],
        order: &[usize],
    ) -> Option<BufferView> {
        let ty = self.ir.ty(output);
        // A training step's last kernels write over its state.
        if ty.elements() < LEAST_ELEMENTS
            || !self.ir.is_fused
            || self.ir.backward_end.is_some()
            || ty.dtype().is_packed()
        {
            return None;
        }
        let varies = |axis: usize| operands.iter().any(|operand| operand.layout.strides[axis] != 0);
        let shape: Shape =
            ty.shape().iter().enumerate().map(|(axis, &len)| if varies(axis) { len } else { 1 }).collect();
        if *shape == *ty.shape() {
            return None;
        }
        operands.iter_mut().for_each(|operand| operand.layout.shape.clone_from(&shape));
        Some(self.allocate(ty.dtype(), Layout::dense_in(&shape, order)))
    }
}

impl BufferView {
    /// A [distinct target](CpuLowering::distinct_target) in its output's shape. Any other is left as it is.
    pub fn repeated_to(self, shape: &[usize]) -> Self {
        if self.shape() == shape { self } else { self.with(self.layout.broadcast(shape)) }
    }
}
