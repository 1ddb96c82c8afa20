//! The entries of a graph's three tables. They are packed and little-endian, as a `.plan` file holds them, so
//! their layout and their codes are fixed for good.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Region;
use crate::ids::{BufferId, StreamSet};

/// Where a buffer lives, and who fills it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BufferKind {
    /// An intermediate result. The planner places it in the arena.
    Feature = 0,
    /// The caller's data, which no kernel may write.
    Input = 1,
    /// A result in the caller's memory.
    Output = 2,
    /// State that kernels may update and that outlives a run.
    Parameter = 3,
    /// Data that no kernel may write.
    Constant = 4,
}

/// A block of memory that kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Buffer {
    bytes: u64,
    kind: u8,
}

impl Buffer {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::new(BufferKind::Feature, 0);

    /// A buffer of this kind and size.
    pub const fn new(kind: BufferKind, bytes: u64) -> Self {
        Self { bytes: bytes.to_le(), kind: kind as u8 }
    }

    /// Where it lives.
    pub const fn kind(self) -> BufferKind {
        match self.kind {
            0 => BufferKind::Feature,
            1 => BufferKind::Input,
            2 => BufferKind::Output,
            3 => BufferKind::Parameter,
            _ => BufferKind::Constant,
        }
    }

    /// Its size.
    pub const fn bytes(self) -> u64 {
        u64::from_le(self.bytes)
    }

    pub(crate) fn is_feature(self) -> bool {
        self.kind == BufferKind::Feature as u8
    }

    /// No kernel of a graph writes such a buffer, so its accesses never conflict.
    pub(crate) fn is_read_only(self) -> bool {
        self.kind == BufferKind::Input as u8 || self.kind == BufferKind::Constant as u8
    }

    pub(super) fn is_valid(&self) -> bool {
        self.kind <= BufferKind::Constant as u8
    }
}

/// A kernel's declaration that it reads or writes some bytes. The proof covers nothing undeclared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Access {
    start: u64,
    bytes: u64,
    stride: u64,
    count: u64,
    buffer: u32,
    is_write: u8,
}

impl Access {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::read(BufferId(0), Region::new(0, 0));

    /// The kernel reads `region`.
    pub const fn read(buffer: BufferId, region: Region) -> Self {
        Self {
            start: region.start().to_le(),
            bytes: region.bytes().to_le(),
            stride: region.stride().to_le(),
            count: region.count().to_le(),
            buffer: buffer.0.to_le(),
            is_write: 0,
        }
    }

    /// The kernel writes `region`. An update in place declares a read as well.
    pub const fn write(buffer: BufferId, region: Region) -> Self {
        Self { is_write: 1, ..Self::read(buffer, region) }
    }

    /// The buffer used.
    pub const fn buffer(self) -> BufferId {
        BufferId(u32::from_le(self.buffer))
    }

    /// The bytes used.
    #[inline]
    pub const fn region(self) -> Region {
        let (start, bytes) = (u64::from_le(self.start), u64::from_le(self.bytes));
        Region::stored(start, bytes, u64::from_le(self.stride), u64::from_le(self.count))
    }

    /// Whether they are written.
    pub const fn is_write(self) -> bool {
        self.is_write != 0
    }

    /// One past its last byte. This and the next two are only for the accesses of a graph.
    #[inline(never)]
    pub(crate) fn end(&self) -> u64 {
        self.region().inner_end()
    }

    #[doc(hidden)]
    #[inline(never)]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.region().overlaps(other.region())
    }

    #[doc(hidden)]
    #[inline(never)]
    pub fn covers(&self, other: &Self) -> bool {
        self.region().covers(other.region())
    }

    pub(crate) const fn moved_to(self, buffer: BufferId) -> Self {
        Self { buffer: buffer.0.to_le(), ..self }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.is_write <= 1 && self.region().is_canonical()
    }
}

/// What a kernel is to a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum KernelRole {
    /// Any ordinary work.
    Step = 0,
    /// Brings in a batch, or finds that the data has ended, in which case the step does not run.
    Fetch = 1,
    /// Copies a batch out of its staging buffer. The [`Adjuster`](crate::Adjuster) adds these.
    Take = 2,
}

/// A unit of work, opaque but for its cost, its streams and its accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Kernel {
    cost: u64,
    streams: u64,
    first_access: u32,
    end_access: u32,
    role: u8,
}

impl Kernel {
    /// Fills the slots lent to a [`GraphBuilder`](super::GraphBuilder).
    pub const EMPTY: Self = Self::new(0, StreamSet::ALL, 0..0);

    /// A kernel that takes `cost`, in any unit of time, and owns this range of the graph's accesses.
    /// Each kernel's range starts where the one before it ends.
    pub const fn new(cost: u64, streams: StreamSet, accesses: Range<u32>) -> Self {
        Self {
            cost: cost.to_le(),
            streams: streams.0.to_le(),
            first_access: accesses.start.to_le(),
            end_access: accesses.end.to_le(),
            role: KernelRole::Step as u8,
        }
    }

    /// The same kernel in another role.
    #[must_use]
    pub const fn with_role(self, role: KernelRole) -> Self {
        Self { role: role as u8, ..self }
    }

    /// The same kernel at another cost.
    #[must_use]
    pub const fn with_cost(self, cost: u64) -> Self {
        Self { cost: cost.to_le(), ..self }
    }

    /// The same kernel, allowed on these streams.
    #[must_use]
    pub const fn with_streams(self, streams: StreamSet) -> Self {
        Self { streams: streams.0.to_le(), ..self }
    }

    /// What it is to a loop.
    pub const fn role(self) -> KernelRole {
        match self.role {
            0 => KernelRole::Step,
            1 => KernelRole::Fetch,
            _ => KernelRole::Take,
        }
    }

    /// Its expected duration.
    pub const fn cost(self) -> u64 {
        u64::from_le(self.cost)
    }

    /// The streams that it may run on.
    pub const fn streams(self) -> StreamSet {
        StreamSet(u64::from_le(self.streams))
    }

    #[doc(hidden)]
    #[inline]
    pub fn accesses(self) -> Range<usize> {
        u32::from_le(self.first_access) as usize..u32::from_le(self.end_access) as usize
    }

    pub(super) fn is_valid(&self) -> bool {
        self.role <= KernelRole::Take as u8
    }
}
