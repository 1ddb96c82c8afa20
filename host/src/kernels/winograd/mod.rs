//! Convolutions by Winograd's method, which takes up to four times fewer multiplications.
//!
//! The output is cut into *cells* of a few pixels. The inputs that a cell sees are spread to a grid of points. At each
//! point, all cells and filters make one matrix product, and the products are gathered into outputs. Cells go in
//! blocks and filters in panels, so that what lies between the three stages stays in the cache. Outputs that an
//! extreme value elsewhere in their cell would spoil are found by the [`guard`], and computed again [`direct`]ly.

mod direct;
mod filters;
mod form;
mod guard;
mod spread;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

use direct::Direct;
pub use filters::FilterTransform;
pub use form::Form;
use form::POINT_LIMIT;
pub use guard::Guard;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use spread::Spread;

use super::activation::{Activate, Finish};
use super::dense::{Panel, UNROLL, multiply};
use super::patches::{Origin, Patches};
use super::product::TILE_ROWS;
use super::simd::{LINE, Simd, load, store};
use crate::ir::Epilogue;
use crate::ir::reference::typed;
use crate::kernels::Rows;

/// The most points in a grid. A finer one would lose too much to rounding.
pub const GRID_LIMIT: usize = 36;

/// What a block's spread inputs may take up, unless that leaves too few cells to pay for fetching the filters.
const BLOCK_BYTES: usize = 192 << 10;
const BLOCK_CELLS: Range<usize> = 4 * TILE_ROWS..8 * TILE_ROWS;

pub struct Winograd {
    pub simd: Simd,
    /// Down and across.
    pub forms: [Form; 2],
    /// A patch for each cell, with a tap for each point.
    pub patches: Arc<Patches>,
    pub guard: Arc<Guard>,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
    /// What a tap in padding reads.
    pub zeros: Vec<f32>,
    pub cells: Range<usize>,
    /// The height and width of an output image.
    pub size: [usize; 2],
    /// The pixel that is the first row of the output and the residual.
    pub first_pixel: usize,
    pub columns: usize,
    pub epilogue: Epilogue,
    pub residual_stride: usize,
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
    fn depth(&self) -> usize {
        self.patches.depth.next_multiple_of(self.simd.lanes)
    }

    fn block_cells(&self) -> usize {
        let fitting = BLOCK_BYTES / size_of::<f32>() / self.points() / self.depth();
        let most = fitting.clamp(BLOCK_CELLS.start, BLOCK_CELLS.end) / TILE_ROWS * TILE_ROWS;
        // A short last block would fetch all the filters for little.
        let blocks = ((self.cells.len() + most / 2) / most).max(self.cells.len().div_ceil(BLOCK_CELLS.end));
        self.cells.len().div_ceil(blocks).next_multiple_of(TILE_ROWS).min(self.cells.len())
    }

    /// From one point's inputs to the next's, and likewise its products. The spare line keeps the points from evicting
    /// each other from the cache.
    fn point_strides(&self) -> [usize; 2] {
        [self.depth(), 2 * self.simd.lanes]
            .map(|width| (self.block_cells() * width).next_multiple_of(2 * LINE) + LINE)
    }

    /// The values that one output reads, and so the weights of one filter.
    pub fn window_len(&self) -> usize {
        self.forms[0].taps() * self.forms[1].taps() * self.patches.depth
    }

    pub fn scratch_len(&self) -> usize {
        let transformed = self.points() * self.point_strides().iter().sum::<usize>();
        transformed.max(self.window_len() * 2 * self.simd.lanes)
    }

    /// Sets a pixel for each point of the cell at `origin`, cut to its channels.
    #[inline(always)]
    fn find_pixels<'a>(&'a self, image: &'a [f32], origin: &Origin, pixels: &mut [&'a [f32]; GRID_LIMIT]) {
        let (patches, start) = (&*self.patches, origin.offset.wrapping_add(self.offset));
        for (pixel, tap) in pixels.iter_mut().zip(&patches.taps) {
            let is_seen = origin.is_inside || patches.sees(origin, tap);
            let values = if is_seen { &image[start.wrapping_add(tap.offset)..] } else { &self.zeros };
            *pixel = &values[..patches.depth];
        }
    }

    fn cell(&self, number: usize) -> Cell {
        let ([height, width], [down, across]) = (self.size, self.forms.map(Form::outputs));
        let (line, x) = (number / width.div_ceil(across), number % width.div_ceil(across) * across);
        let (image, y) = (line / height.div_ceil(down), line % height.div_ceil(down) * down);
        Cell {
            row: (image * height + y) * width + x - self.first_pixel,
            size: [down.min(height - y), across.min(width - x)],
        }
    }

    /// The reads are the image, the spread filters, the weights as they were, and the addends.
    pub fn run(&self, reads: &[&[u8]], scratch: &mut [f32], out: Rows<'_, u8>) {
        let (mut out, finish) = (out.of::<f32>(self.columns), Finish::new(self.epilogue.activation));
        let (bias, residual) = self.epilogue.split(&reads[3..]);
        let addends = [bias, residual].map(|addend| addend.map(typed));
        let (width, [input_stride, product_stride]) = (2 * self.simd.lanes, self.point_strides());
        let (panel_len, block_cells) = (self.points() * self.patches.depth * width, self.block_cells());
        let (mut cells, mut tainted) = ([Cell::default(); BLOCK_CELLS.end], [0; BLOCK_CELLS.end]);
        for first in self.cells.clone().step_by(block_cells) {
            let cells = &mut cells[..block_cells.min(self.cells.end - first)];
            cells.iter_mut().zip(first..).for_each(|(cell, number)| *cell = self.cell(number));
            let (kernel, rows, image) = (self, cells.len(), typed(reads[0]));
            let (inputs, products) = scratch.split_at_mut(self.points() * input_stride);
            let tainted = &mut tainted[..rows];
            self.simd.run(Spread { kernel, image, first_cell: first, cells, inputs, input_stride, tainted });
            for (panel, column) in typed(reads[1]).chunks_exact(panel_len).zip((0..).step_by(width)) {
                let columns = column..self.columns.min(column + width);
                let strides = [input_stride, product_stride];
                if columns.len() > self.simd.lanes {
                    self.simd.run(Multiply::<2> { kernel, rows, inputs, panel, products, strides });
                } else {
                    self.simd.run(Multiply::<1> { kernel, rows, inputs, panel, products, strides });
                }
                let out = &mut out;
                self.simd.run(Gather {
                    kernel,
                    cells,
                    products,
                    product_stride,
                    columns,
                    addends,
                    finish,
                    out,
                });
            }
            if tainted.iter().any(|&outputs| outputs != 0) {
                let (weights, panel, out) = (typed(reads[2]), &mut *scratch, &mut out);
                self.simd.run(Direct {
                    kernel,
                    image,
                    weights,
                    first_cell: first,
                    cells,
                    tainted,
                    panel,
                    addends,
                    finish,
                    out,
                });
            }
            if let Some(unary) = finish.afterwards {
                for &Cell { row, size: [height, width] } in &*cells {
                    for row in (0..height).flat_map(|y| (0..width).map(move |x| row + y * self.size[1] + x)) {
                        self.simd.run(Activate(unary, out.row(row)));
                    }
                }
            }
        }
    }
}

/// At each point, the inputs of a block times `VECTORS` vectors of a panel.
struct Multiply<'a, const VECTORS: usize> {
    kernel: &'a Winograd,
    rows: usize,
    inputs: &'a [f32],
    panel: &'a [f32],
    products: &'a mut [f32],
    strides: [usize; 2],
}

impl<const VECTORS: usize> SimdOp for Multiply<'_, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, rows, inputs, panel, products, strides: [input_stride, product_stride] } = self;
        let (width, depth, stride) = (2 * isa.f32().len(), kernel.patches.depth, kernel.depth());
        // A tile of few rows cannot hide the latency of its additions, so the tiles share the rows evenly.
        let tiles = rows.div_ceil(TILE_ROWS);
        let (height, taller) = (rows / tiles, rows % tiles);
        for (point, values) in panel.chunks_exact(depth * width).enumerate() {
            let (mut lhs, mut out) =
                (&inputs[point * input_stride..], &mut products[point * product_stride..]);
            let panel = Panel { values, stride: width, depth };
            let mut ahead =
                Ahead { next: values.as_ptr_range().end, step: (2 * LINE).div_ceil(tiles.max(2)) };
            for tile in 0..tiles {
                let rows = height + usize::from(tile < taller);
                match rows {
                    1 => multiply_tile::<I, 1, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                    2 => multiply_tile::<I, 2, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                    3 => multiply_tile::<I, 3, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                    4 => multiply_tile::<I, 4, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                    5 => multiply_tile::<I, 5, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                    _ => multiply_tile::<I, TILE_ROWS, VECTORS>(isa, lhs, stride, &panel, out, &mut ahead),
                }
                (lhs, out) = (&lhs[rows * stride..], &mut out[rows * width..]);
            }
        }
    }
}

/// The tiles of one point fetch the next point's filters between them. Any address will do, as a prefetch cannot fault.
struct Ahead {
    next: *const f32,
    step: usize,
}

#[inline(always)]
fn multiply_tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    lhs: &[f32],
    stride: usize,
    panel: &Panel<'_>,
    out: &mut [f32],
    ahead: &mut Ahead,
) {
    let ops = isa.f32();
    let sums = multiply::<I, ROWS, VECTORS>(
        isa,
        lhs,
        [stride, 1],
        panel,
        #[inline(always)]
        || {
            for _ in 0..UNROLL * ops.len() / LINE {
                ops.prefetch(ahead.next);
                ahead.next = ahead.next.wrapping_add(ahead.step);
            }
        },
    );
    let out = &mut out[..ROWS * 2 * ops.len()];
    for (row, sums) in sums.iter().enumerate() {
        for (vector, &sum) in sums.iter().enumerate() {
            ops.store(sum, &mut out[(2 * row + vector) * ops.len()..]);
        }
    }
}

struct Gather<'a, 'o> {
    kernel: &'a Winograd,
    cells: &'a [Cell],
    products: &'a [f32],
    product_stride: usize,
    columns: Range<usize>,
    /// The bias and the residual.
    addends: [Option<&'a [f32]>; 2],
    finish: Finish,
    out: &'a mut Rows<'o, f32>,
}

impl SimdOp for Gather<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { kernel, cells, products, product_stride, columns, addends: [bias, residual], finish, out } =
            self;
        let (ops, [down, across]) = (isa.f32(), kernel.forms);
        let (mut grid, line_len) = ([[ops.zero(); POINT_LIMIT]; POINT_LIMIT], across.points());
        for (number, &Cell { row, size: [height, width] }) in cells.iter().enumerate() {
            for column in columns.clone().step_by(ops.len()) {
                let products = &products[number * 2 * ops.len() + column - columns.start..];
                let bias = if let Some(bias) = bias { load(isa, &bias[column..]) } else { ops.zero() };
                down.gather(
                    isa,
                    line_len,
                    #[inline(always)]
                    |x, y| ops.load(&products[(y * line_len + x) * product_stride..]),
                    #[inline(always)]
                    |x, y, value| grid[y][x] = value,
                );
                across.gather(
                    isa,
                    height,
                    #[inline(always)]
                    |y, x| grid[y][x],
                    #[inline(always)]
                    |y, x, value| {
                        if x < width {
                            let (row, mut sum) = (row + y * kernel.size[1] + x, ops.add(value, bias));
                            if let Some(residual) = residual {
                                sum = ops
                                    .add(sum, load(isa, &residual[row * kernel.residual_stride + column..]));
                            }
                            store(isa, finish.clip(isa, sum), &mut out.row(row)[column..]);
                        }
                    },
                );
            }
        }
    }
}
