//! The input transform, which also weighs each cell for the guard.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::algorithm::{Algorithm, POINT_LIMIT};
use super::guard::Outputs;
use super::{Cell, GRID_LIMIT, Winograd};
use crate::kernels::simd::load;

pub(super) struct InputTransform<'a> {
    pub kernel: &'a Winograd,
    pub image: &'a [f32],
    pub first_cell: usize,
    pub cells: &'a [Cell],
    pub inputs: &'a mut [f32],
    pub input_stride: usize,
    /// Set for each cell.
    pub tainted: &'a mut [Outputs],
}

impl SimdOp for InputTransform<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, image, first_cell, cells, inputs, input_stride, tainted } = self;
        let (ops, channels, depth) = (isa.f32(), kernel.patches.depth, kernel.padded_depth());
        let mut origins = kernel.patches.origins(first_cell);
        let mut pixels: [&[f32]; GRID_LIMIT] = [&[]; GRID_LIMIT];
        let mut transform = CellTransform {
            isa,
            algorithms: kernel.algorithms,
            grid: [[ops.zero(); POINT_LIMIT]; POINT_LIMIT],
            input_stride,
        };
        for (row, (&cell, tainted)) in cells.iter().zip(tainted).enumerate() {
            kernel.find_pixels(image, &origins.advance(), &mut pixels);
            let (pixels, mut energy) = (&pixels[..kernel.points()], ops.zero());
            for channel in (0..channels).step_by(ops.len()) {
                let inputs = &mut inputs[row * depth + channel..];
                // SAFETY: `find_pixels` cuts each pixel to `channels` values, and no range goes past those.
                let squares = unsafe {
                    // With the usual length a constant, the loads need no masks.
                    match channels - channel {
                        len if len < ops.len() => transform.run(pixels, channel..channels, inputs),
                        _ => transform.run(pixels, channel..channel + ops.len(), inputs),
                    }
                };
                energy = kernel.guard.add(isa, energy, squares, channel);
            }
            *tainted = kernel.guard.tainted(isa, kernel.algorithms, cell, pixels, energy);
        }
    }
}

struct CellTransform<I: Isa> {
    isa: I,
    algorithms: [Algorithm; 2],
    grid: [[I::F32; POINT_LIMIT]; POINT_LIMIT],
    input_stride: usize,
}

impl<I: Isa> CellTransform<I> {
    /// Transforms a vector of a cell's channels, or part of one, and returns the sums of their squares.
    ///
    /// # Safety
    ///
    /// Each of `pixels` has these channels.
    #[inline(always)]
    unsafe fn run(&mut self, pixels: &[&[f32]], channels: Range<usize>, inputs: &mut [f32]) -> I::F32 {
        let Self { isa, algorithms: [down, across], ref mut grid, input_stride } = *self;
        let (ops, line_len) = (isa.f32(), across.points());
        let pixels = &pixels[..down.points() * line_len];
        // Two sums, so that neither waits for its last addition.
        let mut squares = [ops.zero(); 2];
        down.transform_inputs(
            isa,
            line_len,
            #[inline(always)]
            |x, y| {
                // SAFETY: `pixels` was cut to hold each point, and the caller vouches for the channels.
                let values =
                    unsafe { pixels.get_unchecked(y * line_len + x).get_unchecked(channels.clone()) };
                let values = load(isa, values);
                squares[y % 2] = ops.mul_add(values, values, squares[y % 2]);
                values
            },
            #[inline(always)]
            |x, y, value| grid[y][x] = value,
        );
        let inputs = inputs[..(pixels.len() - 1) * input_stride + ops.len()].as_mut_ptr();
        across.transform_inputs(
            isa,
            down.points(),
            #[inline(always)]
            |y, x| grid[y][x],
            // SAFETY: `inputs` was cut to hold a vector for each point.
            #[inline(always)]
            |y, x, value| unsafe { ops.store_ptr(value, inputs.add((y * line_len + x) * input_stride)) },
        );
        ops.add(squares[0], squares[1])
    }
}
