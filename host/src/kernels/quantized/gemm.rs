//! The GEMM behind integer matrix products and convolutions.
//!
//! A pass copies some patches of the left-hand side to scratch, and multiplies them by each strip of panels. Neither zero
//! point is subtracted before multiplying, since the differences would not fit a byte:
//!
//! `Σ (a - a₀)(b - b₀) = Σ ab - a₀ Σ b - b₀ Σ (a - a₀)`

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;

use super::dot::{DotProduct, QUAD};
use super::epilogue::{IntegerEpilogue, Output};
use super::gather::{Gather, row_bytes};
use super::lanes::{LANES, SIGN, Sums, each, level, sign_of};
use super::microkernel::{Block, STRIP_LIMIT};
use super::panels::PanelFormat;
use crate::ir::reference::{typed, typed_mut};
use crate::kernels::{GemmBlock, Patches, Rows, Simd};

/// The register tiles that pass over one strip before the next strip's turn.
const PASS_TILES: RangeInclusive<usize> = 4..=16;

/// What the rows of a pass may take up, so that they stay in the second-level cache beside a strip.
const PASS_BYTES: usize = 256 << 10;

/// It is lent scratch.
#[derive(Debug)]
pub struct IntegerGemm {
    pub dot_product: DotProduct,
    pub patches: Arc<Patches>,
    pub blocks: SmallVec<[GemmBlock; 1]>,
    pub columns: usize,
    pub epilogue: IntegerEpilogue,
}

/// The most rows in a pass, and the bytes of scratch that each takes for its sums, its levels and its total.
fn pass_shape(dot_product: DotProduct, depth: usize) -> (usize, [usize; 3]) {
    let [tile_rows, sets] = dot_product.tile();
    let tiles = (PASS_BYTES / row_bytes(depth) / tile_rows).clamp(*PASS_TILES.start(), *PASS_TILES.end());
    (tiles * tile_rows, [sets * size_of::<Sums>(), row_bytes(depth), size_of::<i32>()])
}

impl IntegerGemm {
    /// For a kernel of at most so many rows.
    pub fn scratch_bytes(dot_product: DotProduct, patches: &Patches, rows: usize) -> usize {
        let (most_rows, parts) = pass_shape(dot_product, patches.taps.len() * patches.depth);
        rows.min(most_rows) * parts.iter().sum::<usize>()
    }

    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        let (mut output, patches) = (self.epilogue.bind(simd, reads, out, self.columns), &*self.patches);
        let (depth, sign) = (patches.taps.len() * patches.depth, self.dot_product.sign());
        let (most_rows, parts) = pass_shape(self.dot_product, depth);
        let (sums, rest) = scratch.split_at_mut(output.row_count().min(most_rows) * parts[0]);
        let (lhs, totals) = rest.split_at_mut(output.row_count().min(most_rows) * parts[1]);
        let (image, padding) = (output.reads.lhs, output.reads.lhs_zero[0]);
        let flip = sign_of(self.epilogue.dtypes.lhs) ^ sign;
        let mut pass = Pass {
            simd,
            format: PanelFormat::new(self.dot_product, depth),
            depth,
            lhs,
            lhs_zero: level(padding ^ flip, sign),
            totals: output.has_rhs_zero().then(|| typed_mut(totals)),
            sums: typed_mut(sums),
        };
        for block in &self.blocks {
            let (count, origins) = (block.patches.len(), patches.origins(block.patches.start));
            let mut gather = Gather { patches, origins, offset: block.lhs_offset, image, padding, flip };
            let pass_rows =
                count.div_ceil(count.div_ceil(most_rows)).next_multiple_of(self.dot_product.tile()[0]);
            for first in (0..count).step_by(pass_rows) {
                let rows = pass_rows.min(count - first);
                pass.take(&mut gather, rows);
                pass.multiply(block, &mut output, block.first_row + first, rows);
            }
        }
    }
}

struct Pass<'a> {
    simd: Simd,
    format: PanelFormat,
    depth: usize,
    /// The panels have zeros beyond the depth, so the rows may have anything there.
    lhs: &'a mut [u8],
    lhs_zero: i32,
    /// `Σ (a - a₀)` of each row, if any `b₀` is other than 0.
    totals: Option<&'a mut [i32]>,
    sums: &'a mut [Sums],
}

impl Pass<'_> {
    fn take(&mut self, gather: &mut Gather<'_>, rows: usize) {
        let (depth, sign) = (self.depth, self.format.dot_product.sign());
        let zero_total = (depth as i32).wrapping_mul(self.lhs_zero + i32::from(sign));
        self.simd.vectorize(
            #[inline(always)]
            move || {
                gather.fill(rows, self.lhs);
                let Some(totals) = &mut self.totals else { return };
                for (total, row) in totals[..rows].iter_mut().zip(self.lhs.chunks_exact(row_bytes(depth))) {
                    *total = zero_total.wrapping_neg();
                    for byte in &row[..depth] {
                        *total = total.wrapping_add((byte ^ sign).into());
                    }
                }
            },
        );
    }

    /// Multiplies the pass's `rows` by each strip of the block.
    fn multiply(&mut self, block: &GemmBlock, output: &mut Output<'_>, first_row: usize, rows: usize) {
        let (format, all) = (self.format, &output.reads.rhs[block.rhs_offset..]);
        for (strip, panels) in format.strips(block.columns.clone(), all) {
            let mut biases = [[0; LANES]; STRIP_LIMIT];
            for (bias, column) in biases.iter_mut().zip(strip.clone().step_by(LANES)) {
                *bias = output.integer_bias(column);
            }
            let (lhs, lhs_zero, row_stride) = (typed(self.lhs), self.lhs_zero, row_bytes(self.depth) / QUAD);
            Block { format, lhs, lhs_zero, row_stride, rows, panels, biases: &biases, sums: self.sums }
                .multiply();
            for (set, column) in strip.clone().step_by(LANES).enumerate() {
                let sums = &mut self.sums[set * rows..][..rows];
                if let Some(totals) = &self.totals {
                    subtract_outer_product(self.simd, sums, totals, output.rhs_zero_points(column));
                }
                output.store(sums, first_row, column..strip.end.min(column + LANES));
            }
        }
    }
}

fn subtract_outer_product(simd: Simd, sums: &mut [Sums], by_row: &[i32], by_column: [u8; LANES]) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let by_column = each(|lane| level(by_column[lane], SIGN));
            for (sums, &factor) in sums.iter_mut().zip(by_row) {
                // This keeps the compiler from vectorising across the rows, with gathers and scatters.
                let factor = black_box(factor);
                *sums = each(|lane| sums[lane].wrapping_sub(factor.wrapping_mul(by_column[lane])));
            }
        },
    );
}
