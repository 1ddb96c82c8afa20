//! Operators with no tuned kernel, which the reference evaluation computes a part at a time.

use std::sync::Arc;

use super::CpuLowering;
use super::tiles::Tile;
use super::view::{BufferView, row_major};
use crate::error::Result;
use crate::ir::reference::Evaluator;
use crate::ir::{FixedPointOp, Instruction, Op};
use crate::kernels::Kernel;
use crate::lower::Lowering;
use crate::tensor::{PerAxis, TensorType, inverse};

fn working_axis(op: &mut Op) -> Option<&mut usize> {
    match op {
        Op::Gather { axis } | Op::Interpolate { axis } | Op::Reduce { axis, .. } => Some(axis),
        Op::FixedPoint(FixedPointOp::Rescale(rescale)) => Some(&mut Arc::make_mut(rescale).axis),
        _ => None,
    }
}

impl CpuLowering<'_> {
    pub fn reference(&mut self, inst: &Instruction) -> Result<BufferView> {
        let (x, output) = (self.operand(inst.inputs[0]), self.ir.ty(inst.output));
        let mut op = inst.op.clone();
        let mut x_order = PerAxis::from_slice(row_major(x.rank()));
        let mut output_order = row_major(output.rank());
        // What works along one axis and keeps the others can take them in the order that they lie in.
        if let Some(axis) = working_axis(&mut op).filter(|_| output.rank() == x.rank()) {
            x_order = x.order();
            output_order = &x_order;
            *axis = inverse(&x_order)[*axis];
        }
        let x = self.dense_in(x, &x_order)?.transposed(&x_order);
        let others = self.all_dense(&inst.inputs[1..])?;
        let x_type = TensorType::new(x.dtype, x.shape())?;
        let types = [&x_type].into_iter().chain(inst.inputs[1..].iter().map(|&input| self.ir.ty(input)));
        let evaluator = Arc::new(Evaluator::new(&op, &types.collect::<Vec<_>>())?);

        let cost = match &op {
            Op::MatMul { .. } => output.elements() * x.shape()[x.rank() - 1],
            Op::Conv { window, .. } | Op::Pool { window, .. } => output.elements() * window.taps() * 8,
            Op::Gather { .. } | Op::GatherNd { .. } | Op::Interpolate { .. } => output.elements() / 4,
            _ => output.elements().max(x.elements()) * 2,
        };
        let target = self.allocate_for(inst.output, output_order);
        self.add_tiles(cost as u64, output.elements(), evaluator.granule(), |part| {
            let kernel = Kernel::Reference { evaluator: Arc::clone(&evaluator), first_element: part.start };
            Tile::new(
                kernel,
                [&x].into_iter().chain(&others).map(BufferView::read_all),
                target.write_dense(part),
            )
        });
        Ok(target)
    }
}
