//! The GEMM behind integer matrix products and convolutions.
//!
//! A pass copies some patches of the left-hand side to scratch, in the microkernel's format, and multiplies them by
//! each panel. Neither zero point is subtracted before multiplying, since the differences would not fit a byte:
//!
//! `Σ (a - a₀)(b - b₀) = Σ ab - a₀ Σ b - b₀ Σ (a - a₀)`

use std::sync::Arc;

use smallvec::SmallVec;

use super::epilogue::{IntegerEpilogue, Output};
use super::lanes::{SIGN, each, level, sign_of};
use super::microkernel::{Block, DotProduct, LANES, Step, TILE_ROWS};
use super::panels::{panel_bytes, split_header};
use crate::ir::reference::{typed, typed_mut};
use crate::kernels::patches::{Origin, Origins};
use crate::kernels::{GemmBlock, Patches, Rows, Simd};

/// The most rows that pass over one panel before the next panel's turn.
const PASS_ROWS: usize = 22 * TILE_ROWS;

/// What the rows of a pass may take up, so that they stay in the second-level cache beside a panel.
const PASS_BYTES: usize = 224 << 10;

/// A run of up to this many bytes is copied as one vector, with whatever follows it.
const SHORT_RUN: usize = 32;

/// Patches are gathered and converted this many bytes at a time, or else one by one.
const STAGING_BYTES: usize = 4 << 10;

/// It is lent scratch.
#[derive(Debug)]
pub struct IntegerGemm {
    pub dot_product: DotProduct,
    pub patches: Arc<Patches>,
    /// Whether the patches are rows that follow each other with no gaps.
    pub is_dense: bool,
    pub blocks: SmallVec<[GemmBlock; 1]>,
    pub columns: usize,
    pub epilogue: IntegerEpilogue,
}

/// The sizes of a pass.
#[derive(Clone, Copy)]
struct Sizes {
    depth: usize,
    /// The depth in whole steps. The panels have zeros for the rest, so the rows may have anything.
    padded_depth: usize,
    steps: usize,
    most_rows: usize,
    staged_rows: usize,
}

impl Sizes {
    fn new(patches: &Patches, step: Step) -> Self {
        let depth = patches.taps.len() * patches.depth;
        let steps = depth.div_ceil(step.depth());
        let fitting = (PASS_BYTES / size_of::<u32>() / steps).clamp(4 * TILE_ROWS, PASS_ROWS);
        let padded_depth = steps * step.depth();
        let staged_rows = (STAGING_BYTES / padded_depth).max(1);
        Self { depth, padded_depth, steps, most_rows: fitting / TILE_ROWS * TILE_ROWS, staged_rows }
    }

    fn staging_bytes(self) -> usize {
        (self.staged_rows * self.padded_depth + SHORT_RUN).next_multiple_of(64)
    }
}

impl IntegerGemm {
    /// For a kernel of at most so many rows.
    pub fn scratch_bytes(dot_product: DotProduct, patches: &Patches, rows: usize) -> usize {
        let sizes = Sizes::new(patches, dot_product.step());
        sizes.staging_bytes() + rows.min(sizes.most_rows) * sizes.steps * size_of::<u32>()
    }

    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        let mut output = self.epilogue.bind(simd, reads, out, self.columns);
        let sizes = Sizes::new(&self.patches, self.dot_product.step());
        let (staging, lhs) = scratch.split_at_mut(sizes.staging_bytes());
        let stored_zero = sign_of(self.epilogue.dtypes.rhs) ^ SIGN;
        let mut pass = Pass {
            gemm: self,
            simd,
            sizes,
            staging,
            lhs,
            needs_totals: output.reads.rhs_zero.iter().any(|&zero_point| zero_point != stored_zero),
            totals: [0; PASS_ROWS],
            sums: [[0; LANES]; 2 * PASS_ROWS],
        };
        for block in &self.blocks {
            let (count, mut origins) = (block.patches.len(), self.patches.origins(block.patches.start));
            let pass_rows = count.div_ceil(count.div_ceil(sizes.most_rows)).next_multiple_of(TILE_ROWS);
            for first in (0..count).step_by(pass_rows) {
                let (rows, first_row) = (pass_rows.min(count - first), block.first_row + first);
                if self.is_dense && sizes.depth == sizes.padded_depth {
                    let start = block.lhs_offset.wrapping_add((block.patches.start + first) * sizes.depth);
                    pass.convert(Some(&output.reads.lhs[start..]), &output, 0, rows);
                } else {
                    pass.gather(&mut origins, block.lhs_offset, &output, rows);
                }
                pass.multiply(block, &mut output, first_row, rows);
                output.activate(first_row..first_row + rows, block.columns.clone());
            }
        }
    }
}

struct Pass<'a> {
    gemm: &'a IntegerGemm,
    simd: Simd,
    sizes: Sizes,
    /// Patches, as the bytes that they are.
    staging: &'a mut [u8],
    /// The same, as steps.
    lhs: &'a mut [u8],
    /// Whether any `b₀` is other than 0.
    needs_totals: bool,
    /// `Σ (a - a₀)` of each row.
    totals: [i32; PASS_ROWS],
    sums: [[i32; LANES]; 2 * PASS_ROWS],
}

impl Pass<'_> {
    /// Takes the next `rows` patches, whose origins are `offset` off.
    fn gather(&mut self, origins: &mut Origins<'_>, offset: usize, output: &Output<'_>, rows: usize) {
        let (image, zero_point) = (output.reads.lhs, output.reads.lhs_zero[0]);
        for first in (0..rows).step_by(self.sizes.staged_rows) {
            let count = self.sizes.staged_rows.min(rows - first);
            for row in 0..count {
                let mut origin = origins.advance();
                origin.offset = origin.offset.wrapping_add(offset);
                let target = &mut self.staging[row * self.sizes.padded_depth..];
                copy_patch(&self.gemm.patches, &origin, image, zero_point, target);
            }
            self.convert(None, output, first, count);
        }
    }

    /// Makes `count` rows from `first` on out of bytes, which are the staged ones unless others are given.
    fn convert(&mut self, bytes: Option<&[u8]>, output: &Output<'_>, first: usize, count: usize) {
        let Sizes { depth, padded_depth, steps, .. } = self.sizes;
        let bytes = &bytes.unwrap_or(self.staging)[..count * padded_depth];
        let target = &mut self.lhs[first * steps * size_of::<u32>()..];
        let totals = &mut self.totals[first..][..if self.needs_totals { count } else { 0 }];
        let (step, sign) = (self.gemm.dot_product.step(), sign_of(self.gemm.epilogue.dtypes.lhs));
        let zero_total = (depth as i32).wrapping_mul((output.reads.lhs_zero[0] ^ sign).into());
        self.simd.vectorize(
            #[inline(always)]
            move || {
                if step == Step::Pair {
                    for (target, byte) in typed_mut::<u16>(target).iter_mut().zip(bytes) {
                        *target = (byte ^ sign).into();
                    }
                } else {
                    let flip = sign ^ sign_of_steps(step);
                    for (target, byte) in target.iter_mut().zip(bytes) {
                        *target = byte ^ flip;
                    }
                }
                for (total, row) in totals.iter_mut().zip(bytes.chunks_exact(padded_depth)) {
                    *total = zero_total.wrapping_neg();
                    for byte in &row[..depth] {
                        *total = total.wrapping_add((byte ^ sign).into());
                    }
                }
            },
        );
    }

    /// Multiplies the pass's `rows` by each panel of the block.
    fn multiply(&mut self, block: &GemmBlock, output: &mut Output<'_>, first_row: usize, rows: usize) {
        let (dot_product, dtypes) = (self.gemm.dot_product, &self.gemm.epilogue.dtypes);
        let (step, at_once) = (dot_product.step(), dot_product.panels_at_once());
        let lhs_zero =
            level(output.reads.lhs_zero[0] ^ sign_of(dtypes.lhs) ^ sign_of_steps(step), sign_of_steps(step));
        let rhs_shift = i32::from(sign_of(dtypes.rhs) ^ SIGN);
        let (all, panel_bytes) =
            (&output.reads.rhs[block.rhs_offset..], panel_bytes(self.sizes.depth, step.depth()));
        let panel = |number: usize| split_header(&all[number * panel_bytes..][..panel_bytes]);
        let panel_count = block.columns.len().div_ceil(LANES);
        for first in (0..panel_count).step_by(at_once) {
            let count = at_once.min(panel_count - first);
            let (panels, sums) =
                ([panel(first).1, panel(first + count - 1).1], &mut self.sums[..count * rows]);
            dot_product.multiply(Block {
                lhs: typed(self.lhs),
                steps: self.sizes.steps,
                panels: &panels[..count],
                sums,
            });
            for (sums, number) in sums.chunks_exact_mut(rows).zip(first..) {
                let (column, column_totals) = (block.columns.start + number * LANES, panel(number).0);
                if self.needs_totals {
                    let zero_points = output.rhs_zero_points(column).map(|zero_point| zero_point - rhs_shift);
                    subtract_outer_product(self.simd, sums, &self.totals, zero_points);
                }
                let offsets = each(|lane| column_totals[lane].wrapping_mul(-lhs_zero));
                output.store(sums, &offsets, first_row, column..block.columns.end.min(column + LANES));
            }
        }
    }
}

/// The [sign](sign_of) of the bytes in a step.
pub fn sign_of_steps(step: Step) -> u8 {
    if step == Step::SignedQuad { SIGN } else { 0 }
}

fn subtract_outer_product(simd: Simd, sums: &mut [[i32; LANES]], by_row: &[i32], by_column: [i32; LANES]) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for (sums, factor) in sums.iter_mut().zip(by_row) {
                *sums = each(|lane| sums[lane].wrapping_sub(factor.wrapping_mul(by_column[lane])));
            }
        },
    );
}

/// `target` has room for [`SHORT_RUN`] bytes more, which may be overwritten.
#[inline(always)]
fn copy_patch(patches: &Patches, origin: &Origin, image: &[u8], padding: u8, mut target: &mut [u8]) {
    let taps_at_once = if origin.is_inside { patches.adjacent_taps } else { 1 };
    let (len, mut number) = (taps_at_once * patches.depth, 0);
    while let Some(tap) = patches.taps.get(number) {
        if origin.is_inside || patches.sees(origin, tap) {
            let source = &image[origin.offset.wrapping_add(tap.offset)..];
            match source.first_chunk::<SHORT_RUN>() {
                Some(chunk) if len <= SHORT_RUN => target[..SHORT_RUN].copy_from_slice(chunk),
                _ => target[..len].copy_from_slice(&source[..len]),
            }
        } else {
            target[..len].fill(padding);
        }
        (target, number) = (&mut target[len..], number + taps_at_once);
    }
}
