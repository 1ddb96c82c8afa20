//! Gathers from a table that a product may read too, as a decoder's output head does its embedding. They read the
//! product's panels, in which each entry of the table is a column.

use std::sync::Arc;

use anabranch_core::{Access, BufferId, Region};

use super::CpuLowering;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, ending_in, row_major};
use crate::error::Result;
use crate::ir::{BlockGather, BlockWeights, Constant, Instruction, Op, PackedMatrix};
use crate::kernels::{Kernel, Lookup, PanelLayout, Table};
use crate::tensor::{DType, Layout};

/// A smaller table of floats is not worth looking for a product of.
const LEAST_TIED_BYTES: usize = 32 << 10;

impl CpuLowering<'_> {
    /// Whether a product in this program or in an earlier one packs the floats that `inst` gathers from. If not, gathering
    /// in place is faster.
    pub fn is_tied(&self, inst: &Instruction, axis: usize) -> bool {
        let (ir, ty) = (self.ir, self.ir.ty(inst.inputs[0]));
        let is_table = ty.rank() == 2 && ty.bytes() >= LEAST_TIED_BYTES && is_multiplied(ty.dtype());
        let Some(table) = ir.constant(inst.inputs[0]).filter(|_| is_table) else { return false };
        let packs_it = |product: &Instruction| {
            matches!(product.op, Op::MatMul { transposed_rhs, .. } if transposed_rhs == (axis == 0))
                && ir.constant(product.inputs[1]).map(Constant::as_stored) == Some(table)
        };
        table.owner().has_derived(&self.table_layout(table, axis)) || ir.instructions.iter().any(packs_it)
    }

    fn table_layout(&self, table: &Constant, axis: usize) -> PanelLayout {
        PanelLayout::of_matrices(
            &Layout::dense(table.ty().shape()),
            axis == 0,
            self.instruction_set.panel_width(),
        )
    }

    pub fn tied_gather(&mut self, inst: &Instruction, axis: usize) -> Result<BufferView> {
        let table = self.ir.constant(inst.inputs[0]).expect("a tied table is a constant");
        let (panels, rank) =
            (self.pack_weight(table, &self.table_layout(table, axis))?, self.ir.ty(inst.output).rank());
        let order = ending_in(if axis == 0 { rank - 1 } else { 0 }, row_major(rank));
        let floats = Table::Floats { dtype: panels.dtype, width: panels.width };
        self.lookup(inst, &floats, table.ty().shape()[axis], &[panels.buffer], &order)
    }

    /// A constant matrix of codes is always packed, since picking from its panels is as fast.
    pub fn block_gather(&mut self, inst: &Instruction, table: &BlockGather) -> Result<BufferView> {
        let constants = [0, 2, 3].map(|at| self.ir.constant(inst.inputs[at]));
        let (&[columns, depth], [Some(codes), Some(scales), Some(zero_points)]) =
            (&table.shape[..], constants)
        else {
            return self.reference(inst);
        };
        let has_blocks_in_entries = (table.gather_axis, table.block_axis) == (0, 1);
        if !has_blocks_in_entries
            || columns < self.instruction_set.panel_width()
            || !is_multiplied(scales.ty().dtype())
        {
            return self.reference(inst);
        }
        let padded_blocks = table.blocks().next_multiple_of(table.codes_in(codes.ty()));
        let matrices = [
            (table.element, [depth, columns]),
            (scales.ty().dtype().element(), [table.blocks(), columns]),
            (table.element, if table.shares_zero_point { [1, 1] } else { [padded_blocks, columns] }),
        ];
        let matrices = matrices.map(|(element, size)| PackedMatrix::new(element, size, true));
        let weights = Arc::new(BlockWeights::new(depth, table.block, matrices));
        let (panels, buffers) = self.pack_blocks(&weights, [codes, scales, zero_points], None)?;
        self.lookup(
            inst,
            &Table::Blocks(panels),
            columns,
            &buffers,
            row_major(self.ir.ty(inst.output).rank()),
        )
    }

    /// In `order`, the elements of each column are adjacent.
    fn lookup(
        &mut self,
        inst: &Instruction,
        table: &Table,
        columns: usize,
        buffers: &[BufferId],
        order: &[usize],
    ) -> Result<BufferView> {
        let (indices, target) = (self.dense(inst.inputs[1])?, self.allocate_for(inst.output, order));
        let whole = |&buffer: &BufferId| {
            Access::read(buffer, Region::new(0, self.builder.program.buffers[buffer.index()].bytes))
        };
        let (panels, depth) =
            (Vec::from_iter(buffers.iter().map(whole)), target.elements() / indices.elements());
        self.add_tiles(2 * target.elements() as u64, indices.elements(), 1, |picks| {
            let kernel = Lookup { table: table.clone(), columns, index_dtype: indices.dtype };
            let reads = [indices.read_dense(picks.clone())].into_iter().chain(panels.iter().copied());
            Tile::new(Kernel::Lookup(kernel), reads, target.write_dense(scaled(&picks, depth)))
        });
        Ok(target)
    }
}

/// Whether products read floats of this type.
fn is_multiplied(dtype: DType) -> bool {
    dtype == DType::F32 || dtype.is_half()
}
