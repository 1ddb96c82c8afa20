//! Products whose right-hand side is not a constant, and so cannot be packed ahead of time.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::addends::Addends;
use super::job::RATE_PER_LANE;
use super::places::{Place, channels_last, row_major};
use super::tiles::Tile;
use crate::error::Result;
use crate::ir::{Epilogue, Instruction, Window};
use crate::kernels::{Factor, StridedProduct, TILE_ROWS, Taps};
use crate::tensor::{DType, Layout};

fn strides(matrix: &Place) -> [usize; 2] {
    [0, 1].map(|axis| matrix.layout.strides[axis] as usize)
}

impl Lowering<'_> {
    /// `a` times `b`, whose last two axes are the depth and the columns, and whose others have length 1.
    pub fn strided_product(
        &mut self,
        inst: &Instruction,
        a: &Place,
        b: &Place,
        epilogue: Epilogue,
    ) -> Result<Place> {
        let (lhs, rhs) = (self.matrix(a)?, self.matrix(b)?);
        let order = row_major(self.program.ty(inst.output).rank());
        let addends = self.addends(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        let factor = |columns| (Factor::Matrix(strides(&rhs)), rhs.block(0..rhs.layout.shape[0], columns));
        self.multiply_strided(&lhs, factor, &addends, &out).map(|()| target)
    }

    /// The transposed gradient, times the patches of the image.
    pub fn conv_backward_weights(&mut self, inst: &Instruction, window: &Window) -> Result<Place> {
        let (image, gradient) = (self.place(inst.inputs[0]), self.place(inst.inputs[1]));
        let order = channels_last(image.rank());
        let image = self.dense_in(&image, &order)?;
        let lhs = self.matrix(&gradient.transposed(&order))?.transposed(&[1, 0]);
        let shape = self.program.ty(inst.output).shape();
        let (target, taps) =
            (self.fresh(DType::F32, Layout::dense(shape)), Arc::new(Taps::new(window, shape[2])?));
        let factor = |columns: Range<usize>| {
            (Factor::Patches { taps: Arc::clone(&taps), first_column: columns.start }, image.clone())
        };
        let out = target.recut(&[shape[0], shape[1] * shape[2]]);
        self.multiply_strided(&lhs, factor, &Addends::default(), &out).map(|()| target)
    }

    /// For some columns of the right-hand side, `factor` gives how to read them and what that touches.
    fn multiply_strided(
        &mut self,
        lhs: &Place,
        factor: impl Fn(Range<usize>) -> (Factor, Place),
        addends: &Addends,
        out: &Place,
    ) -> Result<()> {
        let (rows, depth, columns) = (out.layout.shape[0], lhs.layout.shape[1], out.layout.shape[1]);
        let (simd, width) = (self.simd, 2 * self.simd.lanes);
        let tile = |rows: Range<usize>, columns: Range<usize>| {
            let (rhs, source) = factor(columns.clone());
            let product = StridedProduct {
                simd,
                rows: rows.len(),
                depth,
                columns: columns.len(),
                lhs: strides(lhs),
                rhs,
                epilogue: addends.epilogue,
                residual_stride: addends.residual_stride(),
            };
            let operands = [lhs.block(rows.clone(), 0..depth), source];
            Tile {
                reads: operands.iter().map(Place::read_all).chain(addends.reads(&rows, &columns)).collect(),
                write: out.block(rows, columns).write_rows(),
                kernel: Box::new(move |reads, out| {
                    product.run(reads, out);
                    Ok(())
                }),
            }
        };
        let work = (rows + TILE_ROWS) as u64 * depth as u64 * columns.next_multiple_of(width) as u64;
        let cost = work / (RATE_PER_LANE * simd.lanes as u64);
        // Each tile of rows would pack every panel again.
        if columns > rows && columns >= self.tiles.count_for(cost) * width {
            return self.tiles.add(cost, (columns, width), |columns| tile(0..rows, columns));
        }
        self.tiles.add(cost, (rows, 2), |rows| tile(rows, 0..columns))
    }

    /// `stack` as one matrix with no axis that runs backwards, copied if need be.
    fn matrix(&mut self, stack: &Place) -> Result<Place> {
        let columns = stack.layout.shape[stack.rank() - 1];
        match stack.layout.reshaped(&[stack.layout.elements() / columns, columns]) {
            Some(layout) if layout.strides.iter().all(|&stride| stride >= 0) => Ok(stack.with(layout)),
            _ => self.rows_in(stack, &row_major(stack.rank())),
        }
    }
}
