//! Matrix products and convolutions: patches of the left-hand side times packed panels of the right.
//!
//! The microkernel keeps six rows by two vectors in registers over the whole depth, so each output is
//! stored once, with its bias, residual and clip applied.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::activation::{Activate, Finish};
use super::patches::{Origin, Patches};
use super::simd::{Simd, load, store};
use crate::device::cpu::view::Rows;
use crate::ops::Epilogue;
use crate::ops::plain::typed;

/// The rows of one register tile.
pub const TILE_ROWS: usize = 6;

/// The most rows that pass over one panel before the next panel's turn.
const BLOCK_ROWS: usize = 32 * TILE_ROWS;

/// What a block's rows may take up, so that they stay in the second-level cache beside a panel.
const BLOCK_BYTES: usize = 192 << 10;

/// One matrix product within a kernel: a group of a convolution, or a matrix of a stack.
pub struct Part {
    /// Added to the patches' offsets. It may wrap below zero.
    pub lhs: usize,
    /// Where the first panel starts.
    pub rhs: usize,
    pub patches: Range<usize>,
    /// Where the results go, in the output, the bias and the residual alike.
    pub first_row: usize,
    pub columns: Range<usize>,
}

pub struct Product {
    pub simd: Simd,
    pub patches: Arc<Patches>,
    /// What a tap in padding reads.
    pub zeros: Vec<f32>,
    pub parts: Vec<Part>,
    pub columns: usize,
    pub epilogue: Epilogue,
    pub residual_stride: usize,
}

impl Product {
    pub fn run(&self, reads: &[&[u8]], out: Rows<'_, u8>) {
        let mut out = out.of::<f32>(self.columns);
        let finish = Finish::new(self.epilogue.activation);
        let (bias, residual) = self.epilogue.split(&reads[2..]);
        let width = 2 * self.simd.lanes;
        let panel_len = self.patches.taps.len() * self.patches.depth * width;
        let most_rows =
            (BLOCK_BYTES / size_of::<f32>() / self.patches.depth).clamp(8 * TILE_ROWS, BLOCK_ROWS);
        let mut origins = [Origin::default(); BLOCK_ROWS];
        for part in &self.parts {
            let block_rows = part
                .patches
                .len()
                .div_ceil(part.patches.len().div_ceil(most_rows))
                .next_multiple_of(TILE_ROWS);
            for first in part.patches.clone().step_by(block_rows) {
                let origins = &mut origins[..block_rows.min(part.patches.end - first)];
                for (slot, mut origin) in origins.iter_mut().zip(self.patches.origins(first)) {
                    origin.offset = origin.offset.wrapping_add(part.lhs);
                    *slot = origin;
                }
                let first_row = part.first_row + first - part.patches.start;
                for (column, start) in
                    part.columns.clone().step_by(width).zip((part.rhs..).step_by(panel_len))
                {
                    let pass = Pass {
                        product: self,
                        lhs: typed(reads[0]),
                        panel: &typed(reads[1])[start..][..panel_len],
                        columns: column..part.columns.end.min(column + width),
                        bias: bias.map(typed),
                        residual: residual.map(typed),
                        finish,
                    };
                    pass.run(origins, &mut out, first_row);
                }
                if let Some(unary) = finish.afterwards {
                    for row in first_row..first_row + origins.len() {
                        self.simd.run(Activate(unary, &mut out.row(row)[part.columns.clone()]));
                    }
                }
            }
        }
    }
}

/// One panel's turn.
struct Pass<'a> {
    product: &'a Product,
    lhs: &'a [f32],
    panel: &'a [f32],
    columns: Range<usize>,
    bias: Option<&'a [f32]>,
    residual: Option<&'a [f32]>,
    finish: Finish,
}

impl Pass<'_> {
    fn run(&self, origins: &[Origin], out: &mut Rows<'_, f32>, first_row: usize) {
        // A tile of few rows cannot hide the latency of its additions, so the last two share theirs evenly.
        let tiles = origins.len().div_ceil(TILE_ROWS);
        let (whole, rest) = origins.split_at(
            tiles.saturating_sub(if origins.len().is_multiple_of(TILE_ROWS) { 0 } else { 2 }) * TILE_ROWS,
        );
        let (second_last, last) = rest.split_at(if tiles > 1 { rest.len() / 2 } else { 0 });
        let mut row = first_row;
        for origins in [whole, second_last, last] {
            match origins.len() {
                0 => (),
                1 => self.tiles::<1>(origins, out, row),
                2 => self.tiles::<2>(origins, out, row),
                3 => self.tiles::<3>(origins, out, row),
                4 => self.tiles::<4>(origins, out, row),
                5 => self.tiles::<5>(origins, out, row),
                _ => self.tiles::<TILE_ROWS>(origins, out, row),
            }
            row += origins.len();
        }
    }

    fn tiles<const ROWS: usize>(&self, origins: &[Origin], out: &mut Rows<'_, f32>, first_row: usize) {
        let (simd, origins) = (self.product.simd, origins.as_chunks::<ROWS>().0);
        if self.columns.len() > simd.lanes {
            simd.run(Tiles::<ROWS, 2> { pass: self, origins, out, first_row });
        } else {
            simd.run(Tiles::<ROWS, 1> { pass: self, origins, out, first_row });
        }
    }
}

/// Register tiles of `ROWS` rows by `VECTORS` vectors, one below the other.
struct Tiles<'a, 'o, const ROWS: usize, const VECTORS: usize> {
    pass: &'a Pass<'a>,
    origins: &'a [[Origin; ROWS]],
    out: &'a mut Rows<'o, f32>,
    first_row: usize,
}

impl<const ROWS: usize, const VECTORS: usize> SimdOp for Tiles<'_, '_, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, pass) = (isa.f32(), self.pass);
        let mut bias = [ops.zero(); VECTORS];
        if let Some(values) = pass.bias {
            for (vector, bias) in bias.iter_mut().enumerate() {
                *bias = load(isa, &values[pass.columns.clone()][vector * ops.len()..]);
            }
        }
        for (origins, first_row) in self.origins.iter().zip((self.first_row..).step_by(ROWS)) {
            let mut sums = [bias; ROWS];
            accumulate(isa, pass, origins, &mut sums);
            for (sums, row) in sums.into_iter().zip(first_row..) {
                let out = &mut self.out.row(row)[pass.columns.clone()];
                for (vector, mut sum) in sums.into_iter().enumerate() {
                    if let Some(residual) = pass.residual {
                        let at = row * pass.product.residual_stride + pass.columns.start + vector * ops.len();
                        sum = ops.add(sum, load(isa, &residual[at..]));
                    }
                    store(isa, pass.finish.clip(isa, sum), &mut out[vector * ops.len()..]);
                }
            }
        }
    }
}

#[inline(always)]
fn accumulate<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    origins: &[Origin; ROWS],
    sums: &mut [[I::F32; VECTORS]; ROWS],
) {
    let (ops, patches, zeros) = (isa.f32(), &*pass.product.patches, &pass.product.zeros[..]);
    let is_inside = origins.iter().all(|origin| origin.is_inside);
    let taps_at_once = if is_inside { patches.adjacent_taps } else { 1 };
    let (depth, width) = (taps_at_once * patches.depth, 2 * ops.len());
    let (mut panel, mut tap) = (pass.panel, 0);
    while let Some(at) = patches.taps.get(tap) {
        let mut rows = [zeros; ROWS];
        for (row, origin) in rows.iter_mut().zip(origins) {
            let source = if is_inside || patches.sees(origin, at) {
                &pass.lhs[origin.offset.wrapping_add(at.offset)..]
            } else {
                zeros
            };
            *row = &source[..depth];
        }
        let weights;
        ((weights, panel), tap) = (panel.split_at(depth * width), tap + taps_at_once);
        for (k, weights) in (0..depth).zip(weights.chunks_exact(width)) {
            let weights: [I::F32; VECTORS] = ops.load_many(weights);
            for (sums, row) in sums.iter_mut().zip(rows) {
                let value = ops.splat(row[k]);
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    *sum = ops.mul_add(value, weight, *sum);
                }
            }
        }
    }
}
