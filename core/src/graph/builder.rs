//! Fills a graph's tables one entry at a time.

use super::{Access, Buffer, Graph, GraphError, Kernel, KernelRole};
use crate::ids::{BufferId, KernelId, StreamSet};
use crate::storage::CapacityError;

/// Builds a [`Graph`] in lent slots. A call that fails changes nothing.
#[derive(Debug)]
pub struct GraphBuilder<'a> {
    buffers: Slots<'a, Buffer>,
    kernels: Slots<'a, Kernel>,
    accesses: Slots<'a, Access>,
}

impl<'a> GraphBuilder<'a> {
    /// An empty graph that can grow to the lengths of these slices.
    pub const fn new(
        buffers: &'a mut [Buffer],
        kernels: &'a mut [Kernel],
        accesses: &'a mut [Access],
    ) -> Self {
        Self {
            buffers: Slots { what: "buffers", slots: buffers, len: 0 },
            kernels: Slots { what: "kernels", slots: kernels, len: 0 },
            accesses: Slots { what: "accesses", slots: accesses, len: 0 },
        }
    }

    /// Adds a buffer.
    pub fn buffer(&mut self, buffer: Buffer) -> Result<BufferId, CapacityError> {
        self.buffers.extend(&[buffer]).map(BufferId)
    }

    /// Adds a kernel, which in effect runs after all that were added before it.
    pub fn kernel(
        &mut self,
        cost: u64,
        streams: StreamSet,
        accesses: &[Access],
    ) -> Result<KernelId, CapacityError> {
        self.add(KernelRole::Step, cost, streams, accesses)
    }

    /// Adds a kernel that brings in a batch; see [`KernelRole::Fetch`].
    pub fn fetch(
        &mut self,
        cost: u64,
        streams: StreamSet,
        accesses: &[Access],
    ) -> Result<KernelId, CapacityError> {
        self.add(KernelRole::Fetch, cost, streams, accesses)
    }

    pub(crate) fn add(
        &mut self,
        role: KernelRole,
        cost: u64,
        streams: StreamSet,
        accesses: &[Access],
    ) -> Result<KernelId, CapacityError> {
        self.kernels.check_room(1)?;
        let first = self.accesses.extend(accesses)?;
        let kernel = Kernel::new(cost, streams, first..self.accesses.len as u32).with_role(role);
        self.kernels.extend(&[kernel]).map(KernelId)
    }

    /// The accesses of the kernel that was added last.
    pub(crate) fn last_accesses(&mut self) -> &mut [Access] {
        &mut self.accesses.slots[self.kernels.slots[self.kernels.len - 1].accesses()]
    }

    /// Checks what was added.
    pub fn finish(self) -> Result<Graph<'a>, GraphError> {
        self.finish_with(Graph::DEFAULT_ALIGNMENT, 0)
    }

    pub(crate) fn finish_with(self, alignment: u64, wait_cost: u64) -> Result<Graph<'a>, GraphError> {
        let Self { buffers, kernels, accesses } = self;
        Graph::checked(
            buffers.into_filled(),
            kernels.into_filled(),
            accesses.into_filled(),
            alignment,
            wait_cost,
        )
    }
}

#[derive(Debug)]
struct Slots<'a, T> {
    what: &'static str,
    slots: &'a mut [T],
    len: usize,
}

impl<'a, T: Copy> Slots<'a, T> {
    fn check_room(&self, more: usize) -> Result<(), CapacityError> {
        CapacityError::check(self.what, (self.len + more) as u64, self.slots.len().min(Graph::ENTRY_LIMIT))
    }

    /// Returns the position of the first new entry.
    fn extend(&mut self, entries: &[T]) -> Result<u32, CapacityError> {
        self.check_room(entries.len())?;
        let first = self.len;
        self.len += entries.len();
        self.slots[first..self.len].copy_from_slice(entries);
        Ok(first as u32)
    }

    fn into_filled(self) -> &'a [T] {
        &self.slots[..self.len]
    }
}
