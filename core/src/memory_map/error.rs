//! Why tables do not make a memory map.

use core::fmt;

use super::MemoryMap;
use crate::ids::{BufferId, MemoryId, Names, Numbered};
use crate::storage::CapacityError;

/// Why tables do not make a [`MemoryMap`] of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum MemoryMapError {
    /// The lent slots are too few.
    Full(CapacityError),
    /// The number of `memories` is 0 or past [`MemoryMap::LIMIT`].
    MemoryCount { memories: usize },
    /// `memory` can hold no byte.
    NoCapacity { memory: MemoryId },
    /// There are so many `preferences` for a graph of `buffers` buffers.
    PreferenceCount { preferences: usize, buffers: usize },
    /// `buffer` lists memories, but is no feature of the graph.
    NotAFeature { buffer: BufferId },
    /// The list of `buffer` is empty.
    NoMemory { buffer: BufferId },
    /// `buffer` lists a `memory` that the map lacks.
    UnknownMemory { buffer: BufferId, memory: MemoryId },
    /// `buffer` lists `memory` twice.
    Repeated { buffer: BufferId, memory: MemoryId },
}

impl MemoryMapError {
    /// The message, with buffers and memories called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        let (b, m) = (|buffer| names.buffer(buffer), |memory| names.memory(memory));
        fmt::from_fn(move |f| match self {
            Self::Full(error) => write!(f, "{error}"),
            Self::MemoryCount { memories } => {
                write!(f, "there can be from 1 to {} memory regions, not {memories}", MemoryMap::LIMIT)
            }
            Self::NoCapacity { memory } => write!(f, "{} has a capacity of 0 bytes", m(memory)),
            Self::PreferenceCount { preferences, buffers } => {
                write!(f, "the memory map is for {preferences} buffers, and the graph has {buffers}")
            }
            Self::NotAFeature { buffer } => {
                write!(f, "{} lists memory regions, but only feature buffers are placed in them", b(buffer))
            }
            Self::NoMemory { buffer } => write!(f, "{} may lie in no memory region", b(buffer)),
            Self::UnknownMemory { buffer, memory } => {
                write!(f, "{} lists {memory}, which is not in the graph", b(buffer))
            }
            Self::Repeated { buffer, memory } => write!(f, "{} lists {} twice", b(buffer), m(memory)),
        })
    }
}

impl fmt::Display for MemoryMapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for MemoryMapError {}

impl From<CapacityError> for MemoryMapError {
    fn from(error: CapacityError) -> Self {
        Self::Full(error)
    }
}
