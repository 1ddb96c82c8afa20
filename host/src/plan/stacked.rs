//! Packs a plan of one stream again, so that an input lies in one piece and yet gives up its bytes as they are read.
//!
//! The inputs are stacked at one end of the arena, with what is read last outermost. Every other buffer is packed above
//! what is left of that stack at its birth.

use std::ops::Range;

use anabranch_core::{Action, BufferId, BufferKind, Interval, KernelId, Packer, StreamId};

use super::Plan;
use super::proof::Tables;
use crate::allocate::zeroed;
use crate::error::{Result, invalid};

/// The search may do this much work for each pair of buffers, up to a ceiling of about a tenth of a second.
const EFFORT_PER_PAIR: u64 = 2048;
const MOST_EFFORT: u64 = 1 << 27;

impl Plan {
    /// The same order of kernels, with the buffers of each group one after another. The first kernel writes them all.
    pub(crate) fn stacked(&self, groups: &[Vec<BufferId>]) -> Result<Self> {
        let (graph, mut lives) = (self.verified().graph(), self.lives());
        let sizes: Vec<_> =
            graph.buffers().iter().map(|buffer| buffer.bytes().next_multiple_of(graph.alignment())).collect();
        let mut groups = groups.to_vec();
        groups.sort_by_key(|group| group.iter().map(|buffer| lives[buffer.index()].end).max());

        // For each moment, the height of the stack. Offsets count from its end of the arena until the last step.
        let (mut floors, mut stacked, mut top) = (vec![0; self.kernels() + 1], Vec::new(), 0);
        for buffer in groups.iter().flatten().rev().map(|buffer| buffer.index()) {
            stacked.push((buffer, top));
            top += sizes[buffer];
            floors[std::mem::take(&mut lives[buffer])].fill(top);
        }
        let mut loads = floors.clone();
        lives
            .iter()
            .zip(&sizes)
            .for_each(|(life, size)| loads[life.clone()].iter_mut().for_each(|load| *load += size));
        let interval = |(life, &size): (&Range<usize>, &u64)| match life.is_empty() {
            true => Interval::new(0, 0, 0),
            false => Interval::new(life.start as i64, life.end as i64, size).above(floors[life.start]),
        };
        let intervals: Vec<_> = lives.iter().zip(&sizes).map(interval).collect();
        let effort = (intervals.len() as u64).pow(2).saturating_mul(EFFORT_PER_PAIR).min(MOST_EFFORT);
        let packer = Packer::new(&intervals).map_err(|error| invalid!("{error}"))?;
        let packer = packer.capacity(loads.into_iter().fold(0, u64::max)).effort(effort);
        let mut tables = Tables::copy_of(self.verified().plan());
        let packing = packer.pack(&mut tables.offsets, &mut zeroed(packer.scratch_bytes())?);

        tables.arena_bytes = packing.map_err(|error| invalid!("{error}"))?.arena_bytes.max(top);
        stacked.into_iter().for_each(|(buffer, offset)| tables.offsets[buffer] = offset);
        for ((offset, size), buffer) in tables.offsets.iter_mut().zip(sizes).zip(graph.buffers()) {
            *offset =
                if buffer.kind() == BufferKind::Feature { tables.arena_bytes - *offset - size } else { 0 };
        }
        let mut graph = self.graph().clone();
        graph.adjacent = groups;
        Self::from_tables(graph, tables)
    }

    /// The kernels of a plan of one stream, in their order.
    pub(crate) fn launches(&self) -> impl Iterator<Item = KernelId> {
        let actions = self.verified().plan().actions(StreamId::new(0));
        actions.filter_map(|action| if let Action::Launch(kernel) = action { Some(kernel) } else { None })
    }

    /// For each feature, the positions from the first kernel that uses it to the last.
    fn lives(&self) -> Vec<Range<usize>> {
        let graph = self.verified().graph();
        let mut lives = vec![0..0; graph.buffers().len()];
        for (position, kernel) in self.launches().enumerate() {
            for buffer in graph.accesses(kernel).iter().map(|access| access.buffer().index()) {
                if graph.buffers()[buffer].kind() == BufferKind::Feature {
                    lives[buffer] =
                        if lives[buffer].is_empty() { position } else { lives[buffer].start }..position + 1;
                }
            }
        }
        lives
    }
}
