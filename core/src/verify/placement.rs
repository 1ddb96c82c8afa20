//! Checks that each feature buffer lies wholly in a memory that it allows, and that no arena is past its capacity.
//!
//! Races need no second look. Two buffers share real bytes only within one arena, and then their offsets overlap too.

use core::fmt;

use super::Verified;
use crate::ids::{BufferId, MemoryId, Names, Numbered};
use crate::memory_map::{MemoryMap, Partition};

/// One reason why a plan does not keep to a [`MemoryMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum PlacementFault {
    /// The map or the partition was made for another graph, or they differ in their number of memories.
    Mismatch,
    /// The arena in `memory` has `arena_bytes`, which is past its `capacity_bytes`.
    OverCapacity { memory: MemoryId, arena_bytes: u64, capacity_bytes: u64 },
    /// `buffer` starts in no memory's arena.
    InNoArena { buffer: BufferId },
    /// `buffer` starts in `memory` and runs to `end`, past the `arena_bytes` there.
    OutsideArena { buffer: BufferId, memory: MemoryId, end: u64, arena_bytes: u64 },
    /// `buffer` lies in a `memory` that it does not list.
    WrongMemory { buffer: BufferId, memory: MemoryId },
}

impl PlacementFault {
    /// The message, with buffers and memories called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        let (b, m) = (|buffer| names.buffer(buffer), |memory| names.memory(memory));
        fmt::from_fn(move |f| match self {
            Self::Mismatch => write!(f, "the memory map and the arenas are not both those of this graph"),
            Self::OverCapacity { memory, arena_bytes, capacity_bytes } => write!(
                f,
                "{} has an arena of {arena_bytes} bytes, and its capacity is {capacity_bytes}",
                m(memory)
            ),
            Self::InNoArena { buffer } => write!(f, "{} starts in no memory region's arena", b(buffer)),
            Self::OutsideArena { buffer, memory, end, arena_bytes } => write!(
                f,
                "{} ends at byte {end} of {}, outside its arena of {arena_bytes}",
                b(buffer),
                m(memory)
            ),
            Self::WrongMemory { buffer, memory } => write!(f, "{} may not lie in {}", b(buffer), m(memory)),
        })
    }
}

impl fmt::Display for PlacementFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for PlacementFault {}

/// A plan that can run with one arena for each memory. Only [`Verified::mapped`] makes one.
///
/// Beyond what [`Verified`] proves, every arena is within its memory's capacity, and every feature buffer that has
/// bytes is aligned and lies wholly, with all its copies, in one arena, of a memory that the buffer allows.
#[derive(Clone, Copy, Debug)]
pub struct Mapped<'a> {
    verified: Verified<'a>,
    partition: Partition,
}

impl<'a> Mapped<'a> {
    /// The plan, for the executor.
    pub fn verified(&self) -> Verified<'a> {
        self.verified
    }

    /// The arenas.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The memory that `buffer` lies in, and its offset in the arena there; `None` unless it is a feature with bytes.
    pub fn location(&self, buffer: BufferId) -> Option<(MemoryId, u64)> {
        self.verified.placed_bytes(buffer)?;
        self.partition.locate(*self.verified.plan.offsets().get(buffer.index())?)
    }
}

impl<'a> Verified<'a> {
    /// Checks that the plan, with its offsets cut by `partition`, keeps to `map`.
    pub fn mapped(&self, map: &MemoryMap<'_>, partition: Partition) -> Result<Mapped<'a>, PlacementFault> {
        self.mapped_reporting(map, partition, |_| ())
    }

    /// The same, and passes every fault found to `on_fault`.
    pub fn mapped_reporting(
        &self,
        map: &MemoryMap<'_>,
        partition: Partition,
        mut on_fault: impl FnMut(PlacementFault),
    ) -> Result<Mapped<'a>, PlacementFault> {
        let mut first = None;
        self.check_placement(map, &partition, &mut |fault| {
            first.get_or_insert(fault);
            on_fault(fault);
        });
        first.map_or(Ok(Mapped { verified: *self, partition }), Err)
    }

    fn check_placement(
        &self,
        map: &MemoryMap<'_>,
        partition: &Partition,
        report: &mut dyn FnMut(PlacementFault),
    ) {
        let (capacities, arenas) = (map.capacities(), partition.arena_bytes());
        let is_aligned = partition.arenas().all(|arena| arena.start & (self.graph.alignment() - 1) == 0);
        if capacities.len() != arenas.len()
            || map.preferences().len() != self.graph.buffers().len()
            || !is_aligned
        {
            return report(PlacementFault::Mismatch);
        }
        for ((&arena_bytes, &capacity_bytes), memory) in arenas.iter().zip(capacities).zip(0..) {
            if arena_bytes > capacity_bytes {
                report(PlacementFault::OverCapacity {
                    memory: MemoryId(memory),
                    arena_bytes,
                    capacity_bytes,
                });
            }
        }
        for ((preference, &offset), buffer) in map.preferences().iter().zip(self.plan.offsets()).zip(0..) {
            let buffer = BufferId(buffer);
            let Some(bytes) = self.placed_bytes(buffer) else { continue };
            let Some((memory, start)) = partition.locate(offset) else {
                report(PlacementFault::InNoArena { buffer });
                continue;
            };
            let (end, arena_bytes) = (start.saturating_add(bytes), *arenas.get(memory.index()).unwrap_or(&0));
            if end > arena_bytes {
                report(PlacementFault::OutsideArena { buffer, memory, end, arena_bytes });
            }
            if !preference.memories(capacities.len()).any(|allowed| allowed == memory) {
                report(PlacementFault::WrongMemory { buffer, memory });
            }
        }
    }

    /// The bytes that `buffer` takes in an arena with all its copies, if it takes any.
    fn placed_bytes(&self, buffer: BufferId) -> Option<u64> {
        let entry = self.graph.buffers().get(buffer.index()).filter(|entry| entry.is_feature())?;
        (entry.bytes() > 0).then(|| self.graph.ring_bytes(buffer, self.plan.copies(buffer)))
    }
}
