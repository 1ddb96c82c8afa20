//! The register tiles of the paired form.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::microkernel::{add_in_pairs, add_plainly};
use super::rows::PackedRows;
use super::{CHUNK, TILE_ROWS};
use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::microkernel::Prefetch;
use crate::kernels::simd::{LINE, load_vectors};

/// All the packed rows times a section of one panel.
pub struct Tiles<'a> {
    pub rows: PackedRows<'a>,
    pub panel: &'a [f32],
    /// Where the section that comes next is stored, to prefetch it.
    pub next_panel: *const f32,
    /// `None` if the panel is multiplied plainly.
    pub cross_terms: Option<&'a [f32]>,
    pub columns: Range<usize>,
    /// The first section is added to the bias, and the others to the output.
    pub is_first: bool,
    pub epilogue: BoundEpilogue<'a>,
    pub out: Rows<'a, f32>,
}

impl SimdOp for Tiles<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // With the usual width a constant, the loads and stores need no masks.
        match (self.columns.len(), 2 * isa.f32().len()) {
            (width, full) if width == full => self.run(isa, full),
            (width, _) => self.run(isa, width),
        }
    }
}

impl Tiles<'_> {
    #[inline(always)]
    fn run<I: Isa>(self, isa: I, width: usize) {
        let Self { rows, panel, next_panel, cross_terms, columns, is_first, epilogue, mut out } = self;
        let (ops, chunk_len) = (isa.f32(), CHUNK * 2 * isa.f32().len());
        let mut prefetch =
            Prefetch { next: next_panel, stride: chunk_len.div_ceil(rows.slots.len()).min(LINE) };
        let bias = epilogue.bias::<I, 2>(isa, columns.start, width);
        let tiles = rows.chunks.chunks_exact(panel.len() / chunk_len);
        for (number, (slots, tile)) in rows.slots.iter().zip(tiles).enumerate() {
            epilogue.prefetch_residual(isa, &slots.map(|slot| slot.row), columns.start);
            let mut sums = [[ops.zero(); 2]; TILE_ROWS];
            if let Some(cross_terms) = cross_terms.filter(|_| number < rows.paired_tiles) {
                let [left, right] = ops.load_many(cross_terms);
                for (sums, slot) in sums.iter_mut().zip(slots) {
                    let start = ops.splat(slot.start);
                    *sums = [ops.sub(start, left), ops.sub(start, right)];
                }
                add_in_pairs(isa, tile, panel, &mut sums, &mut prefetch);
            } else {
                add_plainly(isa, tile, panel, &mut sums, &mut prefetch);
            }
            for (sums, slot) in sums.iter_mut().zip(slots) {
                let addends = if is_first {
                    bias
                } else {
                    load_vectors(isa, &out.row(slot.row)[columns.start..][..width])
                };
                for (sum, addend) in sums.iter_mut().zip(addends) {
                    *sum = ops.mul_add(*sum, ops.splat(slot.unscale), addend);
                }
            }
            epilogue.store_tile(isa, sums, &mut out, slots.map(|slot| slot.row), columns.start, width);
        }
    }
}
