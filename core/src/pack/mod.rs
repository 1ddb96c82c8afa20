//! Gives buffers offsets, so that those that conflict share no byte.

mod bound;
mod first_fit;
mod items;
mod list;
mod memories;
mod search;
mod solver;
mod subsets;
mod sweep;
mod trail;

use bytemuck::{Pod, Zeroable};

pub(crate) use bound::peak_bytes;
pub(crate) use first_fit::{BufferIndex, FirstFit};
pub use list::{Interval, PackError, Packer};
pub(crate) use memories::{Job, MemoryPacker, Overflow};
pub(crate) use solver::{Goal, Solver};
pub(crate) use sweep::Sweep;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Life {
    /// The padded size; 0 for a buffer outside the arena.
    pub bytes: u64,
    /// The position of the first access; `u32::MAX` if there is none.
    pub birth: u32,
    /// The position from which any new buffer may take these bytes. Some may do so sooner.
    pub release: u32,
}

impl Life {
    pub const UNUSED: Self = Self { bytes: 0, birth: u32::MAX, release: 0 };

    pub fn is_used(&self) -> bool {
        self.birth != u32::MAX
    }
}

/// The buffers to pack, and which of them may not share bytes.
pub(crate) trait Conflicts {
    fn lives(&self) -> &[Life];

    /// Whether two buffers whose lives overlap need separate bytes.
    fn conflict(&self, a: usize, b: usize) -> bool;

    /// The position before which the buffer conflicts with every new one.
    fn held_until(&self, buffer: usize) -> u32;

    /// The lowest offset from `offset` on that the buffer may have.
    fn aligned(&self, _buffer: usize, offset: u64) -> u64 {
        offset
    }
}

/// The size of a packing, and how good that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Packing {
    /// The end of the highest buffer.
    pub arena_bytes: u64,
    /// No arena is smaller: it is the most bytes alive at once, or more if a search has ruled those out.
    pub lower_bound_bytes: u64,
}

impl Packing {
    /// Whether no packing is smaller.
    pub fn is_optimal(&self) -> bool {
        self.arena_bytes == self.lower_bound_bytes
    }
}
