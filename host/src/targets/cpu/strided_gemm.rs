//! Products of two matrices that both change from run to run, so that neither is packed ahead of time.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Access;

use super::CpuLowering;
use super::epilogue::EpilogueOperands;
use super::gemm::RATE_PER_LANE;
use super::tiles::Tile;
use super::view::{BufferView, Matrix, channels_last, row_major};
use crate::error::Result;
use crate::ir::{Epilogue, Instruction, Window};
use crate::kernels::{Im2ColTable, Kernel, StridedGemm, StridedRhs};
use crate::lower::Lowering;

impl CpuLowering<'_> {
    /// `a` times `b`, whose last two axes are the depth and the columns, and whose others have length 1.
    pub fn strided_matmul(
        &mut self,
        inst: &Instruction,
        a: BufferView,
        b: BufferView,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let (lhs, rhs) = (self.matrix(a)?, self.matrix(b)?);
        let order = row_major(self.ir.ty(inst.output).rank());
        let epilogue = self.epilogue(inst, epilogue, order)?;
        let (target, out) = self.output_rows(inst, order);
        let rhs = |columns| (StridedRhs::Matrix(rhs.strides), rhs.block(0..rhs.rows, columns).read());
        self.strided_gemm(lhs, rhs, &epilogue, out);
        Ok(target)
    }

    /// The transposed gradient, times the im2col matrix of the image.
    pub fn conv_backward_weights(&mut self, inst: &Instruction, window: &Window) -> Result<BufferView> {
        let (image, gradient) = (self.operand(inst.inputs[0]), self.operand(inst.inputs[1]));
        let order = channels_last(image.rank());
        let image = self.dense_in(image, &order)?;
        let lhs = self.matrix(gradient.transposed(&order))?.transposed();
        let table = Arc::new(Im2ColTable::new(window, image.shape()[1])?);
        let rhs = |columns: Range<usize>| {
            (StridedRhs::Im2Col { table: Arc::clone(&table), first_column: columns.start }, image.read_all())
        };
        let target = self.allocate_for(inst.output, row_major(3));
        let out = self.matrix(target.reinterpreted(&[lhs.rows, target.elements() / lhs.rows]))?;
        self.strided_gemm(lhs, rhs, &EpilogueOperands::default(), out);
        Ok(target)
    }

    /// For some columns of the right-hand side, `rhs` gives where they are and the read of them.
    fn strided_gemm(
        &mut self,
        lhs: Matrix,
        rhs: impl Fn(Range<usize>) -> (StridedRhs, Access),
        epilogue: &EpilogueOperands,
        out: Matrix,
    ) {
        let (rows, depth, columns) = (out.rows, lhs.columns, out.columns);
        let tile = |rows: Range<usize>, columns: Range<usize>| {
            let (rhs, rhs_read) = rhs(columns.clone());
            let (lhs_strides, fused) = (lhs.strides, epilogue.fused());
            let kernel = StridedGemm {
                rows: rows.len(),
                depth,
                columns: columns.len(),
                lhs_strides,
                rhs,
                epilogue: fused,
            };
            let reads = [lhs.block(rows.clone(), 0..depth).read(), rhs_read];
            let reads = reads.into_iter().chain(epilogue.reads(rows.clone(), columns.clone()));
            Tile::new(Kernel::StridedGemm(kernel), reads, out.block(rows, columns).write())
        };
        let width = self.instruction_set.panel_width();
        let multiply_adds = (rows + self.instruction_set.tile_rows()) as u64
            * depth as u64
            * columns.next_multiple_of(width) as u64;
        let cost = multiply_adds / (RATE_PER_LANE * self.instruction_set.lanes() as u64);
        // Each tile of rows would pack every panel again.
        if columns > rows && columns >= self.tile_count(cost) * width {
            return self.add_tiles(cost, columns, width, |columns| tile(0..rows, columns));
        }
        self.add_tiles(cost, rows, 2, |rows| tile(rows, 0..columns));
    }

    /// `view` as one matrix whose columns are its last axis, copied if need be.
    fn matrix(&mut self, view: BufferView) -> Result<Matrix> {
        let order = row_major(view.rank());
        view.as_matrix(order).map_or_else(|| self.rows_in(view, order), Ok)
    }
}
