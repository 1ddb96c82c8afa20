//! Lays out the right-hand side of a product as the microkernel reads it.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::simd::{Simd, load};
use crate::tensor::Layout;

/// Cuts each matrix into panels of two vectors' width, each stored row by row and padded to that width.
#[derive(Clone)]
pub struct Packing {
    /// Where each matrix starts.
    matrices: Layout,
    /// The length and stride of the taps, the depth and the columns. The first two make up the rows.
    axes: [(usize, isize); 3],
    pub panel_width: usize,
    simd: Simd,
}

impl Packing {
    /// The last three axes of `source` are taps, depth and columns; those before them count matrices.
    pub fn new(source: &Layout, simd: Simd) -> Self {
        let stack = source.shape.len() - 3;
        let matrices = source.outer(stack);
        Self {
            matrices,
            axes: std::array::from_fn(|at| (source.shape[stack + at], source.strides[stack + at])),
            panel_width: 2 * simd.lanes,
            simd,
        }
    }

    pub fn panel_len(&self) -> usize {
        self.axes[0].0 * self.axes[1].0 * self.panel_width
    }

    pub fn panels_per_matrix(&self) -> usize {
        self.axes[2].0.div_ceil(self.panel_width)
    }

    pub fn panels(&self) -> usize {
        self.matrices.elements() * self.panels_per_matrix()
    }

    /// Fills `out` with the panels from number `first` on.
    pub fn run(&self, source: &[f32], out: &mut [f32], first: usize) {
        self.simd.run(Panels { packing: self, source, out, first });
    }
}

struct Panels<'a> {
    packing: &'a Packing,
    source: &'a [f32],
    out: &'a mut [f32],
    first: usize,
}

impl SimdOp for Panels<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { packing, source, out, first } = self;
        let [(_, tap_stride), (depth, depth_stride), (columns, column_stride)] = packing.axes;
        let width = packing.panel_width;
        for (panel, number) in out.chunks_mut(packing.panel_len()).zip(first..) {
            let column = number % packing.panels_per_matrix() * width;
            let start = packing.matrices.position(number / packing.panels_per_matrix());
            for (rows, tap) in panel.chunks_mut(depth * width).zip(0..) {
                let start = start.wrapping_add_signed(column as isize * column_stride + tap * tap_stride);
                pack_panel(
                    isa,
                    source,
                    start,
                    [depth_stride, column_stride],
                    width.min(columns - column),
                    rows,
                );
            }
        }
    }
}

/// Fills `panel`, whose rows are two vectors wide, with the matrix that has these strides and starts at `start`.
#[inline(always)]
pub fn pack_panel<I: Isa>(
    isa: I,
    source: &[f32],
    start: usize,
    strides: [isize; 2],
    columns: usize,
    panel: &mut [f32],
) {
    let (ops, lanes) = (isa.f32(), isa.f32().len());
    let (width, depth) = (2 * lanes, panel.len() / (2 * lanes));
    let from = |row: usize, column: usize| {
        &source[start.wrapping_add_signed(row as isize * strides[0] + column as isize * strides[1])..]
    };
    if strides[1] == 1 {
        for (row, out) in panel.chunks_exact_mut(width).enumerate() {
            let values = &from(row, 0)[..columns];
            let vectors = if columns == width {
                ops.load_many(values)
            } else {
                [load(isa, values), load(isa, &values[lanes.min(columns)..])]
            };
            ops.store(vectors[0], out);
            ops.store(vectors[1], &mut out[lanes..]);
        }
        return;
    }
    // A transpose goes in blocks of four rows by eight columns, as far as those reach.
    let blocked = if strides[0] == 1 { depth / 4 * 4 } else { 0 };
    for column in (0..width).step_by(8).filter(|_| blocked > 0) {
        let mut sources: [&[[f32; 4]]; 8] = [&[]; 8];
        for (source, column) in sources.iter_mut().zip(column..) {
            *source = &from(0, column.min(columns - 1)).as_chunks().0[..blocked / 4];
        }
        for (at, rows) in (0..blocked / 4).zip(panel.chunks_exact_mut(4 * width)) {
            let mut block = [[0.0; 4]; 8];
            block.iter_mut().zip(sources).for_each(|(values, source)| *values = source[at]);
            for (row, values) in transposed(isa, block).iter().enumerate() {
                rows[row * width + column..][..8].copy_from_slice(values);
            }
        }
    }
    for (out, row) in panel[blocked * width..].chunks_exact_mut(width).zip(blocked..) {
        let (values, padding) = out.split_at_mut(columns);
        values.iter_mut().enumerate().for_each(|(column, value)| *value = from(row, column)[0]);
        padding.iter_mut().for_each(|value| *value = 0.0);
    }
}

/// The portable interface has no shuffles of floats.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn transposed<I: Isa>(isa: I, block: [[f32; 4]; 8]) -> [[f32; 8]; 4] {
    #[cfg(target_arch = "x86_64")]
    if isa.f32().len() >= 8 {
        use std::arch::x86_64::*;
        let [a, b, c, d, e, f, g, h]: [__m128; 8] = bytemuck::cast(block);
        // SAFETY: an instruction set with vectors this wide includes AVX.
        return bytemuck::cast(unsafe {
            let [a, b, c, d] =
                [_mm256_set_m128(e, a), _mm256_set_m128(f, b), _mm256_set_m128(g, c), _mm256_set_m128(h, d)];
            let [low, high] = [
                [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
                [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
            ];
            [
                _mm256_shuffle_ps::<0x44>(low[0], low[1]),
                _mm256_shuffle_ps::<0xee>(low[0], low[1]),
                _mm256_shuffle_ps::<0x44>(high[0], high[1]),
                _mm256_shuffle_ps::<0xee>(high[0], high[1]),
            ]
        });
    }
    std::array::from_fn(|row| block.map(|column| column[row]))
}
