//! The GEMM microkernel for plain matrices: one register tile, summed over the whole depth.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

/// The rows of one register tile.
pub const TILE_ROWS: usize = 6;

/// How far along the depth one turn of an innermost loop goes.
pub const UNROLL: usize = 4;

/// A part of a right-hand side, whose rows are two vectors wide.
pub struct Panel<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub depth: usize,
}

/// The product of the first `ROWS` rows of `lhs`, which has these strides, and `panel`. It calls `prefetch` once for each
/// [`UNROLL`] of the depth.
#[inline(always)]
pub fn multiply<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    lhs: &[f32],
    [row_stride, depth_stride]: [usize; 2],
    panel: &Panel<'_>,
    mut prefetch: impl FnMut(),
) -> [[I::F32; VECTORS]; ROWS] {
    const { assert!(VECTORS <= 2) };
    let (ops, depth) = (isa.f32(), panel.depth);
    let mut lhs = lhs[..=(ROWS - 1) * row_stride + (depth - 1) * depth_stride].as_ptr();
    let mut rhs = panel.values[..(depth - 1) * panel.stride + 2 * ops.len()].as_ptr();
    let mut sums = [[ops.zero(); VECTORS]; ROWS];
    macro_rules! add_next_depth {
        () => {
            let mut vectors = [ops.zero(); VECTORS];
            for (at, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: `rhs` was cut to hold `depth` rows of two vectors, and has passed fewer than that.
                *vector = unsafe { ops.load_ptr(rhs.add(at * ops.len())) };
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `lhs` was cut to hold `ROWS` rows of `depth` values, and has passed fewer than that.
                let value = ops.splat(unsafe { *lhs.add(row * row_stride) });
                for (sum, vector) in sums.iter_mut().zip(vectors) {
                    *sum = ops.mul_add(value, vector, *sum);
                }
            }
            (lhs, rhs) = (lhs.wrapping_add(depth_stride), rhs.wrapping_add(panel.stride));
        };
    }
    for _ in 0..depth / UNROLL {
        prefetch();
        for _ in 0..UNROLL {
            add_next_depth!();
        }
    }
    for _ in 0..depth % UNROLL {
        add_next_depth!();
    }
    sums
}
