//! Finds dependencies in nearly linear time even where very many kernels write one buffer.
//!
//! N kernels that each read what N others wrote have N² dependencies, but a pass needs only the one on each stream that
//! weighs most, such as the last to finish. So a crowded buffer's reads, and its writes, form a binary tree in which
//! each subtree knows its hull and its heaviest kernels. A search skips a subtree that is elsewhere, or too light.

use core::ops::Range;

use super::frontier::section;
use super::{Access, Dependencies, Frontier, Graph};
use crate::ids::KernelId;
use crate::sort::sort_by_key;
use crate::storage::{Carver, Grid};

/// A buffer with more writes than this is crowded. With fewer, the frontier is faster.
const CROWD: usize = 128;

/// A [`Frontier`], whose slots of crowded buffers are sorted and searched as trees instead. The root of a range of slots
/// is its middle one.
pub(crate) struct Crowds<'a> {
    frontier: Frontier<'a>,
    /// For each slot, the hull of its subtree, and the heaviest kernel there on each stream.
    hulls: &'a mut [Access],
    heaviest: Grid<'a>,
    /// For each kernel, its stream, and its weight plus one; 0 until it is weighed. One more entry stands for no kernel.
    streams: &'a mut [u32],
    weights: &'a mut [u64],
    /// For each stream, the heaviest kernel that is known to conflict with the one being visited.
    found: &'a mut [u32],
}

/// The root of a subtree, and the subtrees below it.
fn split(slots: &Range<usize>) -> Option<(usize, [Range<usize>; 2])> {
    let root = slots.start.midpoint(slots.end);
    (!slots.is_empty()).then_some((root, [slots.start..root, root + 1..slots.end]))
}

impl<'a> Crowds<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize) -> Self {
        let (accesses, kernels) = (graph.all_accesses().len(), graph.kernels().len());
        let slots = if accesses > CROWD { accesses } else { 0 };
        Self {
            frontier: Frontier::carve(carver, graph),
            hulls: carver.table(slots),
            heaviest: carver.grid(slots, streams),
            streams: carver.table(kernels + 1),
            weights: carver.table(kernels + 1),
            found: carver.table(streams),
        }
    }

    fn no_kernel(&self) -> u32 {
        self.frontier.graph.kernels().len() as u32
    }

    fn weight(&self, kernel: u32) -> u64 {
        self.weights[kernel as usize]
    }

    /// The slots of a section, if its buffer is crowded.
    fn tree(&self, section: usize) -> Option<Range<usize>> {
        is_crowded(&self.frontier, section).then(|| self.frontier.slots(section))
    }

    fn sections(&self) -> Range<usize> {
        0..2 * self.frontier.graph.buffers().len()
    }

    /// Returns the hull of the subtree, unless it has no bytes.
    fn find_hulls(&mut self, slots: &Range<usize>, pitch: u64) -> Option<Access> {
        let (root, [low, high]) = split(slots)?;
        let own = Some(*self.frontier.access(root)).filter(|access| !access.region().is_empty());
        let hull = [self.find_hulls(&low, pitch), own, self.find_hulls(&high, pitch)]
            .into_iter()
            .flatten()
            .reduce(|a, b| a.hull(b, pitch));
        self.hulls[root] = hull.unwrap_or(Access::EMPTY);
        hull
    }

    fn search(&mut self, slots: &Range<usize>, access: &Access) {
        let Some((root, mut subtrees)) = split(slots) else { return };
        let mut rivals = self.heaviest.row(root).iter().zip(&*self.found);
        let Some(stream) = rivals.position(|(&best, &found)| self.weight(best) > self.weight(found)) else {
            return;
        };
        if !access.overlaps(&self.hulls[root]) {
            return;
        }
        let kernel = self.frontier.kernel_at[root];
        if self.weight(kernel) > 0 && access.overlaps(self.frontier.access(root)) {
            let found = &mut self.found[self.streams[kernel as usize] as usize];
            *found = heavier(self.weights, *found, kernel);
        }
        // What is found in the heavier subtree mostly rules out the other.
        let weight = |slots| split(slots).map(|(root, _)| self.weight(self.heaviest.row(root)[stream]));
        if weight(&subtrees[0]) < weight(&subtrees[1]) {
            subtrees.reverse();
        }
        subtrees.iter().for_each(|slots| self.search(slots, access));
    }
}

fn is_crowded(frontier: &Frontier<'_>, section: usize) -> bool {
    frontier.slots(section | 1).len() > CROWD
}

fn heavier(weights: &[u64], known: u32, other: u32) -> u32 {
    if weights[other as usize] > weights[known as usize] { other } else { known }
}

impl Dependencies for Crowds<'_> {
    fn index(&mut self) {
        self.frontier.index();
        let graph = self.frontier.graph;
        for section in self.sections() {
            let Some(slots) = self.tree(section) else { continue };
            let Frontier { access_at, slot_of, .. } = &mut self.frontier;
            sort_by_key(&mut access_at[slots.clone()], |&at| {
                (graph.all_accesses()[at as usize].locality(), at)
            });
            slots.clone().for_each(|slot| slot_of[access_at[slot] as usize] = slot as u32);
            let users = self.frontier.slots(section & !1).chain(self.frontier.slots(section | 1));
            let pitch = users.filter_map(|slot| self.frontier.access(slot).region().pitch()).max();
            self.find_hulls(&slots, pitch.unwrap_or(0));
        }
        for (entry, kernel) in graph.kernels().iter().zip(0..) {
            let Frontier { kernel_at, slot_of, .. } = &mut self.frontier;
            entry.accesses().for_each(|at| kernel_at[slot_of[at] as usize] = kernel);
        }
    }

    fn restart(&mut self) {
        self.frontier.restart();
        self.weights.fill(0);
        let no_kernel = self.no_kernel();
        for section in self.sections() {
            self.tree(section)
                .into_iter()
                .flatten()
                .for_each(|slot| self.heaviest.row_mut(slot).fill(no_kernel));
        }
    }

    fn visit(&mut self, kernel: KernelId, conflict: &mut dyn FnMut(usize)) {
        let is_sparse = |frontier: &Frontier<'_>, access: &Access| !is_crowded(frontier, section(access));
        let may_conflict =
            |frontier: &Frontier<'_>, access: &Access| !frontier.slots(section(access) | 1).is_empty();
        self.frontier.visit_some(
            kernel,
            |frontier, access| may_conflict(frontier, access) && is_sparse(frontier, access),
            conflict,
        );
        let accesses = self.frontier.graph.accesses(kernel);
        if accesses.iter().all(|access| is_sparse(&self.frontier, access)) {
            return;
        }
        let no_kernel = self.no_kernel();
        self.found.fill(no_kernel);
        for access in accesses {
            for section in Frontier::sections_against(access) {
                self.search(&self.tree(section).unwrap_or_default(), access);
            }
        }
        self.found.iter().filter(|&&found| found != no_kernel).for_each(|&found| conflict(found as usize));
    }

    fn weigh(&mut self, kernel: KernelId, stream: usize, weight: u64) {
        (self.streams[kernel.index()], self.weights[kernel.index()]) = (stream as u32, weight + 1);
        let graph = self.frontier.graph;
        for at in graph.kernels()[kernel.index()].accesses() {
            let Some(mut slots) = self.tree(section(&graph.all_accesses()[at])) else { continue };
            let slot = self.frontier.slot_of[at] as usize;
            while let Some((root, [low, high])) = split(&slots).filter(|_| slots.contains(&slot)) {
                let heaviest = &mut self.heaviest.row_mut(root)[stream];
                *heaviest = heavier(self.weights, *heaviest, kernel.0);
                slots = if slot < root { low } else { high };
            }
        }
    }
}
