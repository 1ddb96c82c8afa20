//! Finds each kernel's dependencies on demand. Storing them could take quadratic room.

use core::ops::Range;

use super::{Access, Graph};
use crate::ids::KernelId;
use crate::max_tree::MaxTree;
use crate::sort::sort_indices;
use crate::storage::Carver;

/// The accesses of visited kernels that no later write has covered.
///
/// Visit the kernels in any order that is equivalent to the graph's, and [`visit`](Self::visit) reports
/// predecessors; visit them in the reverse of one, and it reports successors. What it leaves out follows
/// by transitivity.
pub(crate) struct Frontier<'a> {
    graph: &'a Graph<'a>,
    /// For each slot, its access; sorted by buffer, then reads before writes, then start.
    access_at: &'a mut [u32],
    slot_of: &'a mut [u32],
    /// For each slot in the frontier, its kernel.
    kernel_at: &'a mut [u32],
    /// The first slot of each buffer's reads and of its writes.
    sections: &'a mut [u32],
    ends: MaxTree<'a>,
}

fn section(access: &Access) -> usize {
    2 * access.buffer().index() + usize::from(access.is_write())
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

    /// Sorts the accesses; needed once.
    pub fn index(&mut self) {
        let accesses = self.graph.all_accesses();
        sort_indices(self.access_at, |access| {
            (section(&accesses[access]), accesses[access].region().start())
        });
        self.sections.fill(0);
        for (&access, slot) in self.access_at.iter().zip(0..) {
            self.slot_of[access as usize] = slot;
            self.sections[section(&accesses[access as usize]) + 1] = slot + 1;
        }
        for section in 1..self.sections.len() {
            self.sections[section] = self.sections[section].max(self.sections[section - 1]);
        }
    }

    /// Forgets every visit.
    pub fn restart(&mut self) {
        self.ends.clear();
    }

    /// Reports the visited kernels that conflict with `kernel`, perhaps more than once, and adds it.
    pub fn visit(&mut self, kernel: KernelId, conflict: &mut dyn FnMut(usize)) {
        let (accesses, own) = (self.graph.all_accesses(), self.graph.kernels()[kernel.index()].accesses());
        for access in self.graph.accesses(kernel).iter().filter(|access| !access.region().is_empty()) {
            // Everything conflicts with writes, and a write with reads too.
            let writes = section(access) | 1;
            for section in writes - usize::from(access.is_write())..writes + 1 {
                self.search(section, access, conflict);
            }
        }
        for access in own.filter(|&access| !accesses[access].region().is_empty()) {
            let slot = self.slot_of[access] as usize;
            self.kernel_at[slot] = kernel.0;
            self.ends.insert(slot, accesses[access].end());
        }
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
        let first = self.sections[section] as usize;
        let candidates = &self.access_at[first..self.sections[section + 1] as usize];
        let start = |access: u32| self.graph.all_accesses()[access as usize].region().start();
        first..first + candidates.partition_point(|&other| start(other) < end)
    }
}
