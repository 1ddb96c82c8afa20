//! Version 3, which adds pipelined plans and memory regions. It has a reader of its own, so that firmware which needs
//! neither links none of it.

use bytemuck::{Pod, Zeroable};

use super::{EXTENDED_VERSION, Header, PlanFile, PlanFileError, Reader};
use crate::graph::Graph;
use crate::memory_map::{ByMemory, MemoryMap, MemoryMapError, Partition, Preference};
use crate::plan::Plan;

/// The lengths of the tables that version 3 adds. There is a preference for each buffer if there are memories.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct ExtensionHeader {
    pub copies: u32,
    pub memories: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct StoredMemory {
    pub capacity_bytes: u64,
    pub arena_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Extension<'a> {
    copies: &'a [u8],
    memories: &'a [StoredMemory],
    preferences: &'a [Preference],
}

impl<'a> Extension<'a> {
    fn read(reader: &mut Reader<'a>, header: &Header) -> Self {
        let Some(lengths) = reader.table::<ExtensionHeader, 8>(1).first() else { return Self::default() };
        let memories = u32::from_le(lengths.memories);
        Self {
            copies: reader.table::<_, 1>(u32::from_le(lengths.copies)),
            memories: reader.table::<_, 16>(memories),
            preferences: reader.table::<_, 4>(if memories > 0 { u32::from_le(header.buffers) } else { 0 }),
        }
    }
}

/// A `.plan` file of any version. Unlike a [`PlanFile`], it may hold a [pipelined](Plan::is_pipelined) plan, or
/// [memory regions](MemoryMap).
///
/// ```
/// use anabranch_core::{ExtendedPlanFile, Verifier};
///
/// let file = ExtendedPlanFile::new(include_bytes!("../../../tests/version-3.plan"))?;
/// let (mut storage, mut scratch) = ([0; 128], [0; 4096]);
/// let (plan, map, partition) = file.plan_in(&mut storage)?;
/// let mapped = Verifier::new(file.graph(), plan).verify_pipelined(&mut scratch)?.mapped(&map, partition)?;
/// assert_eq!(mapped.partition().arena_bytes(), [64, 128]);
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ExtendedPlanFile<'a> {
    file: PlanFile<'a>,
    extension: Extension<'a>,
}

impl<'a> ExtendedPlanFile<'a> {
    /// As [`PlanFile::new`].
    pub fn new(bytes: &'a [u8]) -> Result<Self, PlanFileError> {
        let mut extension = Extension::default();
        let file = PlanFile::read::<EXTENDED_VERSION>(bytes, |reader, header| {
            extension = Extension::read(reader, header);
        })?;
        Ok(Self { file, extension })
    }

    /// As [`PlanFile::matching`].
    pub fn matching(bytes: &'a [u8], checksum: u32) -> Result<Self, PlanFileError> {
        let file = Self::new(bytes)?;
        if file.checksum() == checksum { Ok(file) } else { Err(PlanFileError::WrongPlan) }
    }

    /// The graph, whose tables stay in the file.
    pub fn graph(&self) -> Graph<'a> {
        self.file.graph()
    }

    /// Whether the graph has memory regions, and so needs [`plan_in`](Self::plan_in).
    pub fn has_memories(&self) -> bool {
        !self.extension.memories.is_empty()
    }

    /// The size of the storage that the plan needs, at any address.
    pub fn storage_bytes(&self) -> usize {
        self.file.storage_bytes()
    }

    /// As [`PlanFile::plan`]. It refuses a plan that has memory regions, since one arena would ignore them.
    pub fn plan(&self, storage: &'a mut [u8]) -> Result<Plan<'a>, PlanFileError> {
        if self.has_memories() { Err(PlanFileError::HasMemories) } else { self.any_plan(storage) }
    }

    /// A plan that has memory regions, with all that [`Verified::mapped`](crate::Verified::mapped) needs.
    pub fn plan_in(
        &self,
        storage: &'a mut [u8],
    ) -> Result<(Plan<'a>, MemoryMap<'a>, Partition), PlanFileError> {
        let Extension { memories, preferences, .. } = self.extension;
        let (mut capacities, mut arena_bytes) = (ByMemory::default(), ByMemory::default());
        for ((capacity, arena), stored) in capacities.iter_mut().zip(&mut arena_bytes).zip(memories) {
            (*capacity, *arena) = (u64::from_le(stored.capacity_bytes), u64::from_le(stored.arena_bytes));
        }
        let too_many = MemoryMapError::MemoryCount { memories: memories.len() };
        let map =
            MemoryMap::new(&self.graph(), capacities.get(..memories.len()).ok_or(too_many)?, preferences)?;
        let partition = Partition::of(arena_bytes, memories.len(), self.graph().alignment());
        Ok((self.any_plan(storage)?, map, partition))
    }

    /// The names of the buffers, the kernels and the memories, which the core carries but does not read.
    pub fn names(&self) -> &'a [u8] {
        self.file.names
    }

    /// The table of adjacent buffers, which only planning the graph again needs, and the core does not read.
    #[doc(hidden)]
    pub fn adjacent(&self) -> &'a [u8] {
        self.file.adjacent
    }

    /// The file's CRC-32, which [`matching`](Self::matching) compares.
    pub fn checksum(&self) -> u32 {
        self.file.checksum
    }

    fn any_plan(&self, storage: &'a mut [u8]) -> Result<Plan<'a>, PlanFileError> {
        Ok(self.file.plan(storage)?.with_copies(self.extension.copies))
    }
}
