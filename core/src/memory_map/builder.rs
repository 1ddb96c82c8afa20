//! Fills a memory map one entry at a time.

use super::{MemoryMap, MemoryMapError, Preference};
use crate::graph::{Graph, KernelRole};
use crate::ids::{BufferId, MemoryId};
use crate::storage::CapacityError;

/// Builds a [`MemoryMap`] in lent slots. A call that fails changes nothing.
#[derive(Debug)]
pub struct MemoryMapBuilder<'a> {
    capacities: heapless::Vec<u64, { MemoryMap::LIMIT }>,
    preferences: &'a mut [Preference],
}

impl<'a> MemoryMapBuilder<'a> {
    /// A map with no memories. It needs a slot for each buffer, those that the [`Adjuster`](crate::Adjuster) adds
    /// included.
    pub fn new(preferences: &'a mut [Preference]) -> Self {
        preferences.fill(Preference::ANY);
        Self { capacities: heapless::Vec::new(), preferences }
    }

    /// Adds a memory that can hold so many bytes. Unless a buffer says otherwise, it prefers those added first.
    pub fn memory(&mut self, capacity_bytes: u64) -> Result<MemoryId, MemoryMapError> {
        let memory = MemoryId(self.capacities.len() as u32);
        if capacity_bytes == 0 {
            return Err(MemoryMapError::NoCapacity { memory });
        }
        let too_many = MemoryMapError::MemoryCount { memories: memory.index() + 1 };
        self.capacities.push(capacity_bytes).map(|()| memory).map_err(|_| too_many)
    }

    /// Lets a feature `buffer` lie in `memories` alone, of which the first is the best.
    pub fn prefer(&mut self, buffer: BufferId, memories: &[MemoryId]) -> Result<(), MemoryMapError> {
        let preference = Preference::new(buffer, memories, self.capacities.len())?;
        CapacityError::check("preferences", u64::from(buffer.0) + 1, self.preferences.len())?;
        self.preferences[buffer.index()] = preference;
        Ok(())
    }

    /// Checks the map against `graph`, which is the one to be planned. A staging buffer that has no preference gets
    /// that of the buffer which it is copied to.
    pub fn finish(self, graph: &Graph<'_>) -> Result<MemoryMap<'a>, MemoryMapError> {
        CapacityError::check("preferences", graph.buffers().len() as u64, self.preferences.len())?;
        let (preferences, spare) = self.preferences.split_at_mut(graph.buffers().len());
        if let Some(at) = spare.iter().position(|&preference| preference != Preference::ANY) {
            return Err(MemoryMapError::NotAFeature { buffer: BufferId((preferences.len() + at) as u32) });
        }
        for take in graph.with_role(KernelRole::Take) {
            if let [staging, batch] = graph.accesses(take)
                && preferences[staging.buffer().index()] == Preference::ANY
            {
                preferences[staging.buffer().index()] = preferences[batch.buffer().index()];
            }
        }
        MemoryMap::new(graph, &self.capacities, preferences)
    }
}
