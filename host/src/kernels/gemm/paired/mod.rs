//! Large products by Winograd's inner product (1968), which trades multiplications for additions:
//!
//! ```text
//! a₀b₀ + a₁b₁ = (a₀ + b₁)(b₀ + a₁) - a₀a₁ - b₀b₁ = (a₀ - b₁)(b₀ - a₁) + a₀a₁ + b₀b₁
//! ```
//!
//! The *cross terms* belong to a row alone or to a column alone, so they are summed once for all its outputs. A processor
//! whose adders work beside its multipliers keeps both busy if half of the depth goes in such pairs, and so saves a
//! quarter of its multiplications. The two forms take turns, so that the cross terms of values with a mean cancel.
//!
//! Adding an input to a weight keeps the digits of both only if they are alike in size. So the [`rows`] are scaled to
//! the [`weights`] as they are packed, and a row or a panel that is too uneven is multiplied plainly. No row affects
//! another's result, and the weights are the ordinary panels.

mod microkernel;
mod rows;
mod tiles;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use rows::{Pack, Slot};
use tiles::Tiles;
pub use weights::PairedWeights;
use weights::SECTION_DEPTH;

use super::{GemmBlock, Operands, PASS_ROWS};
use crate::kernels::patches::{Origin, Patches};

/// The depth goes in chunks of so many. Of each, elements 0 and 1 are a pair of the first form, and 4 and 5 of the second.
const CHUNK: usize = 8;

/// The rows of a register tile. The pairs need the other half of 16 registers.
const TILE_ROWS: usize = 4;

/// A chunk of each row of a tile.
type TileChunk = [[f32; CHUNK]; TILE_ROWS];

/// What a kernel needs for the paired form.
#[derive(Debug)]
pub struct Pairing {
    pub weights: Arc<PairedWeights>,
    /// The number among those of the kernel's first panel.
    pub first_panel: usize,
}

impl Pairing {
    /// Whether the form is clearly the faster for a product of these patches, if this `share` of the weights go in pairs.
    /// The costs are in multiply-adds of a vector.
    pub fn pays(patches: &Patches, [rows, vectors]: [usize; 2], share: f32) -> bool {
        /// With fewer, the time goes into fetching the panels, which is quickest in their own order.
        const LEAST_ROWS: usize = 6 * TILE_ROWS;
        let (depth, sections) = (patches.len() as f32, patches.len().div_ceil(SECTION_DEPTH) as f32);
        let plain = depth * vectors as f32;
        let packing = depth + 120.0 * sections;
        let paired = plain * (1.0 - 0.19 * share) + 3.0 * sections * vectors as f32 + packing;
        patches.depth.is_multiple_of(CHUNK)
            && rows >= LEAST_ROWS
            && paired * rows.next_multiple_of(TILE_ROWS) as f32 <= 0.97 * plain * rows as f32
    }

    /// Multiplies the patches at `origins` by each of the block's panels, a section of the depth at a time.
    pub(super) fn pass(
        &self,
        operands: &mut Operands<'_>,
        block: &GemmBlock,
        origins: &[Origin],
        first_row: usize,
        scratch: &mut [u8],
    ) {
        let Operands { simd, patches, lhs, epilogue, ref mut rhs, ref mut out } = *operands;
        let (width, chunks) = (2 * simd.lanes(), bytemuck::cast_slice_mut(scratch));
        let slots = &mut [[Slot::default(); TILE_ROWS]; PASS_ROWS.end / TILE_ROWS + 1];
        for section in self.weights.sections() {
            let Range { start, end } = section.depths;
            let rows = simd.run(Pack { patches, lhs, origins, first_row, section, slots, chunks });
            for (number, column) in block.columns.clone().step_by(width).enumerate() {
                let first = block.rhs_offset + number * patches.len() * width;
                let is_last = column + width >= block.columns.end;
                let next = if is_last {
                    block.rhs_offset + end % patches.len() * width
                } else {
                    first + (patches.len() + start) * width
                };
                simd.run(Tiles {
                    rows,
                    next_panel: rhs.address(next),
                    panel: rhs.floats(first + start * width..first + end * width),
                    cross_terms: section.cross_terms(self.first_panel + number, width),
                    columns: column..block.columns.end.min(column + width),
                    is_first: start == 0,
                    epilogue: if end == patches.len() { epilogue } else { epilogue.only_bias() },
                    out: out.reborrow(),
                });
            }
        }
    }
}
