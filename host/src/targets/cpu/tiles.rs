//! Collects buffers and tiles, and makes a kernel graph of them.

use std::ops::Range;

use anabranch_core::{Access, BufferId, Region, StreamId};

use super::places::Place;
use crate::error::Result;
use crate::ir::Program;
use crate::kernels::{Kernel, READ_LIMIT, Rows};
use crate::lower::{BufferSource, Builder, KernelOp, LoweredProgram};
use crate::targets::TargetKernel;
use crate::tensor::ALIGNMENT;

/// Costs are rough nanoseconds on one core. Only their ratios steer the plan.
pub type Nanoseconds = u64;

/// A flag crossing between cores, and the first of the data that follows it.
const WAIT_COST: Nanoseconds = 500;

/// Smaller tiles lose more to waits and cold caches than they gain.
const LEAST_TILE_COST: Nanoseconds = 2_000;

/// Nearly each of these needs what all the other streams have written.
const LEAST_TRAINING_TILE_COST: Nanoseconds = 8_000;

/// A buffer that may or may not end up in the graph.
pub type Slot = BufferId;

/// Ranges of bytes.
pub type Reads = Vec<(Slot, Range<usize>)>;

pub struct Tile {
    pub reads: Reads,
    pub write: (Slot, Region),
    pub kernel: Kernel,
}

pub fn region(bytes: Range<usize>) -> Region {
    Region::new(bytes.start as u64, bytes.len() as u64)
}

/// Part `number` of `0..len`, cut evenly in `count`.
pub fn even_part(len: usize, number: usize, count: usize) -> Range<usize> {
    (len * number + count / 2) / count..(len * (number + 1) + count / 2) / count
}

pub struct Tiles<'a> {
    pub builder: Builder<'a, TargetKernel, Place>,
    streams: usize,
    least_cost: Nanoseconds,
}

impl<'a> Tiles<'a> {
    pub fn new(program: &'a Program, streams: usize) -> Self {
        let least_cost =
            if program.backward_end.is_some() { LEAST_TRAINING_TILE_COST } else { LEAST_TILE_COST };
        let builder = Builder::new(program, LoweredProgram::new(ALIGNMENT as u64, WAIT_COST), 0);
        Self { builder, streams, least_cost }
    }

    pub fn is_constant(&self, slot: Slot) -> bool {
        matches!(self.builder.program.source(slot), BufferSource::Constant(_))
    }

    /// Into how many tiles work of this cost is worth cutting.
    pub fn count_for(&self, cost: Nanoseconds) -> usize {
        (cost / self.least_cost).clamp(1, self.streams as u64) as usize
    }

    /// Cuts `0..len` evenly at multiples of `granule`, and adds the tile that `make` gives for each part.
    pub fn add(
        &mut self,
        cost: Nanoseconds,
        (len, granule): (usize, usize),
        mut make: impl FnMut(Range<usize>) -> Tile,
    ) -> Result<()> {
        let granules = len.div_ceil(granule);
        let count = self.count_for(cost).min(granules);
        for number in 0..count {
            let part = even_part(granules, number, count);
            let part = part.start * granule..len.min(part.end * granule);
            let share = (cost as f64 * part.len() as f64 / len as f64) as u64 + 1;
            let Tile { reads, write, kernel } = make(part);
            self.push([number, count], share, reads, &[write], super::Kernel::Tile(kernel));
        }
        Ok(())
    }

    /// Adds one tile of several, which is lent so many floats of the arena to work in. It may have one read more
    /// than other tiles.
    pub fn add_with_scratch(
        &mut self,
        part: [usize; 2],
        cost: Nanoseconds,
        reads: Reads,
        scratch_len: usize,
        write: (Slot, Region),
        kernel: impl Fn(&[&[u8]], &mut [f32], Rows<'_, u8>) + Send + Sync + 'static,
    ) {
        let (bytes, count) = (scratch_len * size_of::<f32>(), reads.len());
        let scratch = self.builder.add_feature(" scratch", bytes);
        let kernel = super::Kernel::WithScratch(Box::new(move |operands| {
            let mut reads: [&[u8]; READ_LIMIT + 1] = [&[]; _];
            reads[..count].fill_with(|| operands.bytes());
            kernel(&reads[..count], operands.rows().of(scratch_len).row(0), operands.rows());
            Ok(())
        }));
        self.push(part, cost, reads, &[(scratch, region(0..bytes)), write], kernel);
    }

    fn push(
        &mut self,
        [number, count]: [usize; 2],
        cost: Nanoseconds,
        reads: Reads,
        writes: &[(Slot, Region)],
        kernel: super::Kernel,
    ) {
        let reads = reads.into_iter().map(|(slot, bytes)| Access::read(slot, region(bytes)));
        let accesses =
            reads.chain(writes.iter().map(|&(slot, region)| Access::write(slot, region))).collect();
        let kernel = self.builder.add_kernel(KernelOp::Target(TargetKernel::Cpu(kernel)), cost, accesses);
        kernel.label.tile = Some([number as u16, count as u16]);
        // A tile mostly reads what the same tile of the operator before it wrote, which is in that core's cache.
        kernel.favourite = (count == self.streams).then_some(StreamId::new(number as u32));
    }
}
