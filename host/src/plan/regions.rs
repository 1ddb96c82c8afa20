//! A graph's memory regions, and where a plan puts its buffers in them.

use anabranch_core::{
    BufferId, BufferKind, Graph, Mapped, MemoryId, MemoryMap, MemoryMapError, Partition, Preference,
};

use super::{KernelGraph, Plan};
use crate::error::{Error, Result, ensure, invalid};

/// All empty for a graph that has one arena.
#[derive(Clone, Debug, Default)]
pub(super) struct Regions {
    pub names: Vec<String>,
    pub capacities: Vec<u64>,
    /// One for each buffer.
    pub preferences: Vec<Preference>,
}

impl Regions {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        let names: usize = self.names.iter().map(|name| size_of_val(name) + name.capacity()).sum();
        names + size_of_val(&*self.capacities) + size_of_val(&*self.preferences)
    }
}

/// What a plan takes of a memory region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegionUse<'a> {
    /// The region's name.
    pub name: &'a str,
    /// The bytes that it can hold.
    pub capacity_bytes: u64,
    /// The size of the plan's arena there.
    pub arena_bytes: u64,
}

impl KernelGraph {
    /// Adds a memory region, of which a graph can have 8. Every feature then lies in some region: unless it
    /// [lists its own](Self::set_regions), in the first that has room.
    pub fn add_region(&mut self, name: &str, capacity_bytes: u64) -> Result<MemoryId> {
        let memories = self.regions.names.len() + 1;
        ensure!(memories <= MemoryMap::LIMIT, "{}", MemoryMapError::MemoryCount { memories });
        ensure!(self.region(name).is_none(), "two regions are named {name:?}");
        ensure!(capacity_bytes > 0, "region {name:?} has a capacity of 0 bytes");
        self.regions.names.push(name.to_owned());
        self.regions.capacities.push(capacity_bytes);
        self.regions.preferences.resize(self.buffers().len(), Preference::ANY);
        Ok(MemoryId::new(memories as u32 - 1))
    }

    /// Lets a feature `buffer` lie in these `regions` alone, of which the first is the best.
    pub fn set_regions(&mut self, buffer: BufferId, regions: &[MemoryId]) -> Result<()> {
        if self.buffers().get(buffer.index()).is_none_or(|entry| entry.kind() != BufferKind::Feature) {
            return Err(self.refusal(MemoryMapError::NotAFeature { buffer }));
        }
        let preference = Preference::new(buffer, regions, self.regions.names.len());
        self.regions.preferences[buffer.index()] = preference.map_err(|error| self.refusal(error))?;
        Ok(())
    }

    /// The memory region with this name.
    pub fn region(&self, name: &str) -> Option<MemoryId> {
        self.regions.names.iter().position(|other| other == name).map(|at| MemoryId::new(at as u32))
    }

    /// The name of a memory region, if the graph has it.
    pub fn region_name(&self, region: MemoryId) -> Option<&str> {
        self.regions.names.get(region.index()).map(String::as_str)
    }

    /// The core's view of the regions, if there are any. `graph` is its view of the rest.
    pub(super) fn memory_map(&self, graph: &Graph<'_>) -> Result<Option<MemoryMap<'_>>> {
        let Regions { capacities, preferences, .. } = &self.regions;
        let map = (!self.regions.is_empty()).then(|| MemoryMap::new(graph, capacities, preferences));
        map.transpose().map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: MemoryMapError) -> Error {
        invalid!("{}", error.named(self))
    }
}

impl Plan {
    /// Each memory region with its arena; none if the graph has one arena. [`arena_bytes`](Self::arena_bytes) is their sum.
    pub fn regions(&self) -> impl ExactSizeIterator<Item = RegionUse<'_>> {
        let Regions { names, capacities, .. } = &self.graph().regions;
        let arenas = self.partition().map_or(&[][..], Partition::arena_bytes);
        (names.iter().zip(capacities).zip(arenas)).map(|((name, &capacity_bytes), &arena_bytes)| RegionUse {
            name,
            capacity_bytes,
            arena_bytes,
        })
    }

    /// The memory region that `buffer` lies in, and its offset in the arena there. It is `None` if the graph has no
    /// regions, or unless the buffer is a feature with bytes.
    pub fn location(&self, buffer: BufferId) -> Option<(MemoryId, u64)> {
        self.mapped()?.location(buffer)
    }

    /// The proof that the plan keeps to its memory regions, for [`anabranch_core::Arenas`]; `None` if it has none.
    pub fn mapped(&self) -> Option<&Mapped<'_>> {
        self.proof.borrow_dependent().mapped.as_deref()
    }

    pub(super) fn partition(&self) -> Option<&Partition> {
        self.mapped().map(Mapped::partition)
    }
}
