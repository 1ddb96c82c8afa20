//! The GEMM behind matrix products and convolutions: patches of the left-hand side times packed panels of the right.
//! The patches are read in place, so a convolution is an implicit im2col.
//!
//! Rows go in passes, which stay in the second-level cache while each panel takes its turn. The register [`tiles`] sum
//! over the whole depth, so each output is stored once, with its bias, residual and clip applied. A half-precision panel
//! is widened into scratch just before its turn, so it comes from memory at half the size, and from the cache after
//! that. Where it pays, a large product takes the [`paired`] form instead, on the same panels.

mod paired;
#[cfg(test)]
mod tests;
mod tiles;

use std::ops::Range;
use std::sync::Arc;

pub use paired::{PairedWeights, Pairing};
use smallvec::SmallVec;
use tiles::Pass;

use super::Rows;
use super::epilogue::{BoundEpilogue, FusedEpilogue};
use super::microkernel::TALL_TILE_ROWS;
use super::patches::{Origin, Patches};
use super::simd::Simd;
use crate::tensor::{DType, cast, typed};

/// The fewest rows that a pass is cut to, and the most.
const PASS_ROWS: Range<usize> = 4 * TALL_TILE_ROWS..18 * TALL_TILE_ROWS;

/// What the rows of a pass may take up, so that they stay in the second-level cache beside a panel.
const PASS_BYTES: usize = 192 << 10;

/// Shallow panels take their turn together, as many as fit in this part of the first-level cache. Each row of the output
/// is then written in order.
const TURN_BYTES: usize = 16 << 10;

/// Reads the left-hand side, the panels, and the epilogue's operands.
#[derive(Debug)]
pub struct Gemm {
    pub patches: Arc<Patches>,
    pub blocks: SmallVec<[GemmBlock; 1]>,
    pub columns: usize,
    /// Unless that is float32, the kernel is lent scratch for one panel of floats.
    pub panel_dtype: DType,
    /// With this, it is lent [scratch for rows](PairedWeights::scratch_bytes) as well.
    pub pairing: Option<Pairing>,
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

/// What a kernel is given.
struct Operands<'a> {
    simd: Simd,
    patches: &'a Patches,
    lhs: &'a [f32],
    rhs: StoredPanels<'a>,
    epilogue: BoundEpilogue<'a>,
    out: Rows<'a, f32>,
}

/// Panels of any float type.
struct StoredPanels<'a> {
    bytes: &'a [u8],
    dtype: DType,
    /// Room to widen one.
    scratch: &'a mut [u8],
}

impl StoredPanels<'_> {
    #[inline(always)]
    fn floats(&mut self, elements: Range<usize>) -> &[f32] {
        let stored = &self.bytes[elements.start * self.dtype.bytes()..elements.end * self.dtype.bytes()];
        if self.dtype == DType::F32 {
            return typed(stored);
        }
        let widened = &mut self.scratch[..elements.len() * size_of::<f32>()];
        cast(self.dtype, stored, 0, DType::F32, widened);
        typed(widened)
    }

    /// Where an element is stored, or would be, to prefetch it.
    #[inline(always)]
    fn address(&self, element: usize) -> *const f32 {
        self.bytes.as_ptr().wrapping_add(element * self.dtype.bytes()).cast()
    }
}

impl Gemm {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], scratch: &mut [u8], out: Rows<'_, u8>) {
        let panel_bytes = self.patches.len() * 2 * simd.lanes() * size_of::<f32>();
        let (widened, packed) =
            scratch.split_at_mut(if self.panel_dtype.is_half() { panel_bytes } else { 0 });
        let mut operands = Operands {
            simd,
            patches: &self.patches,
            lhs: typed(reads[0]),
            rhs: StoredPanels { bytes: reads[1], dtype: self.panel_dtype, scratch: widened },
            epilogue: self.epilogue.bind(&reads[2..]),
            out: out.of(self.columns),
        };
        let most_rows = match &self.pairing {
            Some(_) => PASS_ROWS.end,
            None => {
                (PASS_BYTES / size_of::<f32>() / self.patches.depth).clamp(PASS_ROWS.start, PASS_ROWS.end)
            }
        };
        let mut origins = [Origin::default(); PASS_ROWS.end];
        for block in &self.blocks {
            let rows = block.patches.len();
            let pass_rows = rows.div_ceil(rows.div_ceil(most_rows)).next_multiple_of(TALL_TILE_ROWS);
            let mut source = self.patches.origins(block.patches.start);
            for first in (0..rows).step_by(pass_rows) {
                let (origins, first_row) =
                    (&mut origins[..pass_rows.min(rows - first)], block.first_row + first);
                source.fill(origins, block.lhs_offset);
                match &self.pairing {
                    Some(pairing) => pairing.pass(&mut operands, block, origins, first_row, packed),
                    None => operands.pass(block, origins, first_row),
                }
                let rows = first_row..first_row + origins.len();
                operands.epilogue.activate_block(simd, &mut operands.out, rows, block.columns.clone());
            }
        }
    }
}

impl Operands<'_> {
    /// Multiplies the patches at `origins` by each of the block's panels.
    fn pass(&mut self, block: &GemmBlock, origins: &[Origin], first_row: usize) {
        let Self { simd, patches, lhs, epilogue, .. } = *self;
        let (width, panel_len) = (2 * simd.lanes(), patches.len() * 2 * simd.lanes());
        let most = if self.rhs.dtype.is_half() { 1 } else { TURN_BYTES / size_of::<f32>() / panel_len };
        let (mut start, mut left) = (block.rhs_offset, block.columns.clone());
        while !left.is_empty() {
            // A panel that is not full has a turn of its own.
            let count = most.min(left.len() / width).max(1);
            let (end, columns) =
                (start + count * panel_len, left.start..left.end.min(left.start + count * width));
            let (next_panel, panels) = (self.rhs.address(end), self.rhs.floats(start..end));
            (start, left.start) = (end, columns.end);
            let pass = Pass { patches, lhs, panels, next_panel, columns, epilogue };
            pass.run(simd, origins, &mut self.out, first_row);
        }
    }
}
