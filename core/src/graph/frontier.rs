//! Finds each kernel's dependencies on demand. Storing them could take quadratic room.

use super::{Access, Graph};
use crate::ids::KernelId;
use crate::max_tree::MaxTree;
use crate::storage::{Carver, sort_indices};

/// The accesses of visited kernels that no later write has covered.
///
/// Visit the kernels in any order that is equivalent to the graph's, and [`visit`](Self::visit) reports
/// predecessors; visit them in the reverse of one, and it reports successors. What it leaves out follows
/// by transitivity.
pub(crate) struct Frontier<'a> {
    graph: Graph<'a>,
    /// For each slot, its access; sorted by buffer, then reads before writes, then start.
    access_at: &'a mut [u32],
    slot_of: &'a mut [u32],
    /// For each slot in the frontier, its kernel.
    kernel_at: &'a mut [u32],
    /// The first slot of each buffer's reads and of its writes.
    sections: &'a mut [u32],
    ends: MaxTree<'a>,
}

fn section(access: Access) -> usize {
    2 * access.buffer().index() + usize::from(access.is_write())
}

impl<'a> Frontier<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: Graph<'a>) -> Self {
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
        sort_indices(self.access_at, |access| (section(accesses[access]), accesses[access].region().start()));
        self.sections.fill(0);
        for (&access, slot) in self.access_at.iter().zip(0..) {
            self.slot_of[access as usize] = slot;
            self.sections[section(accesses[access as usize]) + 1] = slot + 1;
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
    pub fn visit(&mut self, kernel: KernelId, mut conflict: impl FnMut(usize)) {
        let accesses = self.graph.all_accesses();
        let own = self.graph.kernels()[kernel.index()].accesses();
        let own = own.filter(|&access| !accesses[access].region().is_empty());
        for access in own.clone().map(|access| accesses[access]) {
            let reads = 2 * access.buffer().index();
            self.search(reads + 1, access, &mut conflict);
            if access.is_write() {
                self.search(reads, access, &mut conflict);
            }
        }
        for access in own {
            let slot = self.slot_of[access] as usize;
            self.kernel_at[slot] = kernel.0;
            self.ends.set(slot, accesses[access].region().end());
        }
    }

    fn search(&mut self, section: usize, access: Access, conflict: &mut impl FnMut(usize)) {
        let region = access.region();
        let region_of = |access: u32| self.graph.all_accesses()[access as usize].region();
        let first = self.sections[section] as usize;
        let candidates = &self.access_at[first..self.sections[section + 1] as usize];
        let mut slots =
            first..first + candidates.partition_point(|&other| region_of(other).start() < region.end());
        while let Some(slot) = self.ends.next_above(&mut slots, region.start()) {
            let other = region_of(self.access_at[slot]);
            if region.overlaps(other) {
                conflict(self.kernel_at[slot] as usize);
                if access.is_write() && region.covers(other) {
                    self.ends.set(slot, 0);
                }
            }
        }
    }
}
