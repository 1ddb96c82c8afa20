//! Packs the rows of the left-hand side, each scaled to the weights, and finds those that are too uneven for pairs.
//!
//! The pairs err in proportion to a whole row. If a few elements dwarf the rest, a column with no weight for those would
//! lose its digits, so such a row is multiplied plainly. So is one that is not finite, or whose squares are out of range.

use std::f32::consts::SQRT_2;
use std::ops::{Range, RangeInclusive};

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use smallvec::SmallVec;

use super::weights::{FAINT_LIMIT, Section};
use super::{CHUNK, TILE_ROWS, TileChunk};
use crate::kernels::gemm::PASS_ROWS;
use crate::kernels::patches::{Origin, Patches};
use crate::kernels::simd::{LANE_LIMIT, load, load_vectors, store};

/// A row's energy is its sum of squares. Within these, scaling neither overflows nor underflows.
pub const ENERGIES: RangeInclusive<f32> = 1e-18..=1e18;

/// A lane is *quiet* if the row has so many times its energy: in an even row, if its values are 32 times too small.
const LANE_RATIO: f32 = 16384.0;

/// Rows are prefetched so many ahead.
const FETCH_ROWS: usize = 2;

/// What goes with a packed row.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// Of the output.
    pub row: usize,
    /// Cancels the row's cross terms.
    pub start: f32,
    /// Takes the sums back to their true size.
    pub unscale: f32,
}

/// Whole tiles of rows, of which those that may go in pairs come first. The last row of either kind fills its tile.
#[derive(Clone, Copy)]
pub struct PackedRows<'a> {
    pub chunks: &'a [TileChunk],
    pub slots: &'a [[Slot; TILE_ROWS]],
    pub paired_tiles: usize,
}

/// Packs a section of the patches at `origins`.
pub struct Pack<'a> {
    pub patches: &'a Patches,
    pub lhs: &'a [f32],
    pub origins: &'a [Origin],
    pub first_row: usize,
    pub section: &'a Section,
    pub slots: &'a mut [[Slot; TILE_ROWS]],
    pub chunks: &'a mut [TileChunk],
}

impl<'a> SimdOp for Pack<'a> {
    type Output = PackedRows<'a>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Self::Output {
        let Self { patches, lhs, origins, first_row, section: Section { depths, energy, .. }, slots, chunks } =
            self;
        let source = Source { patches, lhs, first_tap: depths.start / patches.depth, depths };
        let mut tiles = Filler {
            isa,
            source,
            origins,
            first_row,
            slots: slots.as_flattened_mut(),
            chunks,
            len: 0,
            copied: 0,
        };
        let mut plain = SmallVec::<[usize; PASS_ROWS.end]>::new();
        for (number, origin) in origins.iter().enumerate() {
            let mut sums = Sums { isa, squares: [isa.f32().zero(); 2], crosses: [isa.f32().zero(); 2] };
            source.for_each_run(
                origin,
                #[inline(always)]
                |run| sums.add(run.as_flattened(), patches.patch_stride().wrapping_mul(FETCH_ROWS)),
            );
            let Some(scale) = sums.scale(*energy) else {
                plain.push(first_row + number);
                continue;
            };
            let start = -sums.cross_term() * scale * scale;
            tiles.push(Slot { row: first_row + number, start, unscale: reciprocal(scale) });
        }
        let paired_tiles = tiles.fill_tile();
        for &row in &plain {
            tiles.push(Slot { row, start: 0.0, unscale: 1.0 });
        }
        let count = tiles.fill_tile();
        PackedRows { chunks, slots: &slots[..count], paired_tiles }
    }
}

/// A section of each patch.
#[derive(Clone, Copy)]
struct Source<'a> {
    patches: &'a Patches,
    lhs: &'a [f32],
    depths: &'a Range<usize>,
    first_tap: usize,
}

impl Source<'_> {
    /// Passes the section of one patch, in runs that are adjacent in memory.
    #[inline(always)]
    fn for_each_run(self, origin: &Origin, mut visit: impl FnMut(&[[f32; CHUNK]])) {
        let (mut tap, mut at, depth) = (self.first_tap, self.depths.start, self.patches.depth);
        while at < self.depths.end {
            let (start, end) = (tap * depth, self.depths.end.min((tap + 1) * depth));
            let pixel = self.patches.pixel(self.lhs, origin, &self.patches.taps[tap]);
            visit(pixel[at - start..end - start].as_chunks().0);
            (tap, at) = (tap + 1, end);
        }
    }
}

/// Fills tiles with rows.
struct Filler<'a, I> {
    isa: I,
    source: Source<'a>,
    origins: &'a [Origin],
    first_row: usize,
    slots: &'a mut [Slot],
    chunks: &'a mut [TileChunk],
    len: usize,
    copied: usize,
}

impl<I: Isa> Filler<'_, I> {
    /// A row is copied only when the next is pushed, so that the copy need not wait for its scale.
    #[inline(always)]
    fn push(&mut self, slot: Slot) {
        self.copy_rows();
        self.slots[self.len] = slot;
        self.len += 1;
    }

    /// Repeats the last row to the end of its tile, and returns the number of tiles.
    #[inline(always)]
    fn fill_tile(&mut self) -> usize {
        while !self.len.is_multiple_of(TILE_ROWS) {
            self.slots[self.len] = self.slots[self.len - 1];
            self.len += 1;
        }
        self.copy_rows();
        self.len / TILE_ROWS
    }

    #[inline(always)]
    fn copy_rows(&mut self) {
        let (isa, ops) = (self.isa, self.isa.f32());
        for place in std::mem::replace(&mut self.copied, self.len)..self.len {
            let Slot { row, unscale, .. } = self.slots[place];
            let (origin, scale) = (&self.origins[row - self.first_row], reciprocal(unscale));
            let mut tile = &mut self.chunks[place / TILE_ROWS * (self.source.depths.len() / CHUNK)..];
            self.source.for_each_run(
                origin,
                #[inline(always)]
                |run| {
                    for (chunk, values) in
                        tile.split_off_mut(..run.len()).expect("a tile has room").iter_mut().zip(run)
                    {
                        for at in (0..CHUNK).step_by(ops.len()) {
                            let scaled = ops.mul(load(isa, &values[at..]), ops.splat(scale));
                            store(isa, scaled, &mut chunk[place % TILE_ROWS][at..]);
                        }
                    }
                },
            );
        }
    }
}

/// Of a power of two.
#[inline(always)]
fn reciprocal(power: f32) -> f32 {
    f32::from_bits(2 * 1f32.to_bits() - power.to_bits())
}

/// Sums over a row, in the lanes of two vectors.
struct Sums<I: Isa> {
    isa: I,
    squares: [I::F32; 2],
    /// Of each element times the next.
    crosses: [I::F32; 2],
}

impl<I: Isa> Sums<I> {
    /// Meanwhile fetches the values that are `ahead` of these.
    #[inline(always)]
    fn add(&mut self, mut run: &[f32], ahead: usize) {
        let ops = self.isa.f32();
        while run.len() > 2 * ops.len() {
            ops.prefetch(run.as_ptr().wrapping_add(ahead));
            self.add_vectors(ops.load_many(run), ops.load_many(&run[1..]));
            run = &run[2 * ops.len()..];
        }
        ops.prefetch(run.as_ptr().wrapping_add(ahead));
        self.add_vectors(load_vectors(self.isa, run), load_vectors(self.isa, &run[1..]));
    }

    #[inline(always)]
    fn add_vectors(&mut self, values: [I::F32; 2], next: [I::F32; 2]) {
        for at in 0..2 {
            self.squares[at] = self.isa.f32().mul_add(values[at], values[at], self.squares[at]);
            self.crosses[at] = self.isa.f32().mul_add(values[at], next[at], self.crosses[at]);
        }
    }

    #[inline(always)]
    fn cross_term(&self) -> f32 {
        let (ops, mut lanes) = (self.isa.f32(), [0.0; 2 * LANE_LIMIT]);
        ops.store(self.crosses[0], &mut lanes);
        ops.store(self.crosses[1], &mut lanes[ops.len()..]);
        lanes[..2 * ops.len()].chunks(CHUNK).map(|chunk| chunk[0] - chunk[4]).sum()
    }

    /// The power of two that brings the row nearest to the `wanted` energy, unless it must be multiplied plainly.
    #[inline(always)]
    fn scale(&self, wanted: f32) -> Option<f32> {
        const EXPONENT: u32 = f32::INFINITY.to_bits();
        let ops = self.isa.f32();
        let (energy, mut heard) = (ops.sum(ops.add(self.squares[0], self.squares[1])), ops.zero());
        for lanes in self.squares {
            let is_heard = ops.ge(lanes, ops.splat(energy / LANE_RATIO));
            heard = ops.add(heard, ops.select(ops.one(), ops.zero(), is_heard));
        }
        // Each column then has no faint weight in at least one of the lanes that are not quiet.
        let is_even = ops.sum(heard) > FAINT_LIMIT;
        (is_even && ENERGIES.contains(&energy))
            .then(|| f32::from_bits(((wanted / energy).sqrt() * SQRT_2).to_bits() & EXPONENT))
    }
}
