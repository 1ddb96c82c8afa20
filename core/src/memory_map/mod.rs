//! Memory regions, such as TCM, DMA-capable SRAM and external RAM. Here they are *memories*, since a
//! [`Region`](crate::Region) is a range of a buffer's bytes.
//!
//! They stand beside a graph and its plan, and not within them, so firmware that has one arena links none of this.

mod builder;
mod error;
mod partition;
mod preference;

pub use builder::MemoryMapBuilder;
pub use error::MemoryMapError;
pub use partition::Partition;
pub use preference::Preference;

use crate::graph::Graph;
use crate::ids::{BufferId, MemoryId};

/// One number for each memory that a map can have.
pub(crate) type ByMemory = [u64; MemoryMap::LIMIT];

/// The capacities of a chip's memory regions, and those that each feature buffer of a graph may lie in.
///
/// ```
/// use anabranch_core::*;
///
/// let mut slots = ([Buffer::EMPTY; 2], [Kernel::EMPTY; 2], [Access::EMPTY; 3], [Preference::ANY; 2]);
/// let mut builder = GraphBuilder::new(&mut slots.0, &mut slots.1, &mut slots.2);
/// let samples = builder.buffer(Buffer::new(BufferKind::Feature, 256))?;
/// let spectrum = builder.buffer(Buffer::new(BufferKind::Feature, 256))?;
/// let all = Region::new(0, 256);
/// builder.kernel(10, StreamSet::ALL, &[Access::write(samples, all)])?;
/// builder.kernel(10, StreamSet::ALL, &[Access::read(samples, all), Access::write(spectrum, all)])?;
/// let graph = builder.finish()?;
///
/// let mut builder = MemoryMapBuilder::new(&mut slots.3);
/// let (tcm, sram) = (builder.memory(1024)?, builder.memory(4096)?);
/// builder.prefer(samples, &[sram])?;
/// let map = builder.finish(&graph)?;
///
/// let (mut storage, mut scratch) = ([0; 256], [0; 4096]);
/// let (planned, partition) = Tuner::new(Planner::new(graph, 1)?).plan_in(&map, &mut storage, &mut scratch)?;
/// let mapped = Verifier::new(graph, planned.plan()).verify(&mut scratch)?.mapped(&map, partition)?;
/// assert_eq!([samples, spectrum].map(|buffer| mapped.location(buffer)), [Some((sram, 0)), Some((tcm, 0))]);
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MemoryMap<'a> {
    /// Zeros follow those of the memories.
    capacities: ByMemory,
    preferences: &'a [Preference],
}

impl<'a> MemoryMap<'a> {
    /// The most memories that a map can have.
    pub const LIMIT: usize = 8;

    /// Checks ready-made tables: the bytes that each memory can hold, and a preference for each buffer of `graph`.
    /// [`MemoryMapBuilder`] fills them one entry at a time.
    pub fn new(
        graph: &Graph<'_>,
        capacities: &[u64],
        preferences: &'a [Preference],
    ) -> Result<Self, MemoryMapError> {
        let map = Self { capacities: by_memory(capacities)?, preferences };
        if let Some(at) = capacities.iter().position(|&capacity| capacity == 0) {
            return Err(MemoryMapError::NoCapacity { memory: MemoryId(at as u32) });
        }
        map.check_preferences(graph).map(|()| map)
    }

    /// The bytes that each memory can hold, indexed by [`MemoryId`].
    pub fn capacities(&self) -> &[u64] {
        self.capacities.split(|&capacity| capacity == 0).next().unwrap_or_default()
    }

    /// Each buffer's preference, indexed by [`BufferId`].
    pub fn preferences(&self) -> &'a [Preference] {
        self.preferences
    }

    pub(crate) fn check_preferences(&self, graph: &Graph<'_>) -> Result<(), MemoryMapError> {
        let (buffers, preferences) = (graph.buffers().len(), self.preferences.len());
        if buffers != preferences {
            return Err(MemoryMapError::PreferenceCount { preferences, buffers });
        }
        for ((entry, preference), buffer) in graph.buffers().iter().zip(self.preferences).zip(0..) {
            if !entry.is_feature() && *preference != Preference::ANY {
                return Err(MemoryMapError::NotAFeature { buffer: BufferId(buffer) });
            }
            preference.check(BufferId(buffer), self.capacities().len())?;
        }
        Ok(())
    }
}

/// Fails unless a map can have as many memories as there are `numbers`.
fn by_memory(numbers: &[u64]) -> Result<ByMemory, MemoryMapError> {
    if !(1..=MemoryMap::LIMIT).contains(&numbers.len()) {
        return Err(MemoryMapError::MemoryCount { memories: numbers.len() });
    }
    Ok(core::array::from_fn(|at| numbers.get(at).copied().unwrap_or(0)))
}
