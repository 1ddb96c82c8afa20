//! The entries of a graph's three tables.

use core::ops::Range;

use super::Region;
use crate::ids::{BufferId, StreamSet};

/// Where a buffer lives, and who fills it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BufferKind {
    /// An intermediate result. The planner places it in the arena.
    Feature,
    /// The caller's data, which no kernel may write.
    Input,
    /// A result in the caller's memory.
    Output,
    /// State that kernels may update and that outlives a run.
    Parameter,
    /// Data that no kernel may write.
    Constant,
}

/// A block of memory that kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    kind: BufferKind,
    bytes: u64,
}

impl Buffer {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::new(BufferKind::Feature, 0);

    /// A buffer of this kind and size.
    pub const fn new(kind: BufferKind, bytes: u64) -> Self {
        Self { kind, bytes }
    }

    /// Where it lives.
    pub const fn kind(self) -> BufferKind {
        self.kind
    }

    /// Its size.
    pub const fn bytes(self) -> u64 {
        self.bytes
    }

    pub(crate) fn is_feature(self) -> bool {
        self.kind == BufferKind::Feature
    }
}

/// A kernel's declaration that it reads or writes some bytes. The proof covers nothing undeclared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    buffer: BufferId,
    region: Region,
    is_write: bool,
}

impl Access {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::read(BufferId(0), Region::new(0, 0));

    /// The kernel reads `region`.
    pub const fn read(buffer: BufferId, region: Region) -> Self {
        Self { buffer, region, is_write: false }
    }

    /// The kernel writes `region`. An update in place declares a read as well.
    pub const fn write(buffer: BufferId, region: Region) -> Self {
        Self { buffer, region, is_write: true }
    }

    /// The buffer used.
    pub const fn buffer(self) -> BufferId {
        self.buffer
    }

    /// The bytes used.
    pub const fn region(self) -> Region {
        self.region
    }

    /// Whether they are written.
    pub const fn is_write(self) -> bool {
        self.is_write
    }

    pub(crate) const fn moved_to(self, buffer: BufferId) -> Self {
        Self { buffer, ..self }
    }
}

/// What a kernel is to a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelRole {
    /// Any ordinary work.
    Step,
    /// Brings in a batch, or finds that the data has ended, in which case the step does not run.
    Fetch,
    /// Copies a batch out of its staging buffer. The [`Adjuster`](crate::Adjuster) adds these.
    Take,
}

/// A unit of work, opaque but for its cost, its streams and its accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    cost: u64,
    streams: StreamSet,
    first_access: u32,
    end_access: u32,
    role: KernelRole,
}

impl Kernel {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::new(0, StreamSet::ALL, 0..0);

    /// A kernel that takes `cost`, in any unit of time, and owns this range of the graph's accesses.
    /// Each kernel's range starts where the one before it ends.
    pub const fn new(cost: u64, streams: StreamSet, accesses: Range<u32>) -> Self {
        Self { cost, streams, first_access: accesses.start, end_access: accesses.end, role: KernelRole::Step }
    }

    /// The same kernel in another role.
    #[must_use]
    pub const fn with_role(self, role: KernelRole) -> Self {
        Self { role, ..self }
    }

    /// What it is to a loop.
    pub const fn role(self) -> KernelRole {
        self.role
    }

    /// Its expected duration.
    pub const fn cost(self) -> u64 {
        self.cost
    }

    /// The streams that it may run on.
    pub const fn streams(self) -> StreamSet {
        self.streams
    }

    pub(crate) fn accesses(self) -> Range<usize> {
        self.first_access as usize..self.end_access as usize
    }
}
