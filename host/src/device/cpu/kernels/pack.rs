//! Lays out the right-hand side of a product as the microkernel reads it.

use super::Simd;
use crate::tensor::Layout;

/// Cuts each matrix into panels of two vectors' width, each stored row by row and padded with zeros.
#[derive(Clone)]
pub struct Packing {
    /// Where each matrix starts.
    matrices: Layout,
    /// The length and stride of the taps, the depth and the columns. The first two make up the rows.
    axes: [(usize, isize); 3],
    pub panel_width: usize,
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
        let [(_, tap_stride), (depth, depth_stride), (columns, column_stride)] = self.axes;
        for (panel, number) in out.chunks_mut(self.panel_len()).zip(first..) {
            let column = number % self.panels_per_matrix() * self.panel_width;
            let start = self
                .matrices
                .position(number / self.panels_per_matrix())
                .wrapping_add_signed(column as isize * column_stride);
            for (rows, tap) in panel.chunks_mut(depth * self.panel_width).zip(0..) {
                for (row, k) in rows.chunks_mut(self.panel_width).zip(0..) {
                    let at = start.wrapping_add_signed(tap * tap_stride + k * depth_stride);
                    let (values, padding) = row.split_at_mut(self.panel_width.min(columns - column));
                    if column_stride == 1 {
                        values.copy_from_slice(&source[at..][..values.len()]);
                    } else {
                        values.iter_mut().zip(0..).for_each(|(value, j)| {
                            *value = source[at.wrapping_add_signed(j * column_stride)]
                        });
                    }
                    padding.iter_mut().for_each(|value| *value = 0.0);
                }
            }
        }
    }
}
