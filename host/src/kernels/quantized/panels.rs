//! The packed right-hand side of the integer GEMM.
//!
//! A panel holds [`LANES`] columns as signed bytes. It starts with the sum of each column, which the left-hand side's
//! zero point multiplies. Then come the steps along the depth, each with two or four weights of every column.

use super::lanes::{SIGN, sign_of};
use super::microkernel::{LANES, Sums};
use crate::tensor::{DType, Layout};

const HEADER_BYTES: usize = size_of::<Sums>();

/// Where the elements of a stack of matrices are, and how they are packed.
#[derive(Clone, Debug, PartialEq)]
pub struct IntegerPanels {
    /// Its axes are those of the stack, and then taps, channels and columns. The depth is taps by channels.
    pub source: Layout,
    pub dtype: DType,
    /// How many weights of a column are together.
    pub step_depth: usize,
}

/// The sums of a panel's columns, and its steps.
#[inline(always)]
pub fn split_header(panel: &[u8]) -> (Sums, &[u8]) {
    let (header, steps) = panel.split_at(HEADER_BYTES);
    (bytemuck::pod_read_unaligned(header), steps)
}

pub fn panel_bytes(depth: usize, step_depth: usize) -> usize {
    HEADER_BYTES + depth.next_multiple_of(step_depth) * LANES
}

impl IntegerPanels {
    fn matrix_shape(&self) -> [usize; 3] {
        *self.source.shape.last_chunk().expect("a matrix has three axes")
    }

    pub fn panel_bytes(&self) -> usize {
        let [taps, channels, _] = self.matrix_shape();
        panel_bytes(taps * channels, self.step_depth)
    }

    pub fn panels_per_matrix(&self) -> usize {
        self.matrix_shape()[2].div_ceil(LANES)
    }

    pub fn panels(&self) -> usize {
        self.source.elements() / self.matrix_shape().iter().product::<usize>() * self.panels_per_matrix()
    }

    /// Fills `out` with the panels from `first_panel` on.
    pub fn pack(&self, source: &[u8], out: &mut [u8], first_panel: usize) {
        let flip = sign_of(self.dtype) ^ SIGN;
        for (panel, number) in out.chunks_exact_mut(self.panel_bytes()).zip(first_panel..) {
            panel.fill(0);
            let ((header, steps), mut sums) = (panel.split_at_mut(HEADER_BYTES), [0i32; LANES]);
            self.for_each_weight(number, |position, place, column| {
                steps[place] = source[position] ^ flip;
                sums[column] = sums[column].wrapping_add(steps[place].cast_signed().into());
            });
            header.copy_from_slice(bytemuck::bytes_of(&sums));
        }
    }

    /// The inverse of packing all the panels.
    pub fn unpack(&self, panels: &[u8], source: &mut [u8]) {
        let flip = sign_of(self.dtype) ^ SIGN;
        for (number, panel) in panels.chunks_exact(self.panel_bytes()).enumerate() {
            let steps = split_header(panel).1;
            self.for_each_weight(number, |position, place, _| source[position] = steps[place] ^ flip);
        }
    }

    /// Visits each weight of a panel with its position in the source, its place among the steps, and its column.
    #[inline(always)]
    fn for_each_weight(&self, panel: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let ([taps, channels, columns], per_matrix) = (self.matrix_shape(), self.panels_per_matrix());
        let [tap_stride, channel_stride, column_stride] =
            *self.source.strides.last_chunk().expect("a matrix has three axes");
        let first_column = panel % per_matrix * LANES;
        let start = self.source.position(panel / per_matrix * taps * channels * columns + first_column);
        let width = LANES.min(columns - first_column);
        for tap in 0..taps {
            for channel in 0..channels {
                let row =
                    start.wrapping_add_signed(tap as isize * tap_stride + channel as isize * channel_stride);
                let depth = tap * channels + channel;
                let within_step = depth & (self.step_depth - 1);
                for column in 0..width {
                    let place = (depth - within_step) * LANES + column * self.step_depth + within_step;
                    visit(row.wrapping_add_signed(column as isize * column_stride), place, column);
                }
            }
        }
    }
}
