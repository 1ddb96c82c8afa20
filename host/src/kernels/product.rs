//! Matrix products and convolutions: patches of the left-hand side times packed panels of the right.
//!
//! The microkernel keeps six rows by two vectors in registers over the whole depth, so each output is
//! stored once, with its bias, residual and clip applied.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::activation::{Activate, Finish};
use super::dense::UNROLL;
use super::patches::{Origin, Patches};
use super::simd::{LINE, Simd, load, store};
use crate::ir::Epilogue;
use crate::ir::reference::typed;
use crate::kernels::Rows;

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
            let mut source = self.patches.origins(part.patches.start);
            for first in part.patches.clone().step_by(block_rows) {
                let origins = &mut origins[..block_rows.min(part.patches.end - first)];
                for origin in origins.iter_mut() {
                    *origin = source.advance();
                    origin.offset = origin.offset.wrapping_add(part.lhs);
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
        // The last tiles fetch the next panel, a cache line for every few steps, while this one computes.
        let tiles_to_fetch = UNROLL * 2 * ops.len() / LINE;
        let mut ahead = Ahead { next: pass.panel.as_ptr_range().end, step: 0 };
        for (tile, origins) in self.origins.iter().enumerate() {
            if self.origins.len() - tile <= tiles_to_fetch {
                ahead.step = LINE;
            }
            let mut sums = [bias; ROWS];
            accumulate(isa, pass, origins, &mut sums, &mut ahead);
            let first_row = self.first_row + tile * ROWS;
            // With the usual width a constant, the stores need neither masks nor checks.
            match pass.columns.len() {
                width if width == VECTORS * ops.len() => {
                    finish(isa, pass, sums, self.out, first_row, VECTORS * ops.len())
                }
                width => finish(isa, pass, sums, self.out, first_row, width),
            }
        }
    }
}

/// Where prefetching has got to. Any address will do, since a prefetch cannot fault.
struct Ahead {
    next: *const f32,
    step: usize,
}

#[inline(always)]
fn accumulate<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    origins: &[Origin; ROWS],
    sums: &mut [[I::F32; VECTORS]; ROWS],
    ahead: &mut Ahead,
) {
    let (ops, patches, zeros) = (isa.f32(), &*pass.product.patches, &pass.product.zeros[..]);
    let is_inside = origins.iter().all(|origin| origin.is_inside);
    if is_inside && !patches.elements().is_empty() {
        return accumulate_shallow(isa, pass, origins, sums);
    }
    let taps_at_once = if is_inside { patches.adjacent_taps } else { 1 };
    let (depth, width) = (taps_at_once * patches.depth, 2 * ops.len());
    let (mut panel, mut tap) = (pass.panel, 0);
    while let Some(at) = patches.taps.get(tap) {
        let mut rows = [zeros.as_ptr(); ROWS];
        for (row, origin) in rows.iter_mut().zip(origins) {
            let is_seen = is_inside || patches.sees(origin, at);
            let source = if is_seen { &pass.lhs[origin.offset.wrapping_add(at.offset)..] } else { zeros };
            *row = source[..depth].as_ptr();
        }
        let weights;
        (weights, panel) = panel.split_at(depth * width);
        tap += taps_at_once;

        let mut k = 0;
        while k + UNROLL <= depth {
            ops.prefetch(ahead.next);
            ahead.next = ahead.next.wrapping_add(ahead.step);
            for k in k..k + UNROLL {
                // SAFETY: `k` is below `depth`, and the rows and the weights were cut to that depth.
                unsafe { multiply_add(isa, rows, k, weights.as_ptr(), k, sums) };
            }
            k += UNROLL;
        }
        for k in k..depth {
            // SAFETY: as above.
            unsafe { multiply_add(isa, rows, k, weights.as_ptr(), k, sums) };
        }
    }
}

/// With only a few elements at each tap, a list of them all spares a loop for each.
#[inline(always)]
fn accumulate_shallow<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    origins: &[Origin; ROWS],
    sums: &mut [[I::F32; VECTORS]; ROWS],
) {
    let patches = &*pass.product.patches;
    let weights = &pass.panel[..patches.elements().len() * 2 * isa.f32().len()];
    let mut rows = [pass.lhs.as_ptr(); ROWS];
    for (row, origin) in rows.iter_mut().zip(origins) {
        *row = pass.lhs[origin.offset..][..patches.span()].as_ptr();
    }
    for (k, &at) in patches.elements().iter().enumerate() {
        // SAFETY: each element lies within the span, to which the rows were cut, and has a pair of weights.
        unsafe { multiply_add(isa, rows, at, weights.as_ptr(), k, sums) };
    }
}

/// # Safety
///
/// Each row has more than `at` elements, and `weights` more than `k` pairs of vectors.
#[inline(always)]
unsafe fn multiply_add<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    rows: [*const f32; ROWS],
    at: usize,
    weights: *const f32,
    k: usize,
    sums: &mut [[I::F32; VECTORS]; ROWS],
) {
    const { assert!(VECTORS <= 2) };
    let ops = isa.f32();
    let mut vectors = [ops.zero(); VECTORS];
    for (half, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: this is one of pair `k`.
        *vector = unsafe { ops.load_ptr(weights.add((2 * k + half) * ops.len())) };
    }
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: the row has an element `at`.
        let value = ops.splat(unsafe { *row.add(at) });
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            *sum = ops.mul_add(value, vector, *sum);
        }
    }
}

/// Adds the residual, clips, and stores the first `width` columns.
#[inline(always)]
fn finish<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    mut sums: [[I::F32; VECTORS]; ROWS],
    out: &mut Rows<'_, f32>,
    first_row: usize,
    width: usize,
) {
    let (ops, column, finish) = (isa.f32(), pass.columns.start, pass.finish);
    if let Some(residual) = pass.residual {
        for (row, sums) in sums.iter_mut().enumerate() {
            let residual = &residual[(first_row + row) * pass.product.residual_stride + column..][..width];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = ops.add(*sum, load(isa, &residual[vector * ops.len()..]));
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        let out = &mut out.row(first_row + row)[column..][..width];
        for (vector, &sum) in sums.iter().enumerate() {
            store(isa, finish.clip(isa, sum), &mut out[vector * ops.len()..]);
        }
    }
}
