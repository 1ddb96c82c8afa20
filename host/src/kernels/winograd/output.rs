//! The output transform, with the epilogue.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::algorithm::POINT_LIMIT;
use super::{Cell, Winograd};
use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::{load, store};

pub(super) struct OutputTransform<'a, 'o> {
    pub kernel: &'a Winograd,
    pub cells: &'a [Cell],
    pub products: &'a [f32],
    pub product_stride: usize,
    pub columns: Range<usize>,
    pub epilogue: BoundEpilogue<'a>,
    pub out: &'a mut Rows<'o, f32>,
}

impl SimdOp for OutputTransform<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, cells, products, product_stride, columns, epilogue, out } = self;
        let (ops, [down, across]) = (isa.f32(), kernel.algorithms);
        let (mut grid, line_len) = ([[ops.zero(); POINT_LIMIT]; POINT_LIMIT], across.points());
        for (number, &Cell { row, size: [height, width] }) in cells.iter().enumerate() {
            for column in columns.clone().step_by(ops.len()) {
                let products = &products[number * 2 * ops.len() + column - columns.start..];
                let bias =
                    if let Some(bias) = epilogue.bias { load(isa, &bias[column..]) } else { ops.zero() };
                down.transform_outputs(
                    isa,
                    line_len,
                    #[inline(always)]
                    |x, y| ops.load(&products[(y * line_len + x) * product_stride..]),
                    #[inline(always)]
                    |x, y, value| grid[y][x] = value,
                );
                across.transform_outputs(
                    isa,
                    height,
                    #[inline(always)]
                    |y, x| grid[y][x],
                    #[inline(always)]
                    |y, x, value| {
                        if x < width {
                            let (row, mut sum) = (row + y * kernel.size[1] + x, ops.add(value, bias));
                            if let Some(residual) = epilogue.residual {
                                sum = ops.add(
                                    sum,
                                    load(isa, &residual[row * epilogue.residual_stride + column..]),
                                );
                            }
                            store(isa, epilogue.clip(isa, sum), &mut out.row(row)[column..]);
                        }
                    },
                );
            }
        }
    }
}
