//! How a plan's offsets divide among the memories.

use core::ops::Range;

use super::{ByMemory, MemoryMapError, by_memory};
use crate::graph::Graph;
use crate::ids::MemoryId;

/// Cuts a plan's offsets into one arena for each memory. The arenas lie end to end, each from an aligned offset. So
/// buffers in different memories never overlap, and the plan is as safe in one arena as it is in several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    arena_bytes: ByMemory,
    memories: usize,
    alignment: u64,
}

impl Partition {
    /// For a plan of `graph` whose arenas have these sizes.
    pub fn new(graph: &Graph<'_>, arena_bytes: &[u64]) -> Result<Self, MemoryMapError> {
        Ok(Self::of(by_memory(arena_bytes)?, arena_bytes.len(), graph.alignment()))
    }

    pub(crate) fn of(arena_bytes: ByMemory, memories: usize, alignment: u64) -> Self {
        Self { arena_bytes, memories, alignment }
    }

    /// The size of each memory's arena, indexed by [`MemoryId`].
    pub fn arena_bytes(&self) -> &[u64] {
        self.arena_bytes.get(..self.memories).unwrap_or_default()
    }

    /// The offsets that each memory's arena has among the plan's.
    pub fn arenas(&self) -> impl Iterator<Item = Range<u64>> {
        let mask = self.alignment - 1;
        self.arena_bytes().iter().scan(0, move |end: &mut u64, &bytes| {
            let start = end.saturating_add(end.wrapping_neg() & mask);
            *end = start.saturating_add(bytes);
            Some(start..*end)
        })
    }

    /// Where the last arena ends, which is the plan's [`arena_bytes`](crate::Plan::arena_bytes).
    pub fn total_bytes(&self) -> u64 {
        self.arenas().last().map_or(0, |arena| arena.end)
    }

    /// The memory that holds the byte at a plan's `offset`, and the offset in that memory's arena.
    pub fn locate(&self, offset: u64) -> Option<(MemoryId, u64)> {
        let (arena, memory) = self.arenas().zip(0..).find(|(arena, _)| arena.contains(&offset))?;
        Some((MemoryId(memory), offset - arena.start))
    }
}
