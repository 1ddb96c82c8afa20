//! The output transform, with the epilogue.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::algorithm::POINT_LIMIT;
use super::{Cell, Winograd};
use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::{load, store};

pub(super) struct OutputTransform<'a> {
    pub kernel: &'a Winograd,
    pub cells: &'a [Cell],
    pub products: &'a [f32],
    pub product_stride: usize,
    pub columns: Range<usize>,
    pub epilogue: BoundEpilogue<'a>,
    pub out: Rows<'a, f32>,
}

impl SimdOp for OutputTransform<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (ops, mut grid) = (isa.f32(), [[isa.f32().zero(); POINT_LIMIT]; POINT_LIMIT]);
        for (number, &cell) in self.cells.iter().enumerate() {
            for column in self.columns.clone().step_by(ops.len()) {
                self.down(isa, number * 2 * ops.len() + column - self.columns.start, &mut grid);
                // With the usual width a constant, the loads and stores need no masks.
                match self.columns.end - column {
                    width if width < ops.len() => self.across(isa, &grid, cell, column, width),
                    _ => self.across(isa, &grid, cell, column, ops.len()),
                }
            }
        }
    }
}

type Grid<I> = [[<I as Isa>::F32; POINT_LIMIT]; POINT_LIMIT];

impl OutputTransform<'_> {
    /// Transforms the vector that is at `start` among each point's products down its cell.
    #[inline(always)]
    fn down<I: Isa>(&self, isa: I, start: usize, grid: &mut Grid<I>) {
        let (ops, [down, across], stride) = (isa.f32(), self.kernel.algorithms, self.product_stride);
        let line_len = across.points();
        let products = self.products[start..][..(down.points() * line_len - 1) * stride + ops.len()].as_ptr();
        down.transform_outputs(
            isa,
            line_len,
            // SAFETY: `products` was cut to hold a vector for each point.
            #[inline(always)]
            |x, y| unsafe { ops.load_ptr(products.add((y * line_len + x) * stride)) },
            #[inline(always)]
            |x, y, value| grid[y][x] = value,
        );
    }

    /// Transforms each line across, and stores `width` columns of its outputs.
    #[inline(always)]
    fn across<I: Isa>(&mut self, isa: I, grid: &Grid<I>, cell: Cell, column: usize, width: usize) {
        let (epilogue, mut out, line_rows) = (self.epilogue, self.out.reborrow(), self.kernel.size[1]);
        let (Cell { row, size: [lines, outputs] }, [bias]) = (cell, epilogue.bias(isa, column, width));
        self.kernel.algorithms[1].transform_outputs(
            isa,
            lines,
            #[inline(always)]
            |y, x| grid[y][x],
            #[inline(always)]
            |y, x, value| {
                if x < outputs {
                    let (row, mut sum) = (row + y * line_rows + x, isa.f32().add(value, bias));
                    if let Some(residual) = epilogue.residual {
                        sum = isa.f32().add(
                            sum,
                            load(isa, &residual[column..][row * epilogue.residual_stride..][..width]),
                        );
                    }
                    store(isa, epilogue.clip(isa, sum), &mut out.row(row)[column..][..width]);
                }
            },
        );
    }
}
