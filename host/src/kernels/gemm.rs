//! The GEMM behind matrix products and convolutions: patches of the left-hand side times packed panels of the right.
//! The patches are read in place, so a convolution is an implicit im2col.
//!
//! The microkernel keeps six rows by two vectors in registers over the whole depth, so each output is
//! stored once, with its bias, residual and clip applied. A half-precision panel is widened into scratch just before its
//! pass, so it comes from memory at half the size, and from the cache after that.

use std::ops::Range;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use smallvec::SmallVec;

use super::Rows;
use super::epilogue::{BoundEpilogue, FusedEpilogue};
use super::microkernel::{TILE_ROWS, UNROLL};
use super::patches::{Origin, Patches};
use super::simd::{LINE, Simd, load, store};
use crate::tensor::{DType, cast, typed};

/// The most rows that pass over one panel before the next panel's turn.
const PASS_ROWS: usize = 32 * TILE_ROWS;

/// What the rows of a pass may take up, so that they stay in the second-level cache beside a panel.
const PASS_BYTES: usize = 192 << 10;

/// Reads the left-hand side, the panels, and the epilogue's operands.
#[derive(Debug)]
pub struct Gemm {
    pub patches: Arc<Patches>,
    pub blocks: SmallVec<[GemmBlock; 1]>,
    pub columns: usize,
    /// Unless that is float32, the kernel is lent scratch for one panel of floats.
    pub panel_dtype: DType,
    pub epilogue: FusedEpilogue,
}

/// A block of the output that is one matrix product: that of a group of a convolution, or of a matrix of a batch.
#[derive(Debug)]
pub struct GemmBlock {
    /// Added to the patches' offsets. It may wrap below zero.
    pub lhs_offset: usize,
    /// Where the first panel starts.
    pub rhs_offset: usize,
    pub patches: Range<usize>,
    /// Where the results go, in the output, the bias and the residual alike.
    pub first_row: usize,
    pub columns: Range<usize>,
}

impl Gemm {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        let (patches, mut out) = (&*self.patches, out.of::<f32>(self.columns));
        let (lhs, rhs, epilogue) = (typed(reads[0]), reads[1], self.epilogue.bind(&reads[2..]));
        let (width, bytes) = (2 * simd.lanes(), self.panel_dtype.bytes());
        let panel_len = patches.taps.len() * patches.depth * width;
        let most_rows = (PASS_BYTES / size_of::<f32>() / patches.depth).clamp(8 * TILE_ROWS, PASS_ROWS);
        let mut origins = [Origin::default(); PASS_ROWS];
        for block in &self.blocks {
            let rows = block.patches.len();
            let pass_rows = rows.div_ceil(rows.div_ceil(most_rows)).next_multiple_of(TILE_ROWS);
            let mut source = patches.origins(block.patches.start);
            for first in (0..rows).step_by(pass_rows) {
                let origins = &mut origins[..pass_rows.min(rows - first)];
                for origin in origins.iter_mut() {
                    *origin = source.advance();
                    origin.offset = origin.offset.wrapping_add(block.lhs_offset);
                }
                let first_row = block.first_row + first;
                for (number, column) in block.columns.clone().step_by(width).enumerate() {
                    let stored = &rhs[(block.rhs_offset + number * panel_len) * bytes..][..panel_len * bytes];
                    let (panel, next_panel) =
                        (self.floats(stored, scratch), stored.as_ptr_range().end.cast());
                    let columns = column..block.columns.end.min(column + width);
                    Pass { simd, patches, lhs, panel, next_panel, columns, epilogue }
                        .run(origins, &mut out, first_row);
                }
                if epilogue.afterwards.is_some() {
                    for row in first_row..first_row + origins.len() {
                        epilogue.activate(simd, &mut out.row(row)[block.columns.clone()]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn floats<'a>(&self, panel: &'a [u8], scratch: &'a mut [u8]) -> &'a [f32] {
        if self.panel_dtype == DType::F32 {
            return typed(panel);
        }
        cast(self.panel_dtype, panel, 0, DType::F32, scratch);
        typed(scratch)
    }
}

/// Some rows of the left-hand side times one panel.
struct Pass<'a> {
    simd: Simd,
    patches: &'a Patches,
    lhs: &'a [f32],
    panel: &'a [f32],
    /// Where the next panel is stored, to prefetch it.
    next_panel: *const f32,
    columns: Range<usize>,
    epilogue: BoundEpilogue<'a>,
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
        let (simd, origins) = (self.simd, origins.as_chunks::<ROWS>().0);
        if self.columns.len() > simd.lanes() {
            simd.run(RegisterTiles::<ROWS, 2> { pass: self, origins, out, first_row });
        } else {
            simd.run(RegisterTiles::<ROWS, 1> { pass: self, origins, out, first_row });
        }
    }
}

/// Register tiles of `ROWS` rows by `VECTORS` vectors, one below the other.
struct RegisterTiles<'a, 'o, const ROWS: usize, const VECTORS: usize> {
    pass: &'a Pass<'a>,
    origins: &'a [[Origin; ROWS]],
    out: &'a mut Rows<'o, f32>,
    first_row: usize,
}

impl<const ROWS: usize, const VECTORS: usize> SimdOp for RegisterTiles<'_, '_, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, pass) = (isa.f32(), self.pass);
        let mut bias = [ops.zero(); VECTORS];
        if let Some(values) = pass.epilogue.bias {
            for (vector, bias) in bias.iter_mut().enumerate() {
                *bias = load(isa, &values[pass.columns.clone()][vector * ops.len()..]);
            }
        }
        // The last tiles fetch the next panel, a cache line at a time, while this one computes.
        let tiles_to_fetch = UNROLL * 2 * ops.len() / LINE;
        let mut prefetch = Prefetch { next: pass.next_panel, stride: 0 };
        for (tile, origins) in self.origins.iter().enumerate() {
            if self.origins.len() - tile <= tiles_to_fetch {
                prefetch.stride = LINE;
            }
            let mut sums = [bias; ROWS];
            accumulate(isa, pass, origins, &mut sums, &mut prefetch);
            let first_row = self.first_row + tile * ROWS;
            // With the usual width a constant, the stores need neither masks nor checks.
            match pass.columns.len() {
                width if width == VECTORS * ops.len() => {
                    store_tile(isa, pass, sums, self.out, first_row, VECTORS * ops.len())
                }
                width => store_tile(isa, pass, sums, self.out, first_row, width),
            }
        }
    }
}

/// Where prefetching has got to. Any address will do, since a prefetch cannot fault.
struct Prefetch {
    next: *const f32,
    stride: usize,
}

#[inline(always)]
fn accumulate<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    origins: &[Origin; ROWS],
    sums: &mut [[I::F32; VECTORS]; ROWS],
    prefetch: &mut Prefetch,
) {
    let (ops, patches, zeros) = (isa.f32(), pass.patches, pass.patches.zeros());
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
            ops.prefetch(prefetch.next);
            prefetch.next = prefetch.next.wrapping_add(prefetch.stride);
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
    let patches = pass.patches;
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
fn store_tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    pass: &Pass<'_>,
    mut sums: [[I::F32; VECTORS]; ROWS],
    out: &mut Rows<'_, f32>,
    first_row: usize,
    width: usize,
) {
    let (ops, column, epilogue) = (isa.f32(), pass.columns.start, pass.epilogue);
    if let Some(residual) = epilogue.residual {
        for (row, sums) in sums.iter_mut().enumerate() {
            let residual = &residual[(first_row + row) * epilogue.residual_stride + column..][..width];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = ops.add(*sum, load(isa, &residual[vector * ops.len()..]));
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        let out = &mut out.row(first_row + row)[column..][..width];
        for (vector, &sum) in sums.iter().enumerate() {
            store(isa, epilogue.clip(isa, sum), &mut out[vector * ops.len()..]);
        }
    }
}
