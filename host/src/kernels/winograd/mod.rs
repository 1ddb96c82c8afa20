//! Convolutions by Winograd's method, which takes up to four times fewer multiplications.
//!
//! The output is cut into *cells* of a few pixels, which the literature calls tiles. The [`input`] transform takes what
//! a cell sees to a grid of points. At each point, all cells and filters make one GEMM, and the [`output`] transform
//! takes the products to outputs. Cells go in blocks and filters in panels, so that what lies between the three stages
//! stays in the cache. Outputs that an extreme value elsewhere in their cell would spoil are found by the [`guard`], and
//! computed again [`direct`]ly.

mod algorithm;
mod direct;
mod filters;
mod guard;
mod input;
mod multiply;
mod output;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

pub use algorithm::Algorithm;
use direct::Direct;
pub use filters::FilterTransform;
pub use guard::Guard;
use input::InputTransform;
use multiply::Multiply;
use output::OutputTransform;

use super::patches::Origin;
use super::simd::LINE;
use super::{FusedEpilogue, Patches, Rows, Simd, TILE_ROWS};
use crate::ir::reference::typed;

/// The most points in a grid. A finer one would lose too much to rounding.
pub const GRID_LIMIT: usize = 36;

/// What a block's transformed inputs may take up, unless that leaves too few cells to pay for fetching the filters.
const BLOCK_BYTES: usize = 192 << 10;
const BLOCK_CELLS: Range<usize> = 4 * TILE_ROWS..8 * TILE_ROWS;

/// Reads the image, the transformed filters, the weights as they were, and the epilogue's operands.
#[derive(Debug)]
pub struct Winograd {
    /// Of a vector.
    pub lanes: usize,
    /// Down and across.
    pub algorithms: [Algorithm; 2],
    /// A patch for each cell, with a tap for each point.
    pub patches: Arc<Patches>,
    pub guard: Arc<Guard>,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
    pub cells: Range<usize>,
    /// The height and width of an output image.
    pub size: [usize; 2],
    /// The pixel that is the first row of the output and the residual.
    pub first_pixel: usize,
    pub columns: usize,
    pub epilogue: FusedEpilogue,
}

/// A cell's first row in the output, and the height and width that it has within the image.
#[derive(Clone, Copy, Default)]
struct Cell {
    row: usize,
    size: [usize; 2],
}

impl Winograd {
    fn points(&self) -> usize {
        self.patches.taps.len()
    }

    /// The channels, in whole vectors.
    fn padded_depth(&self) -> usize {
        self.patches.depth.next_multiple_of(self.lanes)
    }

    fn block_cells(&self) -> usize {
        let fitting = BLOCK_BYTES / size_of::<f32>() / self.points() / self.padded_depth();
        let most = fitting.clamp(BLOCK_CELLS.start, BLOCK_CELLS.end) / TILE_ROWS * TILE_ROWS;
        // A short last block would fetch all the filters for little.
        let blocks = ((self.cells.len() + most / 2) / most).max(self.cells.len().div_ceil(BLOCK_CELLS.end));
        self.cells.len().div_ceil(blocks).next_multiple_of(TILE_ROWS).min(self.cells.len())
    }

    /// From one point's inputs to the next's, and likewise its products. The spare line keeps the points from evicting
    /// each other from the cache.
    fn point_strides(&self) -> [usize; 2] {
        [self.padded_depth(), 2 * self.lanes]
            .map(|width| (self.block_cells() * width).next_multiple_of(2 * LINE) + LINE)
    }

    /// The values that one output reads, and so the weights of one filter.
    pub fn window_len(&self) -> usize {
        self.algorithms[0].taps() * self.algorithms[1].taps() * self.patches.depth
    }

    pub fn scratch_len(&self) -> usize {
        let transformed = self.points() * self.point_strides().iter().sum::<usize>();
        transformed.max(self.window_len() * 2 * self.lanes)
    }

    /// Sets a pixel for each point of the cell at `origin`, cut to its channels.
    #[inline(always)]
    fn find_pixels<'a>(&'a self, image: &'a [f32], origin: &Origin, pixels: &mut [&'a [f32]; GRID_LIMIT]) {
        let (patches, start) = (&*self.patches, origin.offset.wrapping_add(self.offset));
        for (pixel, tap) in pixels.iter_mut().zip(&patches.taps) {
            let is_seen = origin.is_inside || patches.sees(origin, tap);
            let values = if is_seen { &image[start.wrapping_add(tap.offset)..] } else { patches.zeros() };
            *pixel = &values[..patches.depth];
        }
    }

    fn cell(&self, number: usize) -> Cell {
        let ([height, width], [down, across]) = (self.size, self.algorithms.map(Algorithm::outputs));
        let (line, x) = (number / width.div_ceil(across), number % width.div_ceil(across) * across);
        let (image, y) = (line / height.div_ceil(down), line % height.div_ceil(down) * down);
        Cell {
            row: (image * height + y) * width + x - self.first_pixel,
            size: [down.min(height - y), across.min(width - x)],
        }
    }

    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [f32], out: Rows<'_, u8>) {
        let (kernel, out) = (self, &mut out.of::<f32>(self.columns));
        let [image, filters, weights] = [0, 1, 2].map(|read| typed(reads[read]));
        let epilogue = self.epilogue.bind(&reads[3..]);
        let (width, strides @ [input_stride, product_stride]) = (2 * self.lanes, self.point_strides());
        let (panel_len, block_cells) = (self.points() * self.patches.depth * width, self.block_cells());
        let (mut cells, mut tainted) = ([Cell::default(); BLOCK_CELLS.end], [0; BLOCK_CELLS.end]);
        for first_cell in self.cells.clone().step_by(block_cells) {
            let rows = block_cells.min(self.cells.end - first_cell);
            let (cells, tainted) = (&mut cells[..rows], &mut tainted[..rows]);
            cells.iter_mut().zip(first_cell..).for_each(|(cell, number)| *cell = self.cell(number));
            let (inputs, products) = scratch.split_at_mut(self.points() * input_stride);
            simd.run(InputTransform { kernel, image, first_cell, cells, inputs, input_stride, tainted });
            for (panel, column) in filters.chunks_exact(panel_len).zip((0..).step_by(width)) {
                let columns = column..self.columns.min(column + width);
                if columns.len() > self.lanes {
                    simd.run(Multiply::<2> { kernel, rows, inputs, panel, products, strides });
                } else {
                    simd.run(Multiply::<1> { kernel, rows, inputs, panel, products, strides });
                }
                let out = out.reborrow();
                simd.run(OutputTransform { kernel, cells, products, product_stride, columns, epilogue, out });
            }
            if tainted.iter().any(|&outputs| outputs != 0) {
                let panel = &mut *scratch;
                simd.run(Direct { kernel, image, weights, first_cell, cells, tainted, panel, epilogue, out });
            }
            if epilogue.afterwards.is_some() {
                for &Cell { row, size: [height, width] } in &*cells {
                    for row in (0..height).flat_map(|y| (0..width).map(move |x| row + y * self.size[1] + x)) {
                        epilogue.activate(simd, out.row(row));
                    }
                }
            }
        }
    }
}
