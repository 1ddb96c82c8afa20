//! Decides how values lie in memory: where a view will do, and where a copy is needed.

use smallvec::SmallVec;

use super::view::{BufferView, Matrix, channels_last, row_major};
use super::{CpuLowering, weights};
use crate::error::Result;
use crate::ir::{Instruction, Value, ViewOp};
use crate::lower::{BufferSource, Lowering};
use crate::tensor::{DType, Layout, PerAxis};

/// An instruction's inputs.
pub type Views = SmallVec<[BufferView; 3]>;

impl CpuLowering<'_> {
    /// A new buffer in the arena, for a `layout` with no gaps.
    pub fn allocate(&mut self, dtype: DType, layout: Layout) -> BufferView {
        let bytes = dtype.element().bytes_for(layout.elements());
        BufferView { buffer: self.builder.add_feature("", bytes), dtype, layout }
    }

    /// A new buffer for `value` alone, with its axes in `order`.
    pub fn allocate_for(&mut self, value: Value, order: &[usize]) -> BufferView {
        let ty = self.ir.ty(value);
        self.allocate(ty.dtype(), Layout::dense_in(ty.shape(), order))
    }

    /// The instruction's first input, with its channels adjacent.
    pub fn image(&mut self, inst: &Instruction) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let order = channels_last(x.rank());
        if x.is_contiguous_along(1) { Ok(x) } else { self.dense_in(x, &order) }
    }

    /// Where the instruction's output goes, and the same as rows.
    pub fn output_rows(&mut self, inst: &Instruction, order: &[usize]) -> (BufferView, Matrix) {
        let target = self.destination(inst.output, order);
        let rows = target.as_rows(order).expect("a destination is rows in the order asked for");
        (target, rows)
    }

    /// The order of the largest operand that is computed, since that is the dearest to read out of order.
    pub fn prevailing_order(&self, operands: &[BufferView]) -> PerAxis<usize> {
        let size = |view: &&BufferView| {
            let moving = view.shape().iter().zip(&view.layout.strides).filter(|&(_, &stride)| stride != 0);
            let is_constant = matches!(self.builder.program.source(view.buffer), BufferSource::Constant(_));
            (moving.map(|(len, _)| len).product::<usize>(), !is_constant)
        };
        operands.iter().rev().max_by_key(size).expect("an instruction has inputs").order()
    }

    pub fn view(&mut self, inst: &Instruction, view: &ViewOp) -> Result<BufferView> {
        let source = self.operand(inst.inputs[0]);
        if let Some(layout) = view.of(&source.layout) {
            return Ok(source.with(layout));
        }
        // This reshape needs a copy. It goes channels-last if that keeps the source's neighbours nearer, unless it is
        // an output, which would be copied again.
        let (shape, old_shape) = (self.ir.ty(inst.output).shape(), source.shape());
        let innermost = source.order().into_iter().rfind(|&axis| old_shape[axis] > 1).unwrap_or(0);
        let (mut layout, mut in_old_shape) = (Layout::dense(shape), Layout::dense(old_shape));
        if shape.len() == 4
            && let image = Layout::dense_in(shape, &channels_last(4))
            && let Some(old) = image.reshaped(old_shape)
            && old.strides[innermost] < in_old_shape.strides[innermost]
            && self.ir.outputs.iter().all(|(_, output)| *output != inst.output)
        {
            (layout, in_old_shape) = (image, old);
        }
        let target = self.allocate(source.dtype, layout);
        self.copy(source, &target.with(in_old_shape));
        Ok(target)
    }

    /// `source` with no gaps and its axes in `order`: itself, or a copy.
    #[inline]
    pub fn dense_in(&mut self, source: BufferView, order: &[usize]) -> Result<BufferView> {
        if source.is_dense_in(order) { Ok(source) } else { self.dense_copy(source, order) }
    }

    /// One copy serves all who want it. That of a constant is made when compiling.
    fn dense_copy(&mut self, source: BufferView, order: &[usize]) -> Result<BufferView> {
        let (dtype, layout) = (source.dtype, Layout::dense_in(source.shape(), order));
        if let BufferSource::Constant(constant) = self.builder.program.source(source.buffer) {
            let permuted = weights::permuted(constant, &source.layout.transposed(order))?;
            return Ok(BufferView { buffer: self.add_weight(permuted), dtype, layout });
        }
        let key = (source, PerAxis::from_slice(order));
        if let Some(&buffer) = self.copies.get(&key) {
            return Ok(BufferView { buffer, dtype, layout });
        }
        let target = self.allocate(dtype, layout);
        self.copy(key.0.clone(), &target);
        self.copies.insert(key, target.buffer);
        Ok(target)
    }

    /// `value` in row-major order, with no gaps.
    pub fn dense(&mut self, value: Value) -> Result<BufferView> {
        let view = self.operand(value);
        self.dense_in(view, row_major(self.ir.ty(value).rank()))
    }

    pub fn all_dense(&mut self, values: &[Value]) -> Result<Views> {
        let mut views = Views::new();
        for &value in values {
            views.push(self.dense(value)?);
        }
        Ok(views)
    }

    /// `source` as rows along the last axis of `order`, copied if need be.
    pub fn rows_in(&mut self, source: BufferView, order: &[usize]) -> Result<Matrix> {
        match source.as_rows(order) {
            Some(rows) => Ok(rows),
            None => Ok(self.dense_copy(source, order)?.as_rows(order).expect("what has no gaps is rows")),
        }
    }
}
