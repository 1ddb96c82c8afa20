//! The GEMM's register tiles, which read patches in place.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::microkernel::{
    Prefetch, TALL_TILE_ROWS, TILE_ROWS, UNROLL, next_tile_rows, tile_rows, unrolled,
};
use crate::kernels::patches::{Origin, Patches};
use crate::kernels::simd::Simd;

/// Rows that are a multiple of this many elements apart share a set of the first-level cache, which has too few ways for
/// a tall tile.
const CLASHING_STRIDE: usize = 1024;

/// Some rows of the left-hand side times a few full panels, or one of any width.
pub struct Pass<'a> {
    pub patches: &'a Patches,
    pub lhs: &'a [f32],
    pub panels: &'a [f32],
    /// Where the next panel is stored, to prefetch it.
    pub next_panel: *const f32,
    pub columns: Range<usize>,
    pub epilogue: BoundEpilogue<'a>,
}

impl Pass<'_> {
    pub fn run(&self, simd: Simd, mut origins: &[Origin], out: &mut Rows<'_, f32>, mut first_row: usize) {
        // A tall tile gains nothing on a panel so shallow that its elements are listed, and needs too many registers there.
        let is_short = !self.patches.elements().is_empty()
            || self.patches.patch_stride().is_multiple_of(CLASHING_STRIDE);
        let tallest = if is_short { TILE_ROWS } else { simd.instruction_set().tile_rows() };
        let mut prefetch = Prefetch::of_panel(self.next_panel, origins.len().div_ceil(tallest));
        while !origins.is_empty() {
            let height = next_tile_rows(tallest, origins.len());
            let mut rows = height;
            while rows < origins.len() && next_tile_rows(tallest, origins.len() - rows) == height {
                rows += height;
            }
            let run = match height {
                1 => Self::tiles::<1>,
                2 => Self::tiles::<2>,
                3 => Self::tiles::<3>,
                4 => Self::tiles::<4>,
                5 => Self::tiles::<5>,
                6 => Self::tiles::<6>,
                _ => Self::tiles::<TALL_TILE_ROWS>,
            };
            prefetch = run(self, simd, &origins[..rows], out.reborrow(), first_row, prefetch);
            (origins, first_row) = (&origins[rows..], first_row + rows);
        }
    }

    fn tiles<const ROWS: usize>(
        &self,
        simd: Simd,
        origins: &[Origin],
        out: Rows<'_, f32>,
        first_row: usize,
        prefetch: Prefetch,
    ) -> Prefetch {
        let origins = origins.as_chunks::<ROWS>().0;
        if self.columns.len() > simd.lanes() {
            simd.run(RegisterTiles::<ROWS, 2> { pass: self, origins, out, first_row, prefetch })
        } else {
            simd.run(RegisterTiles::<ROWS, 1> { pass: self, origins, out, first_row, prefetch })
        }
    }
}

/// Register tiles of `ROWS` rows by `VECTORS` vectors, one below the other.
struct RegisterTiles<'a, const ROWS: usize, const VECTORS: usize> {
    pass: &'a Pass<'a>,
    origins: &'a [[Origin; ROWS]],
    out: Rows<'a, f32>,
    first_row: usize,
    /// It is handed back, for the next tiles to go on with.
    prefetch: Prefetch,
}

impl<const ROWS: usize, const VECTORS: usize> SimdOp for RegisterTiles<'_, ROWS, VECTORS> {
    type Output = Prefetch;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Prefetch {
        // A constant condition keeps the tall tile out of the other sets' code.
        if const { ROWS <= tile_rows::<I>() } { self.run(isa) } else { unreachable!("no tile is so tall") }
    }
}

impl<const ROWS: usize, const VECTORS: usize> RegisterTiles<'_, ROWS, VECTORS> {
    #[inline(always)]
    fn run<I: Isa>(self, isa: I) -> Prefetch {
        let Self { pass, origins, mut out, first_row, mut prefetch } = self;
        let Pass { patches, lhs, epilogue, .. } = *pass;
        let (width, panel_len) = (2 * isa.f32().len(), patches.len() * 2 * isa.f32().len());
        // How many places a patch may start at.
        let starts = (lhs.len() + 1).saturating_sub(patches.span());
        let full = VECTORS * isa.f32().len();
        let is_full = pass.columns.len() >= full;
        let narrow_bias = epilogue.bias::<I, VECTORS>(isa, pass.columns.start, pass.columns.len());
        for (tile, origins) in origins.iter().enumerate() {
            let is_inside = origins.iter().fold(true, |all, origin| all & origin.is_inside);
            let top = first_row + tile * ROWS;
            let (mut rows, mut out_rows) = ([lhs.as_ptr(); ROWS], [0; ROWS]);
            for (row, origin) in origins.iter().enumerate() {
                (rows[row], out_rows[row]) = (lhs.as_ptr().wrapping_add(origin.offset), top + row);
            }
            // These checks for the tile spare one for each row and panel.
            assert!(!is_inside || origins.iter().all(|origin| origin.offset < starts));
            assert!(top < out.count() && ROWS <= out.count() - top);
            let (mut panels, mut column) = (pass.panels, pass.columns.start);
            while let Some((panel, rest)) = panels.split_at_checked(panel_len) {
                epilogue.prefetch_residual(isa, &out_rows, column);
                let mut sums = [if is_full { epilogue.bias(isa, column, full) } else { narrow_bias }; ROWS];
                if is_inside {
                    // SAFETY: each row was checked to have the patches' span, and the panel was cut to their length.
                    unsafe { add_inside(isa, patches, rows, panel.as_ptr(), &mut sums, &mut prefetch) };
                } else {
                    add_at_edge(isa, pass, origins, panel, &mut sums, &mut prefetch);
                }
                if is_full {
                    epilogue.store_tile(isa, sums, &mut out, out_rows, column, full);
                } else {
                    epilogue.store_tile(isa, sums, &mut out, out_rows, column, pass.columns.len());
                }
                (panels, column) = (rest, column + width);
            }
        }
        prefetch
    }
}

/// Adds the products of patches that see no padding.
///
/// # Safety
///
/// Each row has the patches' span, and `weights` a pair of vectors for each of a patch's elements.
#[inline(always)]
unsafe fn add_inside<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    patches: &Patches,
    rows: [*const f32; ROWS],
    mut weights: *const f32,
    sums: &mut [[I::F32; VECTORS]; ROWS],
    prefetch: &mut Prefetch,
) {
    let width = 2 * isa.f32().len();
    // With only a few elements at each tap, a list of them all spares a loop for each.
    if !patches.elements().is_empty() {
        for &at in patches.elements() {
            // SAFETY: each element lies within the span, and has its pair.
            unsafe { multiply_add(isa, rows, at, weights, sums) };
            weights = weights.wrapping_add(width);
        }
        return;
    }
    let (depth, mut number) = (patches.adjacent_taps * patches.depth, 0);
    while let Some(tap) = patches.taps.get(number) {
        // SAFETY: likewise.
        unsafe { add_run(isa, rows, tap.offset..tap.offset + depth, weights, sums, prefetch) };
        (weights, number) = (weights.wrapping_add(depth * width), number + patches.adjacent_taps);
    }
}

/// Adds the products of patches that may see padding, tap by tap.
#[inline(always)]
fn add_at_edge<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    &Pass { patches, lhs, .. }: &Pass<'_>,
    origins: &[Origin; ROWS],
    mut panel: &[f32],
    sums: &mut [[I::F32; VECTORS]; ROWS],
    prefetch: &mut Prefetch,
) {
    for tap in &patches.taps {
        let mut rows = [lhs.as_ptr(); ROWS];
        for (row, origin) in rows.iter_mut().zip(origins) {
            *row = patches.pixel(lhs, origin, tap).as_ptr();
        }
        let weights;
        (weights, panel) = panel.split_at(patches.depth * 2 * isa.f32().len());
        // SAFETY: the pixels and the weights were cut to this depth.
        unsafe { add_run(isa, rows, 0..patches.depth, weights.as_ptr(), sums, prefetch) };
    }
}

/// # Safety
///
/// Each row has these `elements`, and `weights` a pair of vectors for each.
#[inline(always)]
unsafe fn add_run<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    rows: [*const f32; ROWS],
    elements: Range<usize>,
    mut weights: *const f32,
    sums: &mut [[I::F32; VECTORS]; ROWS],
    prefetch: &mut Prefetch,
) {
    let (width, mut at) = (2 * isa.f32().len(), elements.start);
    for _ in 0..elements.len() / UNROLL {
        prefetch.turn(isa);
        unrolled!({
            // SAFETY: `at` is one of the elements, and `weights` has reached its pair.
            unsafe { multiply_add(isa, rows, at, weights, sums) };
            (at, weights) = (at + 1, weights.wrapping_add(width));
        });
    }
    for at in at..elements.end {
        // SAFETY: likewise.
        unsafe { multiply_add(isa, rows, at, weights, sums) };
        weights = weights.wrapping_add(width);
    }
}

/// # Safety
///
/// Each row has more than `at` elements, and `weights` a pair of vectors.
#[inline(always)]
unsafe fn multiply_add<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    rows: [*const f32; ROWS],
    at: usize,
    weights: *const f32,
    sums: &mut [[I::F32; VECTORS]; ROWS],
) {
    const { assert!(VECTORS <= 2) };
    let ops = isa.f32();
    let mut vectors = [ops.zero(); VECTORS];
    for (half, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: this is one of the pair.
        *vector = unsafe { ops.load_ptr(weights.add(half * ops.len())) };
    }
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: the row has an element `at`.
        let value = ops.splat(unsafe { *row.add(at) });
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            *sum = ops.mul_add(value, vector, *sum);
        }
    }
}
