//! A cyclic schedule: the order in which each stream takes its kernels, step after step.

use bytemuck::{Pod, Zeroable};

use super::precedence::{Distance, Edge};
use crate::graph::Graph;
use crate::storage::Carver;

/// The stream of a kernel that has none yet. No wait is charged on its edges.
pub(super) const UNASSIGNED: u32 = u32::MAX;

/// A kernel's place in its stream's circular list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slot {
    /// When it starts in step 0. In each later step, it starts a period later.
    pub start: i64,
    pub stream: u32,
    previous: u32,
    next: u32,
    /// The previous kernel of step s is followed by this one of step s + `steps`. They add up to 1 round a list.
    pub steps: i32,
}

impl Slot {
    pub fn previous(&self) -> usize {
        self.previous as usize
    }
}

#[derive(Default)]
pub(super) struct Schedule<'a> {
    pub slots: &'a mut [Slot],
    distances: &'a mut [u8],
    /// A period at which the starts keep every order; at least 1.
    pub period: i64,
}

impl<'a> Schedule<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &Graph<'_>) -> Self {
        Self {
            slots: carver.table(graph.kernels().len()),
            distances: carver.table(Distance::reuse(graph.buffers().len()).index()),
            period: 1,
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.slots.copy_from_slice(other.slots);
        self.distances.copy_from_slice(other.distances);
        self.period = other.period;
    }

    /// Allows `in_flight` steps, and each buffer as many copies, or its entry in `most_copies` if that is fewer.
    pub fn reset_distances(&mut self, in_flight: u8, most_copies: &[u8]) {
        self.set_distance(Distance::SAME_STEP, 0);
        self.set_distance(Distance::NEXT_STEP, 1);
        self.set_distance(Distance::THROTTLE, 0);
        self.set_distance(Distance::IN_FLIGHT, in_flight);
        for (buffer, &most) in most_copies.iter().enumerate() {
            self.set_distance(Distance::reuse(buffer), most.min(in_flight));
        }
    }

    pub fn distance(&self, distance: Distance) -> u8 {
        self.distances[distance.index()]
    }

    pub fn set_distance(&mut self, distance: Distance, steps: u8) {
        self.distances[distance.index()] = steps;
    }

    /// The steps that `edge` spans.
    pub fn steps(&self, edge: &Edge) -> i32 {
        self.distance(edge.distance).into()
    }

    /// The copies of each buffer.
    pub fn copies(&self) -> &[u8] {
        &self.distances[Distance::reuse(0).index()..]
    }

    /// Makes `kernel` the only one in a list.
    pub fn start_list(&mut self, kernel: usize, stream: u32) {
        let own = kernel as u32;
        self.slots[kernel] = Slot { stream, previous: own, next: own, steps: 1, ..self.slots[kernel] };
    }

    /// Puts `kernel` of step s + `steps` just after `previous` of step s.
    pub fn insert(&mut self, kernel: usize, previous: usize, steps: i32) {
        let Slot { stream, next, .. } = self.slots[previous];
        self.slots[kernel] = Slot { stream, previous: previous as u32, next, steps, ..self.slots[kernel] };
        self.slots[previous].next = kernel as u32;
        self.slots[next as usize].previous = kernel as u32;
        self.slots[next as usize].steps -= steps;
    }

    /// Takes `kernel` out of its list.
    pub fn remove(&mut self, kernel: usize) {
        let Slot { previous, next, steps, .. } = self.slots[kernel];
        self.slots[previous as usize].next = next;
        self.slots[next as usize].previous = previous;
        self.slots[next as usize].steps += steps;
        self.start_list(kernel, UNASSIGNED);
    }

    /// Lets `kernel` go just ahead of the one before it, which is another.
    pub fn overtake(&mut self, kernel: usize) {
        let (overtaken, steps) = (self.slots[kernel].previous(), self.slots[kernel].steps);
        self.remove(overtaken);
        self.insert(overtaken, kernel, -steps);
    }

    /// Puts `kernel` on `stream`, after whatever starts there before `start`.
    pub fn relocate(&mut self, kernel: usize, stream: u32, start: i64) {
        self.remove(kernel);
        self.slots[kernel].start = start;
        let others = (0..self.slots.len()).filter(|&other| self.slots[other].stream == stream);
        let gaps = others.map(|other| (start - self.slots[other].start, other));
        match gaps.min_by_key(|&(gap, _)| gap.rem_euclid(self.period)) {
            Some((gap, previous)) => self.insert(kernel, previous, -gap.div_euclid(self.period) as i32),
            None => self.start_list(kernel, stream),
        }
    }
}
