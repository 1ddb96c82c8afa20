//! Cuts an operator into tiles: at most one for each stream, unless it runs in [bands](super::bands).

use std::ops::Range;

use anabranch_core::{Access, Region, StreamId};

use super::CpuLowering;
use super::view::BufferView;
use crate::kernels::Kernel;
use crate::lower::KernelOp;
use crate::targets::TargetKernel;

/// Costs are rough nanoseconds on one core. Only their ratios steer the plan.
pub type Nanoseconds = u64;

/// Smaller tiles lose more to waits and cold caches than they gain.
const LEAST_TILE_COST: Nanoseconds = 2_000;

/// In a training step, nearly each tile needs what all the other streams have written.
const LEAST_TRAINING_TILE_COST: Nanoseconds = 8_000;

/// Tiles of elements start at multiples of this many, so that two seldom share a cache line.
pub const ELEMENT_GRANULE: usize = 64;

/// Enough for a product of floats with a whole epilogue.
const USUAL_ACCESSES: usize = 5;

pub struct Tile {
    kernel: Kernel,
    accesses: Vec<Access>,
    scratch_bytes: usize,
}

impl Tile {
    /// Any scratch is the last of `inputs`.
    #[inline(always)]
    pub fn new(kernel: Kernel, inputs: impl IntoIterator<Item = Access>, write: Access) -> Self {
        let mut accesses = Vec::with_capacity(USUAL_ACCESSES);
        accesses.extend(inputs);
        accesses.push(write);
        Self { kernel, accesses, scratch_bytes: 0 }
    }

    /// With a buffer of its own as scratch, unless that would be empty.
    pub fn with_scratch(self, scratch_bytes: usize) -> Self {
        Self { scratch_bytes, ..self }
    }
}

/// Part `number` of `0..len`, cut evenly in `count`.
pub fn even_part(len: usize, number: usize, count: usize) -> Range<usize> {
    (len * number + count / 2) / count..(len * (number + 1) + count / 2) / count
}

pub fn scaled(range: &Range<usize>, factor: usize) -> Range<usize> {
    range.start * factor..range.end * factor
}

/// The least range that covers both. An empty one counts for nothing.
pub fn hull<T: Ord>(a: Range<T>, b: Range<T>) -> Range<T> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

impl CpuLowering<'_> {
    /// Into how many tiles work of this cost is worth cutting.
    pub fn tile_count(&self, cost: Nanoseconds) -> usize {
        let least = if self.ir.backward_end.is_some() { LEAST_TRAINING_TILE_COST } else { LEAST_TILE_COST };
        self.bands.count().unwrap_or((cost / least).clamp(1, self.streams as u64) as usize)
    }

    /// Adds tile `number` of `count`.
    #[inline(always)]
    pub fn add_tile(&mut self, [number, count]: [usize; 2], cost: Nanoseconds, mut tile: Tile) {
        if tile.scratch_bytes > 0 {
            let scratch = self.builder.add_feature(" scratch", tile.scratch_bytes);
            let access = Access::write(scratch, Region::new(0, tile.scratch_bytes as u64));
            tile.accesses.insert(tile.accesses.len() - 1, access);
        }
        let op = KernelOp::Target(TargetKernel::Cpu(self.instruction_set, tile.kernel));
        let kernel = self.builder.add_kernel(op, cost, tile.accesses);
        kernel.label.tile = Some([number as u16, count as u16]);
        // A tile mostly reads what the same tile of the operator before it wrote, which is in that core's cache.
        kernel.favourite = (count == self.streams).then_some(StreamId::new(number as u32));
    }

    /// Cuts `0..len` at multiples of `granule`, and adds the tile that `make` gives for each part. The parts are even, unless
    /// they are bands, which may even overlap.
    pub fn add_tiles(
        &mut self,
        cost: Nanoseconds,
        len: usize,
        granule: usize,
        mut make: impl FnMut(Range<usize>) -> Tile,
    ) {
        let (granules, first_kernel) = (len.div_ceil(granule), self.builder.program.kernels.len());
        let most = self.tile_count(cost).min(granules);
        let bands = self.bands.take_parts(len, granule);
        let count = bands.as_ref().map_or(most, Vec::len);
        for number in 0..count {
            let even = scaled(&even_part(granules, number, count), granule);
            let part = bands.as_ref().map_or(even.start..len.min(even.end), |bands| bands[number].clone());
            let share = (cost as f64 * part.len() as f64 / len as f64) as u64 + 1;
            self.add_tile([number, count], share, make(part));
        }
        self.bands.note(len, granule, first_kernel..first_kernel + count);
    }

    /// Cuts the elements of a [destination](Self::destination), whose axes are in the order that they lie in. If it has
    /// gaps, the cuts are at those. `make` is given each part's elements, and the write of them.
    pub fn add_tiles_of(
        &mut self,
        cost: Nanoseconds,
        target: &BufferView,
        granule: usize,
        mut make: impl FnMut(Range<usize>, Access) -> Tile,
    ) {
        let (row_len, stride) = match target.layout.runs()[..] {
            [(len, 1), (_, stride)] => (len, stride as usize),
            [(_, stride @ 2..)] => (1, stride as usize),
            [] | [(_, 1)] => {
                return self.add_tiles(cost, target.elements(), granule, |part| {
                    make(part.clone(), target.write_dense(part))
                });
            }
            _ => unreachable!("a destination is evenly spaced rows"),
        };
        let bytes = |elements: usize| (elements * target.dtype.bytes()) as u64;
        self.add_tiles(cost, target.elements() / row_len, 1, |rows| {
            let start = bytes(target.layout.offset + rows.start * stride);
            let region = Region::strided(start, bytes(row_len), bytes(stride), rows.len() as u64);
            make(scaled(&rows, row_len), Access::write(target.buffer, region))
        });
    }
}
