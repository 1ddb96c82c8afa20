//! Kernels, buffers, accesses, and the dependencies that follow from them.

mod builder;
mod error;
mod frontier;
mod parts;
mod region;

pub use builder::GraphBuilder;
pub use error::GraphError;
pub(crate) use frontier::Frontier;
pub use parts::{Access, Buffer, BufferKind, Kernel, KernelRole};
pub use region::Region;

use crate::ids::{BufferId, KernelId, StreamSet};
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
        for (what, len) in
            [("buffers", buffers.len()), ("kernels", kernels.len()), ("accesses", accesses.len())]
        {
            CapacityError::check(what, len as u64, Self::ENTRY_LIMIT)?;
        }
        let end = kernels
            .iter()
            .map(|kernel| kernel.accesses())
            .try_fold(0, |end, range| (range.start == end && range.end >= end).then_some(range.end));
        if end != Some(accesses.len()) {
            return Err(GraphError::AccessRanges);
        }
        let graph = Self { buffers, kernels, accesses, alignment: Self::DEFAULT_ALIGNMENT, wait_cost: 0 };
        let graph = graph.check_totals()?;
        graph.kernel_ids().try_for_each(|kernel| graph.check_kernel(kernel))?;
        Ok(graph)
    }

    /// Sets the power of two to which feature buffers are aligned and padded.
    pub fn with_alignment(self, alignment: u64) -> Result<Self, GraphError> {
        if !alignment.is_power_of_two() {
            return Err(GraphError::Alignment { alignment });
        }
        Self { alignment, ..self }.check_totals()
    }

    /// Sets the delay between a kernel's end and the start of one that waits for it on another stream.
    pub fn with_wait_cost(self, wait_cost: u64) -> Result<Self, GraphError> {
        Self { wait_cost, ..self }.check_totals()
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
        self.kernels.get(kernel.index()).map_or(&[], |kernel| &self.accesses[kernel.accesses()])
    }

    /// A buffer of which `kernel` writes some bytes and also declares them a second time, as an update in
    /// place does. Such a kernel cannot be given a separate reference for each access.
    pub fn self_overlap(&self, kernel: KernelId) -> Option<BufferId> {
        let accesses = self.accesses(kernel).iter().enumerate();
        accesses.clone().filter(|(_, access)| access.is_write()).find_map(|(at, write)| {
            let mut others = accesses.clone().filter(|&(other, _)| other != at);
            others
                .any(|(_, other)| other.buffer() == write.buffer() && write.region().overlaps(other.region()))
                .then_some(write.buffer())
        })
    }

    /// The alignment of feature buffers.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// The cost of a wait, in the unit of the kernels' costs.
    pub fn wait_cost(&self) -> u64 {
        self.wait_cost
    }

    /// Whether running `steps` steps in one launch takes a loop: if there are several, or the data can end.
    pub fn needs_loop(&self, steps: u32) -> bool {
        steps > 1 || self.with_role(KernelRole::Fetch).next().is_some()
    }

    pub(crate) fn with_role(&self, role: KernelRole) -> impl DoubleEndedIterator<Item = KernelId> + use<'a> {
        let kernels = self.kernels;
        self.kernel_ids().filter(move |kernel| kernels[kernel.index()].role() == role)
    }

    pub(crate) fn kernel_ids(&self) -> impl DoubleEndedIterator<Item = KernelId> + use<> {
        (0..self.kernels.len() as u32).map(KernelId)
    }

    pub(crate) fn all_accesses(&self) -> &'a [Access] {
        self.accesses
    }

    /// The feature buffers of which `kernel` uses at least one byte, perhaps with repeats.
    pub(crate) fn features_used(&self, kernel: KernelId) -> impl Iterator<Item = usize> + use<'a> {
        let buffers = self.buffers;
        let used = self.accesses(kernel).iter().filter(|access| !access.region().is_empty());
        used.map(|access| access.buffer().index()).filter(move |&buffer| buffers[buffer].is_feature())
    }

    fn check_kernel(&self, kernel: KernelId) -> Result<(), GraphError> {
        if self.kernels[kernel.index()].streams() == StreamSet::NONE {
            return Err(GraphError::NoStream { kernel });
        }
        for access in self.accesses(kernel) {
            let (buffer, end) = (access.buffer(), access.region().end());
            let target =
                self.buffers.get(buffer.index()).ok_or(GraphError::UnknownBuffer { kernel, buffer })?;
            if end > target.bytes() {
                return Err(GraphError::OutOfBounds { kernel, buffer, end, bytes: target.bytes() });
            }
            if access.is_write() && matches!(target.kind(), BufferKind::Input | BufferKind::Constant) {
                return Err(GraphError::ReadOnly { kernel, buffer });
            }
        }
        Ok(())
    }

    fn check_totals(self) -> Result<Self, GraphError> {
        if let Some(at) =
            first_overflow(self.buffers.iter().map(|b| b.bytes().saturating_add(self.alignment)))
        {
            return Err(GraphError::SizeOverflow { buffer: BufferId(at) });
        }
        if let Some(at) = first_overflow(self.kernels.iter().map(|k| k.cost().saturating_add(self.wait_cost)))
        {
            return Err(GraphError::CostOverflow { kernel: KernelId(at) });
        }
        Ok(self)
    }
}

/// The position at which the running sum leaves 63 bits, so that any two such sums can still be added.
fn first_overflow(mut terms: impl Iterator<Item = u64>) -> Option<u32> {
    let mut total = 0u64;
    let at = terms.position(|term| {
        total = total.saturating_add(term);
        total >> 63 == 1
    });
    at.map(|at| at as u32)
}
