//! Winograd's F(4×4, 3×3) in integers, which takes a quarter of the multiplications and gives the same sums.
//!
//! A block of cells is transformed into scratch. For each set of filters, its products are then found and transformed back.

mod filters;
mod multiply;
mod transforms;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;
pub use filters::IntegerFilters;
use multiply::Products;
use transforms::{GRID, OUTPUTS, POINTS, TAPS, Words};

use super::dot::DotProduct;
use super::epilogue::{IntegerEpilogue, Output};
use super::lanes::{LANES, PaddedImage, Sums, each, sign_of};
use crate::ir::WindowAxis;
use crate::ir::reference::{typed, typed_mut};
use crate::kernels::{Patches, Rows, Simd};

/// The most cells in a block, and the rows of a register tile, in whole numbers of which blocks are cut.
const BLOCK_CELLS: usize = 30;
const TILE_CELLS: usize = 6;

/// The outputs of so many cells of a line are stored together.
const RUN_CELLS: usize = 8;

/// It reads [transformed filters](IntegerFilters) in place of the weights, and is lent scratch.
#[derive(Debug)]
pub struct IntegerWinograd {
    pub dot_product: DotProduct,
    /// A patch for each cell, with a tap for each point.
    pub patches: Arc<Patches>,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
    /// Whole lines of cells.
    pub cells: Range<usize>,
    /// The height and the width of an output image.
    pub size: [usize; 2],
    pub columns: usize,
    pub epilogue: IntegerEpilogue,
}

impl IntegerWinograd {
    /// The window whose patches are the cells along an axis, if the method suits that.
    pub fn cells_along(axis: &WindowAxis) -> Option<WindowAxis> {
        let cells =
            WindowAxis { output: axis.output.div_ceil(OUTPUTS), kernel: POINTS, stride: OUTPUTS, ..*axis };
        ((axis.kernel, axis.stride, axis.dilation) == (TAPS, 1, 1)).then_some(cells)
    }

    /// The first pixel of a line of cells, counted through all images of this size.
    pub fn first_pixel(line: usize, [height, width]: [usize; 2]) -> usize {
        let lines = height.div_ceil(OUTPUTS);
        (line / lines * height + line % lines * OUTPUTS) * width
    }

    /// For a kernel of at most so many cells.
    pub fn scratch_bytes(channels: usize, cells: usize) -> usize {
        cells.min(BLOCK_CELLS) * GRID * (size_of::<Sums>() + channels.div_ceil(LANES) * size_of::<Words>())
    }

    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        let (mut output, count) = (self.epilogue.bind(simd, reads, out, self.columns), self.cells.len());
        let (sums, levels) = scratch.split_at_mut(count.min(BLOCK_CELLS) * GRID * size_of::<Sums>());
        let (sums, chunks) = (typed_mut::<[Sums; GRID]>(sums), self.patches.depth.div_ceil(LANES));
        let block_cells = count.div_ceil(count.div_ceil(BLOCK_CELLS)).next_multiple_of(TILE_CELLS);
        for first in self.cells.clone().step_by(block_cells) {
            let cells = first..self.cells.end.min(first + block_cells);
            let levels = &mut typed_mut(levels)[..GRID * chunks * cells.len()];
            simd.vectorize(
                #[inline(always)]
                || self.transform_levels(&output, cells.clone(), levels),
            );
            for (set, filters) in typed(reads[1]).chunks_exact(GRID * chunks).enumerate() {
                self.dot_product.run(Products {
                    cells: cells.len(),
                    levels: cast_slice(levels),
                    filters,
                    sums,
                });
                simd.vectorize(
                    #[inline(always)]
                    || self.store(&mut output, cells.clone(), set * LANES, sums),
                );
            }
        }
    }

    #[inline(always)]
    fn transform_levels(&self, output: &Output<'_>, cells: Range<usize>, out: &mut [Words]) {
        let (patches, padding, sign) =
            (&*self.patches, output.reads.lhs_zero[0], sign_of(self.epilogue.dtypes.lhs));
        let (image, zero_point) = (PaddedImage::new(output.reads.lhs, padding), i16::from(padding ^ sign));
        let (mut origins, chunks) = (patches.origins(cells.start), patches.depth.div_ceil(LANES));
        let [mut levels, mut points] = [[[0; LANES]; GRID]; 2];
        for cell in 0..cells.len() {
            let (origin, mut positions) = (origins.advance(), [PaddedImage::PADDING; GRID]);
            for (position, tap) in positions.iter_mut().zip(&patches.taps) {
                if origin.is_inside || patches.sees(&origin, tap) {
                    *position = origin.offset.wrapping_add(self.offset).wrapping_add(tap.offset);
                }
            }
            for chunk in 0..chunks {
                let image = image.skipping(chunk * LANES);
                for (point, levels) in levels.iter_mut().enumerate() {
                    let bytes = image.lanes(positions[point]);
                    *levels = each(|lane| i16::from(bytes[lane] ^ sign) - zero_point);
                }
                transforms::of_levels(&levels, &mut points);
                for (point, words) in points.iter().enumerate() {
                    out[(point * chunks + chunk) * cells.len() + cell] = *words;
                }
            }
        }
    }

    /// Transforms the `sums` of the set of filters from `column` on, and stores the outputs that are within the image.
    #[inline(always)]
    fn store(
        &self,
        output: &mut Output<'_>,
        mut cells: Range<usize>,
        column: usize,
        mut sums: &[[Sums; GRID]],
    ) {
        let ([_, width], bias) = (self.size, output.integer_bias(column));
        let (across, mut lines) = (width.div_ceil(OUTPUTS), [[[[0; LANES]; OUTPUTS]; RUN_CELLS]; OUTPUTS]);
        let first_pixel = |line: usize| {
            Self::first_pixel(line, self.size) - Self::first_pixel(self.cells.start / across, self.size)
        };
        while !cells.is_empty() {
            let (line, place) = (cells.start / across, cells.start % across);
            let count = cells.len().min(across - place).min(RUN_CELLS);
            for (cell, sums) in sums[..count].iter().enumerate() {
                transforms::of_sums(sums, |[y, x, lane], sum| {
                    lines[y][cell][x][lane] = sum.wrapping_add(bias[lane])
                });
            }
            let (left, columns) = (place * OUTPUTS, column..self.columns.min(column + LANES));
            for (pixels, start) in
                lines.iter_mut().zip((first_pixel(line)..first_pixel(line + 1)).step_by(width))
            {
                output.store(
                    &mut pixels.as_flattened_mut()[..(count * OUTPUTS).min(width - left)],
                    start + left,
                    columns.clone(),
                );
            }
            (sums, cells.start) = (&sums[count..], cells.start + count);
        }
    }
}
