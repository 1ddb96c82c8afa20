//! The GEMMs between the input transform and the output transform, one at each point.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::Winograd;
use crate::kernels::microkernel::{Panel, Prefetch, multiply, next_tile_rows, tile_rows, with_tile_rows};

/// At each point, the inputs of a block times `VECTORS` vectors of a panel.
pub(super) struct Multiply<'a, const VECTORS: usize> {
    pub kernel: &'a Winograd,
    pub rows: usize,
    pub inputs: &'a [f32],
    pub panel: &'a [f32],
    pub products: &'a mut [f32],
    pub strides: [usize; 2],
}

impl<const VECTORS: usize> SimdOp for Multiply<'_, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, rows, inputs, panel, products, strides: [input_stride, product_stride] } = self;
        let (width, depth, stride) = (2 * isa.f32().len(), kernel.patches.depth, kernel.padded_depth());
        let tiles = rows.div_ceil(tile_rows::<I>());
        for (point, values) in panel.chunks_exact(depth * width).enumerate() {
            let (mut lhs, mut out) =
                (&inputs[point * input_stride..], &mut products[point * product_stride..]);
            let panel = Panel { values, stride: width, depth };
            let mut cursor = Prefetch::of_panel(values.as_ptr_range().end, tiles);
            let mut left = rows;
            while left > 0 {
                let rows = next_tile_rows(tile_rows::<I>(), left);
                with_tile_rows!(I, rows, ROWS => {
                    multiply_tile::<I, ROWS, VECTORS>(isa, lhs, stride, &panel, out, &mut cursor)
                });
                left -= rows;
                (lhs, out) = (&lhs[rows * stride..], &mut out[rows * width..]);
            }
        }
    }
}

#[inline(always)]
fn multiply_tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    lhs: &[f32],
    stride: usize,
    panel: &Panel<'_>,
    out: &mut [f32],
    cursor: &mut Prefetch,
) {
    let ops = isa.f32();
    let sums = multiply::<I, ROWS, VECTORS>(
        isa,
        lhs,
        [stride, 1],
        panel,
        #[inline(always)]
        || cursor.turn(isa),
    );
    let out = &mut out[..ROWS * 2 * ops.len()];
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            ops.store(sum, &mut out[(2 * row + vector) * ops.len()..]);
        }
    }
}
