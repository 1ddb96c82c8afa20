//! Lays out the right-hand side of a GEMM as the microkernel reads it.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::simd::{Simd, load};
use crate::tensor::Layout;

/// How a stack of matrices is cut into panels of `width` columns, each stored row by row and padded to that width.
#[derive(Clone, Debug, PartialEq)]
pub struct PanelLayout {
    /// Where each matrix starts in the source.
    matrices: Layout,
    /// The length and stride of the taps, the depth and the columns. The first two make up the rows.
    axes: [(usize, isize); 3],
    /// Two vectors of the instruction set that will read the panels.
    pub width: usize,
}

impl PanelLayout {
    /// The last three axes of `source` are taps, depth and columns; those before them count matrices.
    pub fn new(source: &Layout, width: usize) -> Self {
        let stack = source.shape.len() - 3;
        let axes = std::array::from_fn(|at| (source.shape[stack + at], source.strides[stack + at]));
        Self { matrices: source.outer(stack), axes, width }
    }

    /// The last two axes of `source` are depth and columns, or columns and depth if it `is_transposed`.
    pub fn of_matrices(source: &Layout, is_transposed: bool, width: usize) -> Self {
        let stack = source.shape.len() - 2;
        let [outer, inner] = [stack, stack + 1].map(|axis| (source.shape[axis], source.strides[axis]));
        let axes = if is_transposed { [(1, 0), inner, outer] } else { [(1, 0), outer, inner] };
        Self { matrices: source.outer(stack), axes, width }
    }

    /// For a row-major source of `[filters, depth]`, with a column for each filter.
    pub fn of_filters(filters: usize, depth: usize, width: usize) -> Self {
        Self::of_matrices(&Layout::dense(&[filters, depth]), true, width)
    }

    /// The same, for a source that starts `start` elements later.
    pub fn rebased(mut self, start: usize) -> Self {
        self.matrices.offset -= start;
        self
    }

    pub fn panel_len(&self) -> usize {
        self.axes[0].0 * self.axes[1].0 * self.width
    }

    pub fn panels_per_matrix(&self) -> usize {
        self.axes[2].0.div_ceil(self.width)
    }

    pub fn panels(&self) -> usize {
        self.matrices.elements() * self.panels_per_matrix()
    }

    /// If the source is one matrix with no gaps: its depth and columns, and whether it is transposed.
    pub fn as_matrix(&self) -> Option<([usize; 2], bool)> {
        let [(taps, _), (depth, depth_stride), (columns, column_stride)] = self.axes;
        let is_transposed = [depth_stride, column_stride] == [1, depth as isize];
        let is_dense = is_transposed || [depth_stride, column_stride] == [columns as isize, 1];
        (is_dense && taps == 1 && self.matrices.elements() == 1 && self.matrices.offset == 0)
            .then_some(([depth, columns], is_transposed))
    }

    /// Fills `out` with the panels from number `first` on. A panel's width is a whole number of `simd`'s vectors.
    pub fn pack(&self, simd: Simd, source: &[f32], out: &mut [f32], first: usize) {
        simd.run(Pack { layout: self, source, out, first });
    }

    /// The same for elements of any type. It leaves the padding as it is.
    pub fn pack_elements<T: Copy>(&self, source: &[T], out: &mut [T], first: usize) {
        self.for_each_element(first..first + out.len() / self.panel_len(), |packed, plain| {
            out[packed] = source[plain]
        });
    }

    /// The inverse of packing every panel.
    pub fn unpack<T: Copy>(&self, panels: &[T], source: &mut [T]) {
        self.for_each_element(0..self.panels(), |packed, plain| source[plain] = panels[packed]);
    }

    /// Passes each element's position in these panels, and that in the source.
    fn for_each_element(&self, panels: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let [(taps, tap_stride), (depth, depth_stride), (_, column_stride)] = self.axes;
        let mut packed = 0;
        for panel in panels {
            let (start, columns) = self.source_of(panel);
            for tap in 0..taps as isize {
                for row in 0..depth as isize {
                    let start = start.wrapping_add_signed(tap * tap_stride + row * depth_stride);
                    for column in 0..columns.len() {
                        visit(packed + column, start.wrapping_add_signed(column as isize * column_stride));
                    }
                    packed += self.width;
                }
            }
        }
    }

    /// Where a panel's first element is in the source, and which columns of its matrix the panel has.
    #[inline(always)]
    fn source_of(&self, panel: usize) -> (usize, Range<usize>) {
        let (columns, column_stride) = self.axes[2];
        let first = panel % self.panels_per_matrix() * self.width;
        let matrix = self.matrices.position(panel / self.panels_per_matrix());
        (matrix.wrapping_add_signed(first as isize * column_stride), first..columns.min(first + self.width))
    }
}

struct Pack<'a> {
    layout: &'a PanelLayout,
    source: &'a [f32],
    out: &'a mut [f32],
    first: usize,
}

impl SimdOp for Pack<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { layout, source, out, first } = self;
        let [(_, tap_stride), (depth, depth_stride), (_, column_stride)] = layout.axes;
        let (strides, own_width) = ([depth_stride, column_stride], 2 * isa.f32().len());
        for (panel, number) in out.chunks_mut(layout.panel_len()).zip(first..) {
            let (start, columns) = layout.source_of(number);
            for (rows, tap) in panel.chunks_mut(depth * layout.width).zip(0..) {
                let start = start.wrapping_add_signed(tap * tap_stride);
                // With the usual width a constant, a row needs no loop.
                if layout.width == own_width {
                    pack_panel(isa, source, start, strides, columns.len(), own_width, rows);
                } else {
                    pack_panel(isa, source, start, strides, columns.len(), layout.width, rows);
                }
            }
        }
    }
}

/// Fills `panel`, whose rows have `width` elements, with the matrix that has these strides and starts at `start`.
/// What lies beyond the `columns` is unspecified.
#[inline(always)]
pub fn pack_panel<I: Isa>(
    isa: I,
    source: &[f32],
    start: usize,
    strides: [isize; 2],
    columns: usize,
    width: usize,
    panel: &mut [f32],
) {
    let (ops, lanes, depth) = (isa.f32(), isa.f32().len(), panel.len() / width);
    let from = |row: usize, column: usize| {
        &source[start.wrapping_add_signed(row as isize * strides[0] + column as isize * strides[1])..]
    };
    if strides[1] == 1 {
        for (row, out) in panel.chunks_exact_mut(width).enumerate() {
            let values = &from(row, 0)[..columns];
            if columns == width {
                out.copy_from_slice(&values[..width]);
                continue;
            }
            for (vector, out) in out.chunks_exact_mut(lanes).enumerate() {
                ops.store(load(isa, &values[columns.min(vector * lanes)..]), out);
            }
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
pub fn transposed<I: Isa>(isa: I, block: [[f32; 4]; 8]) -> [[f32; 8]; 4] {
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
