//! Kernels, buffers, accesses, and the dependencies that follow from them.

mod builder;
mod check;
mod crowds;
mod error;
mod frontier;
mod hull;
mod parts;
mod region;

pub use builder::GraphBuilder;
pub(crate) use crowds::Crowds;
pub use error::GraphError;
pub(crate) use frontier::{Dependencies, Frontier};
pub use parts::{Access, Buffer, BufferKind, Kernel, KernelRole};
pub use region::Region;

use crate::ids::{BufferId, KernelId, StreamId, StreamSet};
use crate::storage::CapacityError;

/// Kernels and the buffers that they use, in the order that gives them their meaning.
///
/// Holding one proves that every access is inside its buffer and that sums of sizes and of costs cannot
/// overflow; later arithmetic relies on that.
#[derive(Clone, Copy, Debug)]
pub struct Graph<'a> {
    buffers: &'a [Buffer],
    kernels: &'a [Kernel],
    accesses: &'a [Access],
    alignment: u64,
    wait_cost: u64,
}

impl<'a> Graph<'a> {
    /// The most buffers, kernels or accesses that a graph can have.
    pub const ENTRY_LIMIT: usize = 1 << 22;
    /// The alignment of feature buffers unless [`with_alignment`](Self::with_alignment) sets another.
    pub const DEFAULT_ALIGNMENT: u64 = 64;

    /// Checks ready-made tables. [`GraphBuilder`] fills them one entry at a time.
    pub fn new(
        buffers: &'a [Buffer],
        kernels: &'a [Kernel],
        accesses: &'a [Access],
    ) -> Result<Self, GraphError> {
        Self::checked(buffers, kernels, accesses, Self::DEFAULT_ALIGNMENT, 0)
    }

    /// The same, with an [alignment](Self::with_alignment) and a [wait cost](Self::with_wait_cost), in one check.
    #[doc(hidden)]
    pub fn checked(
        buffers: &'a [Buffer],
        kernels: &'a [Kernel],
        accesses: &'a [Access],
        alignment: u64,
        wait_cost: u64,
    ) -> Result<Self, GraphError> {
        let graph = Self { buffers, kernels, accesses, alignment, wait_cost };
        graph.check_tables()?;
        graph.check_totals()?;
        graph.check_kernels()?;
        Ok(graph)
    }

    /// Sets the power of two to which feature buffers are aligned and padded.
    pub fn with_alignment(self, alignment: u64) -> Result<Self, GraphError> {
        let graph = Self { alignment, ..self };
        graph.check_totals().map(|()| graph)
    }

    /// Sets the delay between a kernel's end and the start of one that waits for it on another stream.
    pub fn with_wait_cost(self, wait_cost: u64) -> Result<Self, GraphError> {
        let graph = Self { wait_cost, ..self };
        graph.check_totals().map(|()| graph)
    }

    /// The same graph with its kernels allowed on other streams: each that has a stream in `pins` is pinned to it.
    /// The kernels are copied into `slots`.
    #[doc(hidden)]
    pub fn with_pins(self, pins: &[Option<StreamId>], slots: &'a mut [Kernel]) -> Result<Self, GraphError> {
        CapacityError::check("kernels", self.kernels.len() as u64, slots.len())?;
        let kernels = &mut slots[..self.kernels.len()];
        kernels.copy_from_slice(self.kernels);
        for ((entry, pin), kernel) in kernels.iter_mut().zip(pins).zip(self.kernel_ids()) {
            match *pin {
                Some(stream) if stream.index() >= StreamSet::LIMIT => {
                    return Err(GraphError::NoStream { kernel });
                }
                Some(stream) => *entry = entry.with_streams(StreamSet::NONE.with(stream)),
                None => (),
            }
        }
        Ok(Self { kernels, ..self })
    }

    /// The buffers, indexed by [`BufferId`].
    pub fn buffers(&self) -> &'a [Buffer] {
        self.buffers
    }

    /// The kernels, indexed by [`KernelId`].
    pub fn kernels(&self) -> &'a [Kernel] {
        self.kernels
    }

    /// What `kernel` reads and writes; nothing, if the graph has no such kernel.
    #[inline]
    pub fn accesses(&self, kernel: KernelId) -> &'a [Access] {
        self.kernels
            .get(kernel.index())
            .and_then(|kernel| self.accesses.get(kernel.accesses()))
            .unwrap_or_default()
    }

    /// A buffer of which `kernel` writes some bytes and also declares them a second time, as an update in
    /// place does. Such a kernel cannot be given a separate reference for each access.
    #[doc(hidden)]
    pub fn self_overlap(&self, kernel: KernelId) -> Option<BufferId> {
        let accesses = self.accesses(kernel).iter().enumerate();
        accesses.clone().filter(|(_, access)| access.is_write()).find_map(|(at, write)| {
            let mut others = accesses.clone().filter(|&(other, _)| other != at);
            others
                .any(|(_, other)| other.buffer() == write.buffer() && write.overlaps(other))
                .then_some(write.buffer())
        })
    }

    /// The alignment of feature buffers.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// The bytes that `copies` copies of `buffer` span, each starting at the first aligned offset after the one before.
    /// It is 0 if the graph has no such buffer, and `u64::MAX` if it overflows.
    pub fn ring_bytes(&self, buffer: BufferId, copies: u32) -> u64 {
        let Some(&entry) = self.buffers.get(buffer.index()) else { return 0 };
        self.padded_bytes(entry).saturating_mul(copies.saturating_sub(1).into()).saturating_add(entry.bytes())
    }

    /// The size of one of its buffers, rounded up to the alignment.
    pub(crate) fn padded_bytes(&self, entry: Buffer) -> u64 {
        (entry.bytes() + (self.alignment - 1)) & !(self.alignment - 1)
    }

    /// The cost of a wait, in the unit of the kernels' costs.
    pub fn wait_cost(&self) -> u64 {
        self.wait_cost
    }

    /// Whether running `steps` steps in one launch takes a loop: if there are several, or the data can end.
    pub fn needs_loop(&self, steps: u32) -> bool {
        steps > 1 || self.kernels.iter().any(|kernel| kernel.role() == KernelRole::Fetch)
    }

    pub(crate) fn with_role(&self, role: KernelRole) -> impl DoubleEndedIterator<Item = KernelId> + use<'a> {
        let kernels = self.kernels;
        self.kernel_ids().filter(move |kernel| kernels[kernel.index()].role() == role)
    }

    /// The first ordinary kernel that uses the same buffer as `access`, one of the two writing.
    pub(crate) fn first_step_against(&self, access: &Access) -> Option<KernelId> {
        let conflicts =
            |other: &Access| other.buffer() == access.buffer() && (other.is_write() || access.is_write());
        self.with_role(KernelRole::Step).find(|&kernel| self.accesses(kernel).iter().any(conflicts))
    }

    pub(crate) fn kernel_ids(&self) -> impl DoubleEndedIterator<Item = KernelId> + use<> {
        (0..self.kernels.len() as u32).map(KernelId)
    }

    /// The kernels' accesses, one kernel after another.
    pub fn all_accesses(&self) -> &'a [Access] {
        self.accesses
    }

    /// The feature buffers of which `kernel` uses at least one byte, perhaps with repeats.
    pub(crate) fn features_used(&self, kernel: KernelId) -> impl Iterator<Item = usize> + use<'a> {
        let buffers = self.buffers;
        let used = self.accesses(kernel).iter().filter(|access| !access.region().is_empty());
        used.map(|access| access.buffer().index())
            .filter(move |&buffer| buffers.get(buffer).is_some_and(|entry| entry.is_feature()))
    }
}
