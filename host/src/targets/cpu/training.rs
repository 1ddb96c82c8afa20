//! The primitives that only gradients and optimisers use.

use std::sync::Arc;

use super::CpuLowering;
use super::layouts::Views;
use super::tiles::{ELEMENT_GRANULE, Tile, scaled};
use super::view::{BufferView, channels_last, row_major};
use crate::error::Result;
use crate::ir::{Instruction, PatchOp, Unary, Update, Window};
use crate::kernels::{CrossEntropyGradient, Im2ColTable, Kernel, OptimizerUpdate, PatchKernel, UnaryGrad};
use crate::lower::Lowering;
use crate::tensor::DType;

impl CpuLowering<'_> {
    pub fn cross_entropy_gradient(&mut self, inst: &Instruction) -> Result<BufferView> {
        let (logarithms, labels) = (self.dense(inst.inputs[0])?, self.dense(inst.inputs[1])?);
        let target = self.allocate_for(inst.output, row_major(2));
        let (rows, classes) = (target.shape()[0], target.shape()[1]);
        let kernel = CrossEntropyGradient { classes, scale: 1.0 / rows as f32 };
        self.add_tiles((rows * classes) as u64 / 2, rows, 1, |rows| {
            let elements = scaled(&rows, classes);
            let reads = [logarithms.read_dense(elements.clone()), labels.read_dense(rows)];
            Tile::new(Kernel::CrossEntropyGradient(kernel), reads, target.write_dense(elements))
        });
        Ok(target)
    }

    /// The gradient takes the order of the forward pass, which the instructions before it will want too.
    pub fn unary_grad(&mut self, inst: &Instruction, unary: Unary) -> Result<BufferView> {
        let order = self.operand(inst.inputs[1]).order();
        let inputs = self.inputs_dense_in(inst, &order)?;
        let target = self.allocate_for(inst.output, &order);
        let cost = target.elements() as u64 / if unary.backward_uses_output() { 4 } else { 1 };
        self.add_tiles(cost, target.elements(), ELEMENT_GRANULE, |part| {
            let reads = inputs.iter().map(|input| input.read_dense(part.clone()));
            Tile::new(Kernel::UnaryGrad(UnaryGrad(unary)), reads, target.write_dense(part.clone()))
        });
        Ok(target)
    }

    /// Row-major, as the old state is. A tile's first read is the part of that state which it replaces.
    pub fn optimizer_update(&mut self, inst: &Instruction, update: Update) -> Result<BufferView> {
        let inputs = self.all_dense(&inst.inputs)?;
        let target = self.allocate_for(inst.output, row_major(inputs[0].rank()));
        self.builder.allow_in_place(target.buffer);
        let cost = (target.elements() * inputs.len()) as u64 / 10;
        self.add_tiles(cost, target.elements(), ELEMENT_GRANULE, |part| {
            let reads = inputs.iter().map(|input| match input.dtype {
                DType::F32 => input.read_dense(part.clone()),
                _ => input.read_all(),
            });
            Tile::new(
                Kernel::OptimizerUpdate(OptimizerUpdate(update)),
                reads,
                target.write_dense(part.clone()),
            )
        });
        Ok(target)
    }

    /// Cut into tiles of whole images.
    pub fn patch_op(&mut self, inst: &Instruction, op: PatchOp, window: &Window) -> Result<BufferView> {
        let (image_order, columns_order) = (&channels_last(window.0.len() + 2)[..], row_major(4));
        let (from, to) = match op {
            PatchOp::Im2Col => (image_order, columns_order),
            PatchOp::Col2Im => (columns_order, image_order),
            PatchOp::MaxPoolGrad => (image_order, image_order),
        };
        let inputs = self.inputs_dense_in(inst, from)?;
        let target = self.allocate_for(inst.output, to);
        let (batch, channels) = (target.shape()[0], target.shape()[to[to.len() - 1]]);
        let table = Arc::new(Im2ColTable::new(window, channels)?);
        let vectors = batch * (channels.div_ceil(self.instruction_set.lanes()) + 1);
        self.add_tiles(vectors as u64 * (window.outputs() * window.taps()) as u64, batch, 1, |images| {
            let part = |view: &BufferView| scaled(&images, view.elements() / batch);
            let kernel = Kernel::Patch(PatchKernel { op, table: Arc::clone(&table) });
            Tile::new(
                kernel,
                inputs.iter().map(|input| input.read_dense(part(input))),
                target.write_dense(part(&target)),
            )
        });
        Ok(target)
    }

    fn inputs_dense_in(&mut self, inst: &Instruction, order: &[usize]) -> Result<Views> {
        let dense = |&input| {
            let view = self.operand(input);
            self.dense_in(view, order)
        };
        inst.inputs.iter().map(dense).collect()
    }
}
