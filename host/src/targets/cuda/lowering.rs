//! Chooses each instruction's kernels, and which lazy tensors to store.

use std::sync::Arc;

use anabranch_core::{BufferId, Region};

use super::UserKernel;
use super::emit::Emitter;
use super::lazy::{BufferView, Expr, LazyTensor};
use super::source::divides;
use crate::error::Result;
use crate::ir::{Constant, CustomKernel, Epilogue, Instruction, Op, ViewOp};
use crate::lower::{Builder, Closure, Lowering};
use crate::plan::Label;
use crate::targets::TargetKernel;
use crate::tensor::{DType, TensorType};

/// A larger expression is stored, which bounds a kernel's parameters and its time to compile.
const EXPR_SIZE_LIMIT: usize = 24;

impl<'a> Lowering<'a> for Emitter<'a> {
    type Kernel = TargetKernel;
    type Operand = LazyTensor;

    fn builder(&mut self) -> &mut Builder<'a, TargetKernel, LazyTensor> {
        &mut self.builder
    }

    fn whole(&mut self, buffer: BufferId, ty: &TensorType) -> LazyTensor {
        BufferView::dense(buffer, ty.dtype(), ty.shape()).into()
    }

    /// A single value goes into the source.
    fn constant(&mut self, name: &Arc<str>, constant: &Constant) -> LazyTensor {
        if constant.ty().elements() <= 1 {
            return LazyTensor::literal(&constant.values());
        }
        let buffer = self.builder.add_constant(Label::new(name.clone(), ""), constant.clone());
        self.whole(buffer, constant.ty())
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<LazyTensor> {
        let ty = self.builder.ir.ty(inst.output);
        let inputs: Vec<_> = inst.inputs.iter().map(|&input| self.operand(input)).collect();
        let result = match &inst.op {
            Op::Map(function) => {
                let arguments = inputs.iter().map(|input| self.broadcast(input, ty.shape()).expr).collect();
                self.deferred(ty, Expr::Apply(*function, arguments))
            }
            Op::View(ViewOp::Expand(shape)) => self.broadcast(&inputs[0], shape),
            Op::View(view) => self.view(&inputs[0], view),
            Op::MatMul { epilogue, .. } | Op::Conv { epilogue, .. } if *epilogue != Epilogue::default() => {
                let sums = self.compute(&inst.op, &inputs, ty);
                let channel_axis = if let Op::Conv { .. } = inst.op { 1 } else { ty.rank() - 1 };
                let expr = self.epilogue(sums, *epilogue, channel_axis, &inputs[2..]);
                self.deferred(ty, expr)
            }
            op => self.compute(op, &inputs, ty).into(),
        };
        Ok(if self.must_store(inst, &result) { self.dense(&result).into() } else { result })
    }

    fn materialize(&mut self, operand: &LazyTensor) -> Result<(BufferId, Region)> {
        let view = self.dense(operand);
        Ok((view.buffer, view.span()))
    }

    fn native(&self, kernel: &CustomKernel) -> Result<Option<Closure>> {
        let user_kernel = kernel.native.as_ref().and_then(|native| native.downcast_ref());
        user_kernel.map(|UserKernel(closure)| closure.clone()).transpose()
    }
}

impl Emitter<'_> {
    /// The current node's result, which whoever reads it will compute.
    fn deferred(&self, ty: &TensorType, expr: Expr) -> LazyTensor {
        let node = Some(self.builder.node.clone());
        LazyTensor { node, dtype: ty.dtype(), shape: ty.shape().into(), expr }
    }

    /// Adds the kernels of an operator that cannot be lazy, and returns its result.
    fn compute(&mut self, op: &Op, inputs: &[LazyTensor], ty: &TensorType) -> BufferView {
        let out = self.feature("", ty.dtype(), ty.shape());
        match op {
            Op::MatMul { transposed_rhs: true, .. } => {
                self.matmul(&inputs[0], &inputs[1].matrix_transposed(), &out)
            }
            Op::MatMul { .. } => self.matmul(&inputs[0], &inputs[1], &out),
            Op::Conv { window, groups, .. } => self.conv(window, *groups, inputs, &out),
            Op::ConvTranspose { window, groups } => self.conv_transpose(window, *groups, inputs, &out),
            Op::ConvBackwardWeights(window) => self.conv_backward_weights(window, inputs, &out),
            Op::Pool { pooling, window } => self.pool(*pooling, window, &inputs[0], &out),
            Op::Patch { patch_op, window } => self.patch(*patch_op, window, inputs, &out),
            Op::Reduce { reduction, axis } => self.reduce(*reduction, *axis, &inputs[0], &out),
            Op::Row(op) => self.row_op(*op, inputs, &out),
            Op::CrossEntropy => self.cross_entropy(inputs, &out),
            Op::CrossEntropyGradient => self.cross_entropy_gradient(inputs, &out),
            Op::Concat { axis } => self.concat(*axis, inputs, &out),
            Op::Gather { axis } => self.gather(*axis, inputs, &out),
            Op::GatherElements { axis } => self.gather_elements(*axis, inputs, &out),
            Op::GatherNd { batch_dims } => self.gather_nd(*batch_dims, inputs, &out),
            Op::ScatterNd(merge) => self.scatter_nd(*merge, inputs, &out),
            Op::Interpolate { axis } => self.interpolate(*axis, inputs, &out),
            Op::Map(_) | Op::View(_) => unreachable!("maps and views are lazy"),
            Op::Custom(_) | Op::CustomResult(_) => unreachable!("the builder lowers custom operators"),
            _ => unreachable!("{op:?} is refused before lowering"),
        }
        out
    }

    fn must_store(&self, inst: &Instruction, result: &LazyTensor) -> bool {
        let Expr::Apply(function, _) = result.expr else { return false };
        // Each element of an integer quotient is checked, and a failure must name the division's own node.
        let can_fail = divides(function) && result.dtype != DType::F32;
        can_fail || !self.may_fuse[inst.output.0] || result.expr.size() > EXPR_SIZE_LIMIT
    }
}
