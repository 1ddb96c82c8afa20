//! The GEMM of two matrices that both change from run to run, as in training.
//!
//! The left one is read in place with any strides, so it can be a transpose. The right one is read in place
//! too where that is as fast, and otherwise packed on the stack, a few rows of one panel at a time. It thus
//! takes no kernel or buffer of its own, and the depth can be as large as a batch of images.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::epilogue::{BoundEpilogue, FusedEpilogue};
use super::microkernel::{Panel, TILE_ROWS, multiply};
use super::pack::pack_panel;
use super::simd::{LANE_LIMIT, Simd, load, store};
use super::{Im2ColTable, Rows};
use crate::ir::reference::typed;

/// The most rows of a panel that are packed at once.
const BLOCK_DEPTH: usize = 128;

/// The most rows that pass over one panel before the next panel's turn.
const BLOCK_ROWS: usize = 64 * TILE_ROWS;

/// More rows than this pay for a panel's packing.
const IN_PLACE_ROWS: usize = 64;

/// Rows that are a multiple of this many elements apart evict each other from the first-level cache.
const CLASHING_STRIDE: usize = 256;

#[repr(align(64))]
struct Scratch([MaybeUninit<f32>; BLOCK_DEPTH * 2 * LANE_LIMIT]);

/// Where the right-hand side's elements are.
#[derive(Debug)]
pub enum StridedRhs {
    /// With the strides of the depth and the columns.
    Matrix([usize; 2]),
    /// The im2col matrix of some images, from some column on.
    Im2Col { table: Arc<Im2ColTable>, first_column: usize },
}

/// Reads the two sides, and the epilogue's operands.
#[derive(Debug)]
pub struct StridedGemm {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Of the rows and the depth.
    pub lhs_strides: [usize; 2],
    pub rhs: StridedRhs,
    pub epilogue: FusedEpilogue,
}

impl StridedGemm {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (lhs, rhs, epilogue) = (typed(reads[0]), typed(reads[1]), self.epilogue.bind(&reads[2..]));
        let mut call = Call { gemm: self, lhs, rhs, epilogue, out: out.of(self.columns) };
        simd.run(&mut call);
        if call.epilogue.afterwards.is_some() {
            (0..self.rows).for_each(|row| call.epilogue.activate(simd, call.out.row(row)));
        }
    }
}

/// The kernel with its operands.
struct Call<'a> {
    gemm: &'a StridedGemm,
    lhs: &'a [f32],
    rhs: &'a [f32],
    epilogue: BoundEpilogue<'a>,
    out: Rows<'a, f32>,
}

/// A panel, and where in the right-hand side it is from.
struct Block<'a> {
    panel: Panel<'a>,
    depths: Range<usize>,
    columns: Range<usize>,
}

#[inline(always)]
fn blocks(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

impl SimdOp for &mut Call<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (&StridedGemm { rows, depth, columns, ref rhs, .. }, lanes) = (self.gemm, isa.f32().len());
        let width = 2 * lanes;
        let is_in_place = rows <= IN_PLACE_ROWS
            && matches!(*rhs, StridedRhs::Matrix([stride, 1]) if stride % CLASHING_STRIDE != 0);
        let scratch_rows = if is_in_place && columns % width == 0 { 0 } else { depth.min(BLOCK_DEPTH) };
        let mut scratch = Scratch([MaybeUninit::uninit(); _]);
        let scratch = &mut scratch.0[..scratch_rows * width];
        scratch.fill(MaybeUninit::new(0.0));
        // SAFETY: every element has just been written.
        let scratch = unsafe { scratch.assume_init_mut() };
        for depths in blocks(depth, BLOCK_DEPTH) {
            for rows in blocks(rows, BLOCK_ROWS) {
                for columns in blocks(columns, width) {
                    let (values, stride) = match *rhs {
                        StridedRhs::Matrix([stride, _]) if is_in_place && columns.len() == width => {
                            (&self.rhs[depths.start * stride + columns.start..], stride)
                        }
                        _ => (
                            self.pack(isa, depths.start, &columns, &mut scratch[..depths.len() * width]),
                            width,
                        ),
                    };
                    let block = Block {
                        panel: Panel { values, stride, depth: depths.len() },
                        depths: depths.clone(),
                        columns,
                    };
                    if block.columns.len() > lanes {
                        self.pass::<I, 2>(isa, &block, rows.clone());
                    } else {
                        self.pass::<I, 1>(isa, &block, rows.clone());
                    }
                }
            }
        }
    }
}

impl Call<'_> {
    #[inline(always)]
    fn pack<'p, I: Isa>(
        &self,
        isa: I,
        first_row: usize,
        columns: &Range<usize>,
        panel: &'p mut [f32],
    ) -> &'p [f32] {
        match self.gemm.rhs {
            StridedRhs::Matrix([down, across]) => {
                let start = first_row * down + columns.start * across;
                pack_panel(
                    isa,
                    self.rhs,
                    start,
                    [down as isize, across as isize],
                    columns.len(),
                    2 * isa.f32().len(),
                    panel,
                );
            }
            StridedRhs::Im2Col { ref table, first_column } => {
                let columns = first_column + columns.start..first_column + columns.end;
                table.pack_panel(isa, self.rhs, first_row, columns, panel);
            }
        }
        panel
    }

    #[inline(always)]
    fn pass<I: Isa, const VECTORS: usize>(&mut self, isa: I, block: &Block<'_>, mut rows: Range<usize>) {
        // A tile of few rows cannot hide the latency of its additions, so eight rows go as four and four.
        while !rows.is_empty() {
            rows.start += match rows.len() {
                1 => self.tile::<I, 1, VECTORS>(isa, block, rows.start),
                2 | 3 => self.tile::<I, 2, VECTORS>(isa, block, rows.start),
                4 | 5 | 8 | 9 => self.tile::<I, 4, VECTORS>(isa, block, rows.start),
                _ => self.tile::<I, TILE_ROWS, VECTORS>(isa, block, rows.start),
            };
        }
    }

    /// Adds the panel's share to `ROWS` rows, and returns that number.
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        isa: I,
        block: &Block<'_>,
        first_row: usize,
    ) -> usize {
        let (ops, strides) = (isa.f32(), self.gemm.lhs_strides);
        let lhs = &self.lhs[first_row * strides[0] + block.depths.start * strides[1]..];
        // With a stride of 1 as a constant, most addresses are offsets that cost no instruction.
        let sums = match strides {
            [row_stride, 1] => multiply::<I, ROWS, VECTORS>(isa, lhs, [row_stride, 1], &block.panel, || ()),
            [1, depth_stride] if ROWS > 2 => multiply(isa, lhs, [1, depth_stride], &block.panel, || ()),
            _ => multiply(isa, lhs, strides, &block.panel, || ()),
        };
        // With the usual width a constant, the loads and stores need neither masks nor checks.
        match block.columns.len() {
            width if width == VECTORS * ops.len() => {
                self.store(isa, block, sums, first_row, VECTORS * ops.len())
            }
            width => self.store(isa, block, sums, first_row, width),
        }
        ROWS
    }

    /// Stores `width` columns, on top of earlier depths' sums, and with the epilogue after the last depth.
    #[inline(always)]
    fn store<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        isa: I,
        block: &Block<'_>,
        mut sums: [[I::F32; VECTORS]; ROWS],
        first_row: usize,
        width: usize,
    ) {
        let column = block.columns.start;
        // One check for the tile spares one for each row.
        assert!(first_row < self.out.count() && ROWS <= self.out.count() - first_row);
        if block.depths.start > 0 {
            for (row, sums) in sums.iter_mut().enumerate() {
                add(isa, sums, &self.out.row(first_row + row)[column..][..width]);
            }
        }
        if block.depths.end == self.gemm.depth {
            if let Some(bias) = self.epilogue.bias {
                for sums in &mut sums {
                    add(isa, sums, &bias[column..][..width]);
                }
            }
            if let Some(residual) = self.epilogue.residual {
                for (row, sums) in sums.iter_mut().enumerate() {
                    add(
                        isa,
                        sums,
                        &residual[(first_row + row) * self.epilogue.residual_stride + column..][..width],
                    );
                }
            }
            if self.gemm.epilogue.epilogue.activation.is_some() {
                for sum in sums.as_flattened_mut() {
                    *sum = self.epilogue.clip(isa, *sum);
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            let out = &mut self.out.row(first_row + row)[column..][..width];
            for (vector, &sum) in sums.iter().enumerate() {
                store(isa, sum, &mut out[vector * isa.f32().len()..]);
            }
        }
    }
}

#[inline(always)]
fn add<I: Isa, const VECTORS: usize>(isa: I, sums: &mut [I::F32; VECTORS], values: &[f32]) {
    let ops = isa.f32();
    for (vector, sum) in sums.iter_mut().enumerate() {
        *sum = ops.add(*sum, load(isa, &values[vector * ops.len()..]));
    }
}
