//! Writes a `.plan` file, in the oldest version that can hold it.

use super::extended::{ExtensionHeader, StoredMemory};
use super::{ADJACENT_VERSION, CRC_32, EXTENDED_VERSION, Header, PlanFile, Preamble};
use crate::graph::Graph;
use crate::memory_map::{MemoryMap, Partition};
use crate::plan::Plan;
use crate::storage::CapacityError;

type Output<'o> = &'o mut dyn FnMut(&[u8]);

/// The contents of a `.plan` file. A pipelined plan, or one with memories, is read by an
/// [`ExtendedPlanFile`](crate::ExtendedPlanFile) alone.
#[derive(Clone, Copy, Debug)]
pub struct PlanWriter<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
    names: &'a [u8],
    adjacent: &'a [u8],
    memories: Option<(&'a MemoryMap<'a>, &'a Partition)>,
}

impl<'a> PlanWriter<'a> {
    /// A file with no names and no memories. A buffer for which the plan has no offset gets one that no arena holds.
    pub fn new(graph: Graph<'a>, plan: Plan<'a>) -> Self {
        Self { graph, plan, names: &[], adjacent: &[], memories: None }
    }

    /// Adds the table of names.
    #[must_use]
    pub fn names(self, names: &'a [u8]) -> Self {
        Self { names, ..self }
    }

    /// Adds the table of adjacent buffers.
    #[doc(hidden)]
    #[must_use]
    pub fn adjacent(self, adjacent: &'a [u8]) -> Self {
        Self { adjacent, ..self }
    }

    /// Adds the graph's memories, and the plan's arenas in them.
    #[must_use]
    pub fn memories(self, map: &'a MemoryMap<'a>, partition: &'a Partition) -> Self {
        Self { memories: Some((map, partition)), ..self }
    }

    /// Passes the file to `output` piece by piece, and returns its checksum.
    pub fn write(&self, mut output: impl FnMut(&[u8])) -> Result<u32, CapacityError> {
        CapacityError::check("the adjacent buffers' bytes", self.adjacent.len() as u64, u32::MAX as usize)?;
        CapacityError::check("the names' bytes", self.names.len() as u64, u32::MAX as usize)?;
        if let Some((map, partition)) = self.memories {
            CapacityError::check("preferences", self.graph.buffers().len() as u64, map.preferences().len())?;
            CapacityError::check("arenas", map.capacities().len() as u64, partition.arena_bytes().len())?;
        }
        let mut digest = CRC_32.digest();
        self.write_body(&mut |bytes| digest.update(bytes));
        let checksum = digest.finalize();
        let preamble =
            Preamble { magic: PlanFile::MAGIC, version: self.version().to_le(), checksum: checksum.to_le() };
        output(bytemuck::bytes_of(&preamble));
        self.write_body(&mut output);
        Ok(checksum)
    }

    fn version(&self) -> u32 {
        if self.plan.is_pipelined() || self.memories.is_some() {
            EXTENDED_VERSION
        } else if self.adjacent.is_empty() {
            1
        } else {
            ADJACENT_VERSION
        }
    }

    fn write_body(&self, output: Output<'_>) {
        let Self { graph, plan, names, adjacent, .. } = self;
        output(bytemuck::bytes_of(&Header {
            alignment: graph.alignment().to_le(),
            wait_cost: graph.wait_cost().to_le(),
            arena_bytes: plan.arena_bytes.to_le(),
            buffers: count(graph.buffers()),
            kernels: count(graph.kernels()),
            accesses: count(graph.all_accesses()),
            streams: count(plan.stream_ends),
            commands: count(plan.commands),
            name_bytes: count(names),
        }));
        output(bytemuck::cast_slice(graph.buffers()));
        output(bytemuck::cast_slice(graph.kernels()));
        output(bytemuck::cast_slice(graph.all_accesses()));
        for buffer in 0..graph.buffers().len() {
            output(&plan.offsets.get(buffer).unwrap_or(&u64::MAX).to_le_bytes());
        }
        plan.stream_ends.iter().for_each(|end| output(&end.to_le_bytes()));
        output(bytemuck::cast_slice(plan.commands));
        output(names);
        if self.version() >= ADJACENT_VERSION {
            output(&(adjacent.len() as u32).to_le_bytes());
            output(adjacent);
        }
        if self.version() >= EXTENDED_VERSION {
            self.write_extension(output);
        }
    }

    fn write_extension(&self, output: Output<'_>) {
        let memories = self.memories.map_or(0, |(map, _)| count(map.capacities()));
        output(bytemuck::bytes_of(&ExtensionHeader { copies: count(self.plan.copies), memories }));
        output(self.plan.copies);
        let Some((map, partition)) = self.memories else { return };
        for (capacity, arena) in map.capacities().iter().zip(partition.arena_bytes()) {
            let memory = StoredMemory { capacity_bytes: capacity.to_le(), arena_bytes: arena.to_le() };
            output(bytemuck::bytes_of(&memory));
        }
        output(bytemuck::cast_slice(&map.preferences()[..self.graph.buffers().len()]));
    }
}

fn count<T>(table: &[T]) -> u32 {
    (table.len() as u32).to_le()
}
