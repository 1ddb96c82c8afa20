//! Softmax, normalisation and reductions, each along one axis.

use super::CpuLowering;
use super::tiles::{ELEMENT_GRANULE, Tile, scaled};
use super::view::{BufferView, ending_in};
use crate::error::Result;
use crate::ir::{Instruction, Reduction, RowOp};
use crate::kernels::{ColumnKernel, ColumnOp, Extremum, Kernel, MOMENT_ROWS, RowKernel, Sum};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout, PerAxis};

/// With fewer columns than this side by side, it is faster to make them rows.
const LEAST_COLUMNS: usize = 8;

/// A tensor with no gaps, as the `[outer, len, inner]` that it is in memory.
pub struct AlongAxis {
    pub x: BufferView,
    pub order: PerAxis<usize>,
    pub len: usize,
    pub inner: usize,
}

/// How many elements lie inside `axis` of `x`, were it copied with no gaps.
pub fn inner_len(x: &BufferView, axis: usize) -> usize {
    Layout::dense_in(x.shape(), &x.order()).strides[axis] as usize
}

/// Whether many of its rows lie side by side in memory.
fn has_columns(x: &BufferView) -> bool {
    x.shape()[x.rank() - 1] > 1 && inner_len(x, x.rank() - 1) >= LEAST_COLUMNS
}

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

    pub fn along_axis(&mut self, x: BufferView, axis: usize) -> Result<AlongAxis> {
        let (order, len, inner) = (x.order(), x.shape()[axis], inner_len(&x, axis));
        Ok(AlongAxis { x: self.dense_in(x, &order)?, order, len, inner })
    }

    pub fn sum(&mut self, inst: &Instruction, reduction: Reduction, axis: usize) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let AlongAxis { x, order, len, inner } = self.along_axis(x, axis)?;
        let divisor = if reduction == Reduction::Mean { len as f32 } else { 1.0 };
        let (x, len) = self.block_sums(x, len, inner);
        let sum = Sum { len, inner, divisor };
        let target = self.allocate_for(inst.output, &order);
        self.add_tiles(x.elements() as u64 / 8, target.elements(), inner, |part| {
            Tile::new(Kernel::Sum(sum), [x.read_dense(scaled(&part, len))], target.write_dense(part))
        });
        Ok(target)
    }

    pub fn extremum(&mut self, inst: &Instruction, reduction: Reduction, axis: usize) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        if u32::try_from(x.shape()[axis]).is_err() {
            return self.reference(inst);
        }
        let AlongAxis { x, order, len, inner } = self.along_axis(x, axis)?;
        let target = self.allocate_for(inst.output, &order);
        let cost =
            if inner == 1 { x.elements() / 2 + 4 * target.elements() } else { 3 * x.elements() / 2 } as u64;
        self.add_tiles(cost, target.elements(), inner.min(ELEMENT_GRANULE), |part| {
            let kernel = Extremum { reduction, len, inner, first_column: part.start % inner };
            let blocks = part.start / inner..part.end.div_ceil(inner);
            Tile::new(
                Kernel::Extremum(kernel),
                [x.read_dense(scaled(&blocks, len * inner))],
                target.write_dense(part),
            )
        });
        Ok(target)
    }

    pub fn cumulative_sum(
        &mut self,
        inst: &Instruction,
        exclusive: bool,
        reverse: bool,
    ) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        if !has_columns(&x) {
            return self.reference(inst);
        }
        let axis = x.rank() - 1;
        let AlongAxis { x, order, len, inner } = self.along_axis(x, axis)?;
        let kernel = ColumnKernel { op: ColumnOp::CumSum { exclusive, reverse }, len, inner };
        let target = self.allocate_for(inst.output, &order);
        self.add_tiles(x.elements() as u64 / 4, x.elements(), len * inner, |part| {
            Tile::new(Kernel::Column(kernel), [x.read_dense(part.clone())], target.write_dense(part))
        });
        Ok(target)
    }

    /// The mean of each row of `x` and the reciprocal of its deviation, if the rows lie side by side in memory.
    pub fn column_moments(&mut self, x: &BufferView, epsilon: f32) -> Result<Option<[BufferView; 2]>> {
        if !has_columns(x) {
            return Ok(None);
        }
        let axis = x.rank() - 1;
        let AlongAxis { x, order, len, inner } = self.along_axis(x.clone(), axis)?;
        let (outer, blocks, kernel) =
            (x.elements() / len / inner, len.div_ceil(MOMENT_ROWS), |op| ColumnKernel { op, len, inner });
        let partial = self.allocate(DType::F32, Layout::dense(&[outer * blocks * 2 * inner]));
        self.add_tiles(x.elements() as u64 / 4, outer * blocks, 1, |part| {
            let kernel = kernel(ColumnOp::BlockMoments { first_block: part.start });
            let rows = kernel.block_rows(part.start).start..kernel.block_rows(part.end - 1).end;
            let write = partial.write_dense(scaled(&part, 2 * inner));
            Tile::new(Kernel::Column(kernel), [x.read_dense(scaled(&rows, inner))], write)
        });
        let mut shape = x.layout.shape;
        shape[axis] = 2;
        let moments = self.allocate(DType::F32, Layout::dense_in(&shape, &order));
        self.add_tiles(partial.elements() as u64 / 2, moments.elements(), 2 * inner, |part| {
            let (kernel, read) =
                (kernel(ColumnOp::Moments { epsilon }), partial.read_dense(scaled(&part, blocks)));
            Tile::new(Kernel::Column(kernel), [read], moments.write_dense(part))
        });
        Ok(Some([0, 1].map(|at| moments.with(moments.layout.clone().sliced(axis, (at..at + 1).into())))))
    }
}
