//! The memories that a buffer may lie in.

use bytemuck::{Pod, Zeroable};

use super::{MemoryMap, MemoryMapError};
use crate::ids::{BufferId, MemoryId};

const ENTRY_BITS: u32 = 4;
const ENTRY_MASK: u32 = (1 << ENTRY_BITS) - 1;

/// Every memory that a map can have, in the order of their numbers.
const ALL: u32 = 0x8765_4321;

/// The memories that a buffer may lie in, the best first. It is packed as a `.plan` file holds it: from the lowest
/// bits up, four for each memory's number plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Preference([u8; 4]);

impl Preference {
    /// Any memory, and the lower its number the better. This is also what a buffer that is no feature has.
    pub const ANY: Self = Self([0; 4]);

    /// Lets `buffer` lie in `memories` alone, in a map that has `count` of them.
    pub fn new(buffer: BufferId, memories: &[MemoryId], count: usize) -> Result<Self, MemoryMapError> {
        check_list(buffer, memories.iter().copied(), count)?;
        Self::of(memories.iter().copied()).ok_or(MemoryMapError::NoMemory { buffer })
    }

    /// The memories, the best first, in a map that has `count` of them.
    pub fn memories(self, count: usize) -> impl Iterator<Item = MemoryId> + Clone {
        let (bits, len) = if self == Self::ANY { (ALL, count) } else { (self.bits(), usize::MAX) };
        core::iter::successors(Some(bits), |&rest| Some(rest >> ENTRY_BITS))
            .take_while(|&rest| rest != 0)
            .map(|rest| MemoryId((rest & ENTRY_MASK).wrapping_sub(1)))
            .take(len)
    }

    /// Those of its memories that `other` has too; `None` if there are none.
    pub(crate) fn and(self, other: Self, count: usize) -> Option<Self> {
        Self::of(self.memories(count).filter(|&own| other.memories(count).any(|memory| memory == own)))
    }

    /// Fails unless [`new`](Self::new) could have made it.
    pub(super) fn check(self, buffer: BufferId, count: usize) -> Result<(), MemoryMapError> {
        check_list(buffer, self.memories(count), count)
    }

    fn of(memories: impl Iterator<Item = MemoryId>) -> Option<Self> {
        let entries = memories.zip(0..MemoryMap::LIMIT as u32);
        let bits = entries.fold(0, |bits, (memory, at)| bits | (memory.0 + 1) << (at * ENTRY_BITS));
        (bits != 0).then_some(Self(u32::to_le_bytes(bits)))
    }

    fn bits(self) -> u32 {
        u32::from_le_bytes(self.0)
    }
}

fn check_list(
    buffer: BufferId,
    memories: impl Iterator<Item = MemoryId>,
    count: usize,
) -> Result<(), MemoryMapError> {
    let mut is_listed = [false; MemoryMap::LIMIT];
    for memory in memories {
        match is_listed.get_mut(memory.index()).filter(|_| memory.index() < count) {
            None => return Err(MemoryMapError::UnknownMemory { buffer, memory }),
            Some(true) => return Err(MemoryMapError::Repeated { buffer, memory }),
            Some(is_listed) => *is_listed = true,
        }
    }
    Ok(())
}
