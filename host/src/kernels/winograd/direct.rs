//! Computes tainted outputs again, each from its own window alone.
//!
//! Their windows are copied (im2col) into the columns of a panel. The filters are then the left-hand side of a
//! GEMM, and so are read as the model stores them, with no packed copy for so rare a case.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::guard::Outputs;
use super::{Cell, GRID_LIMIT, Winograd};
use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::microkernel::{Panel, TILE_ROWS, multiply};
use crate::kernels::simd::LANE_LIMIT;

pub(super) struct Direct<'a, 'o> {
    pub kernel: &'a Winograd,
    pub image: &'a [f32],
    /// `[filters, channels, taps]`
    pub weights: &'a [f32],
    pub first_cell: usize,
    pub cells: &'a [Cell],
    pub tainted: &'a [Outputs],
    /// Room for `[channels, taps]` rows of two vectors.
    pub panel: &'a mut [f32],
    pub epilogue: BoundEpilogue<'a>,
    pub out: &'a mut Rows<'o, f32>,
}

impl SimdOp for Direct<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (kernel, panel_width) = (self.kernel, 2 * isa.f32().len());
        let mut origins = kernel.patches.origins(self.first_cell);
        let mut pixels: [&[f32]; GRID_LIMIT] = [&[]; GRID_LIMIT];
        // The output row of each column of the panel.
        let (mut rows, mut filled) = ([0; 2 * LANE_LIMIT], 0);
        for (&Cell { row, size: [height, width] }, &tainted) in self.cells.iter().zip(self.tainted) {
            let origin = origins.advance();
            if tainted == 0 {
                continue;
            }
            kernel.find_pixels(self.image, &origin, &mut pixels);
            for output in (0..height * width).filter(|output| tainted >> output & 1 == 1) {
                let (y, x) = (output / width, output % width);
                self.im2col(&pixels[y * kernel.algorithms[1].points() + x..], filled);
                rows[filled] = row + y * kernel.size[1] + x;
                filled += 1;
                if filled == panel_width {
                    self.convolve(isa, &rows[..filled]);
                    filled = 0;
                }
            }
        }
        if filled > 0 {
            self.convolve(isa, &rows[..filled]);
        }
    }
}

impl Direct<'_, '_> {
    /// Fills a column of the panel with the window that starts at the first of a cell's `pixels`.
    fn im2col(&mut self, pixels: &[&[f32]], column: usize) {
        let ([down, across], width) = (self.kernel.algorithms, 2 * self.kernel.lanes);
        let taps = down.taps() * across.taps();
        for tap in 0..taps {
            let pixel = pixels[tap / across.taps() * across.points() + tap % across.taps()];
            for (rows, &value) in self.panel.chunks_exact_mut(taps * width).zip(pixel) {
                rows[tap * width + column] = value;
            }
        }
    }

    /// Computes these rows of the output from the first columns of the panel.
    #[inline(always)]
    fn convolve<I: Isa>(&mut self, isa: I, rows: &[usize]) {
        let whole = self.kernel.columns / TILE_ROWS * TILE_ROWS;
        for filter in (0..whole).step_by(TILE_ROWS) {
            self.tile::<I, TILE_ROWS>(isa, rows, filter);
        }
        for filter in whole..self.kernel.columns {
            self.tile::<I, 1>(isa, rows, filter);
        }
    }

    #[inline(always)]
    fn tile<I: Isa, const FILTERS: usize>(&mut self, isa: I, rows: &[usize], first: usize) {
        let (ops, depth) = (isa.f32(), self.kernel.window_len());
        let panel = Panel { values: self.panel, stride: 2 * ops.len(), depth };
        let sums = multiply::<I, FILTERS, 2>(isa, &self.weights[first * depth..], [depth, 1], &panel, || ());
        for (vectors, filter) in sums.iter().zip(first..) {
            let mut sums = [0.0; 2 * LANE_LIMIT];
            ops.store(vectors[0], &mut sums);
            ops.store(vectors[1], &mut sums[ops.len()..]);
            for (&row, sum) in rows.iter().zip(sums) {
                self.out.row(row)[filter] = self.epilogue.apply_to_one(sum, row, filter);
            }
        }
    }
}
