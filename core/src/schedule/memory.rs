//! Follows the arena's bytes while kernels are taken in some order.

use bytemuck::{Pod, Zeroable};

use crate::arena::{each_fetched, padded};
use crate::graph::Graph;
use crate::ids::KernelId;
use crate::storage::Carver;

/// The different times at which freed bytes are remembered to come free. Older ones count as later than they are.
const LOTS: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Use {
    bytes: u64,
    /// When its bytes come free of what had them before, and when its accesses so far are over.
    ready: u64,
    over: u64,
    accesses_left: u32,
    is_alive: u32,
}

/// A budget of bytes, with no addresses: packing comes close enough to the most that are alive at once.
pub(super) struct Ledger<'a> {
    graph: &'a Graph<'a>,
    uses: &'a mut [Use],
    /// The bytes that no buffer has, as (from when, how many), earliest first.
    free: heapless::Vec<(u64, u64), LOTS>,
}

impl<'a> Ledger<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        Self { graph, uses: carver.table(graph.buffers().len()), free: heapless::Vec::new() }
    }

    pub fn begin(&mut self, budget: u64) {
        let (graph, uses) = (self.graph, &mut *self.uses);
        for (entry, buffer) in uses.iter_mut().zip(graph.buffers()) {
            *entry = Use {
                bytes: if buffer.is_feature() { padded(graph, buffer.bytes()) } else { 0 },
                ..Use::zeroed()
            };
        }
        each_fetched(graph, &mut |buffer| uses[buffer].bytes = 0);
        graph
            .kernel_ids()
            .flat_map(|kernel| graph.features_used(kernel))
            .for_each(|buffer| uses[buffer].accesses_left += 1);
        self.free = heapless::Vec::from_array([(0, budget)]);
    }

    /// Returns the bytes of the buffers that `kernel` is the first to use.
    pub fn enter(&mut self, kernel: KernelId) -> u64 {
        let mut born = 0;
        for buffer in self.graph.features_used(kernel) {
            let entry = &mut self.uses[buffer];
            if entry.is_alive == 0 {
                (entry.is_alive, entry.ready, born) = (1, u64::MAX, born + entry.bytes);
            }
        }
        born
    }

    /// Tells `on_death` the bytes of each buffer that `kernel` is the last to use, and when all its uses are over.
    pub fn leave(&mut self, kernel: KernelId, finish: u64, mut on_death: impl FnMut(&mut Self, u64, u64)) {
        for buffer in self.graph.features_used(kernel) {
            let entry = &mut self.uses[buffer];
            (entry.over, entry.accesses_left) = (entry.over.max(finish), entry.accesses_left - 1);
            if let Use { bytes: bytes @ 1.., over, accesses_left: 0, .. } = *entry {
                on_death(self, bytes, over);
            }
        }
    }

    /// When a kernel that has entered, with so many new bytes, can have all its buffers; `None` if it never can.
    pub fn ready(&self, kernel: KernelId, born: u64) -> Option<u64> {
        let older = self
            .graph
            .features_used(kernel)
            .map(|buffer| self.uses[buffer].ready)
            .filter(|&ready| ready != u64::MAX);
        let mut totals = self.free.iter().scan(0, |total, &(time, bytes)| {
            *total += bytes;
            Some((time, *total))
        });
        let own = if born == 0 { 0 } else { totals.find(|&(_, total)| total >= born)?.0 };
        Some(older.fold(own, u64::max))
    }

    /// Gives it the bytes that came free last before its `start`, and leaves the earlier ones to others.
    pub fn take(&mut self, kernel: KernelId, mut born: u64, start: u64) {
        let mut ready = 0;
        for (time, bytes) in self.free.iter_mut().rev().filter(|(time, _)| *time <= start) {
            let share = born.min(*bytes);
            (*bytes, born, ready) =
                (*bytes - share, born - share, if share > 0 { ready.max(*time) } else { ready });
        }
        self.free.retain(|&(_, bytes)| bytes > 0);
        for buffer in self.graph.features_used(kernel) {
            let own = &mut self.uses[buffer].ready;
            *own = if *own == u64::MAX { ready } else { *own };
        }
    }

    pub fn give(&mut self, bytes: u64, time: u64) {
        if self.free.is_full() {
            self.free[0].1 += self.free[1].1;
            self.free[0].0 = self.free.remove(1).0;
        }
        _ = self.free.insert(self.free.partition_point(|&(other, _)| other <= time), (time, bytes));
    }
}
