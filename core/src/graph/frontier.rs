//! Finds each kernel's dependencies on demand. Storing them could take quadratic room.

use core::cell::Cell;
use core::ops::Range;

use super::{Access, Graph};
use crate::ids::KernelId;
use crate::max_tree::MaxTree;
use crate::sort::sort_indices;
use crate::storage::{Carver, zero};

/// Visit the kernels in any order that is equivalent to the graph's, and [`visit`](Self::visit) reports
/// predecessors; visit them in the reverse of one, and it reports successors.
pub(crate) trait Dependencies {
    /// Sorts the accesses; needed once.
    fn index(&mut self);

    /// Forgets every visit.
    fn restart(&mut self);

    /// Reports the visited kernels that conflict with `kernel`, perhaps more than once. What it leaves out follows by
    /// transitivity, or weighs no more than a kernel of the same stream that it reports.
    fn visit(&mut self, kernel: KernelId, conflict: &mut dyn FnMut(usize));

    /// Ends the visit of `kernel`, with the number of which the caller wants the greatest on each stream.
    fn weigh(&mut self, kernel: KernelId, stream: usize, weight: u64);
}

/// The accesses of visited kernels that no later write has covered.
pub(crate) struct Frontier<'a> {
    pub(super) graph: &'a Graph<'a>,
    /// For each slot, its access; sorted by buffer, then reads before writes, then start.
    pub(super) access_at: &'a mut [u32],
    pub(super) slot_of: &'a mut [u32],
    /// For each slot in the frontier, its kernel.
    pub(super) kernel_at: &'a mut [u32],
    /// The first slot of each buffer's reads and of its writes.
    sections: &'a mut [u32],
    ends: MaxTree<'a>,
}

pub(super) fn section(access: &Access) -> usize {
    2 * access.buffer().index() + usize::from(access.is_write())
}

impl Dependencies for Frontier<'_> {
    fn index(&mut self) {
        let accesses = self.graph.all_accesses();
        sort_indices(self.access_at, |access| {
            (section(&accesses[access]), accesses[access].region().start())
        });
        zero(self.sections);
        for (&access, slot) in self.access_at.iter().zip(0..) {
            self.slot_of[access as usize] = slot;
            self.sections[section(&accesses[access as usize]) + 1] = slot + 1;
        }
        for section in 1..self.sections.len() {
            self.sections[section] = self.sections[section].max(self.sections[section - 1]);
        }
    }

    fn restart(&mut self) {
        self.ends.clear();
    }

    fn visit(&mut self, kernel: KernelId, conflict: &mut dyn FnMut(usize)) {
        self.visit_some(kernel, |_, _| true, conflict);
    }

    fn weigh(&mut self, _: KernelId, _: usize, _: u64) {}
}

impl<'a> Frontier<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        let accesses = graph.all_accesses().len();
        Self {
            graph,
            access_at: carver.table(accesses),
            slot_of: carver.table(accesses),
            kernel_at: carver.table(accesses),
            sections: carver.table(2 * graph.buffers().len() + 1),
            ends: MaxTree::carve(carver, accesses),
        }
    }

    pub(super) fn slots(&self, section: usize) -> Range<usize> {
        self.sections[section] as usize..self.sections[section + 1] as usize
    }

    pub(super) fn access(&self, slot: usize) -> &'a Access {
        &self.graph.all_accesses()[self.access_at[slot] as usize]
    }

    /// Everything conflicts with writes, and a write with reads too.
    pub(super) fn sections_against(access: &Access) -> Range<usize> {
        let writes = section(access) | 1;
        writes - usize::from(access.is_write())..writes + 1
    }

    /// Visits those accesses of `kernel` that are `chosen`.
    pub(super) fn visit_some(
        &mut self,
        kernel: KernelId,
        chosen: impl Fn(&Self, &Access) -> bool,
        conflict: &mut dyn FnMut(usize),
    ) {
        let (accesses, own) = (self.graph.all_accesses(), self.graph.kernels()[kernel.index()].accesses());
        let counts =
            |frontier: &Self, access: &Access| !access.region().is_empty() && chosen(frontier, access);
        for access in self.graph.accesses(kernel) {
            if counts(self, access) {
                for section in Self::sections_against(access) {
                    self.search(section, access, conflict);
                }
            }
        }
        for access in own {
            if counts(self, &accesses[access]) {
                let slot = self.slot_of[access] as usize;
                self.kernel_at[slot] = kernel.0;
                self.ends.insert(slot, accesses[access].end());
            }
        }
    }

    /// Visits the accesses of `kernel` to `chosen` buffers, and reports each conflict as a kernel and a buffer.
    pub fn visit_by_buffer(
        &mut self,
        kernel: KernelId,
        chosen: impl Fn(usize) -> bool,
        conflict: &mut dyn FnMut(usize, usize),
    ) {
        // An access is searched for straight after it is chosen.
        let buffer = Cell::new(0);
        let choose = |_: &Self, access: &Access| {
            buffer.set(access.buffer().index());
            chosen(buffer.get())
        };
        self.visit_some(kernel, choose, &mut |other| conflict(other, buffer.get()));
    }

    fn search(&mut self, section: usize, access: &Access, conflict: &mut dyn FnMut(usize)) {
        let mut slots = self.starting_before(access.end(), section);
        let (accesses, access_at) = (self.graph.all_accesses(), &*self.access_at);
        let at = move |slot: usize| &accesses[access_at[slot] as usize];
        let end_at = move |slot: usize| at(slot).end();
        while let Some(slot) = self.ends.next_above(&mut slots, access.region().start(), &end_at) {
            let other = at(slot);
            if access.overlaps(other) {
                conflict(self.kernel_at[slot] as usize);
                if access.is_write() && access.covers(other) {
                    self.ends.remove(slot, &end_at);
                }
            }
        }
    }

    #[inline(never)]
    fn starting_before(&self, end: u64, section: usize) -> Range<usize> {
        let slots = self.slots(section);
        let (first, candidates) = (slots.start, &self.access_at[slots]);
        let start = |access: u32| self.graph.all_accesses()[access as usize].region().start();
        first..first + candidates.partition_point(|&other| start(other) < end)
    }
}
