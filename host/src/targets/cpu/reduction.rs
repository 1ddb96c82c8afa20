//! Softmax, layer normalisation and sums, cut into tiles of whole rows.

use super::CpuLowering;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, ending_in};
use crate::error::Result;
use crate::ir::{Instruction, Reduction, RowOp};
use crate::kernels::{Kernel, RowKernel, Sum};
use crate::lower::Lowering;
use crate::tensor::Layout;

impl CpuLowering<'_> {
    pub fn row_op(&mut self, inst: &Instruction, op: RowOp) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let (len, order) = (x.shape()[x.rank() - 1], ending_in(x.rank() - 1, &x.order()));
        let x = self.dense_in(x, &order)?;
        let mut parameters = [None; 2];
        for (read, &input) in parameters.iter_mut().zip(&inst.inputs[1..]) {
            *read = Some(self.dense(input)?.read_dense(0..self.ir.ty(input).elements()));
        }
        let target = self.destination(inst.output, &order);
        self.add_tiles_of(x.elements() as u64 / 2, &target.clone().transposed(&order), len, |part, write| {
            let [scale, bias] = parameters;
            let reads = [Some(x.read_dense(part)), scale, bias];
            Tile::new(Kernel::Row(RowKernel { op, len }), reads.into_iter().flatten(), write)
        });
        Ok(target)
    }

    pub fn sum(&mut self, inst: &Instruction, reduction: Reduction, axis: usize) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let order = x.order();
        let x = self.dense_in(x, &order)?;
        let (len, inner) = (x.shape()[axis], Layout::dense_in(x.shape(), &order).strides[axis] as usize);
        let sum = Sum { len, inner, divisor: if reduction == Reduction::Mean { len as f32 } else { 1.0 } };
        let target = self.allocate_for(inst.output, &order);
        self.add_tiles(x.elements() as u64 / 8, target.elements(), inner, |part| {
            Tile::new(Kernel::Sum(sum), [x.read_dense(scaled(&part, len))], target.write_dense(part))
        });
        Ok(target)
    }
}
