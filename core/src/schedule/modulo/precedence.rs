//! Which kernel must end before which other starts, and how many steps later.

use bytemuck::{Pod, Zeroable};

use crate::sort::{sort_by_key, sort_indices};
use crate::storage::Carver;

/// The steps that an edge spans, as an index into a schedule's table of distances. The search changes that table, and
/// never the edges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Distance(u32);

impl Distance {
    pub const SAME_STEP: Self = Self(0);
    pub const NEXT_STEP: Self = Self(1);
    /// Within a step too, but only to save memory.
    pub const THROTTLE: Self = Self(2);
    /// The steps in flight.
    pub const IN_FLIGHT: Self = Self(3);

    /// The copies of a buffer, which is how many steps later its bytes are used again.
    pub const fn reuse(buffer: usize) -> Self {
        Self(4 + buffer as u32)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Edge {
    to: u32,
    from: u32,
    pub distance: Distance,
}

impl Edge {
    pub fn from(&self) -> usize {
        self.from as usize
    }

    pub fn to(&self) -> usize {
        self.to as usize
    }
}

pub(super) struct Precedence<'a> {
    /// Sorted by their targets, once they are indexed.
    edges: &'a mut [Edge],
    len: usize,
    by_source: &'a mut [u32],
    /// For each kernel, where its edges start in those two tables.
    firsts: &'a mut [[u32; 2]],
    /// False if some edges order more than the graph asks, and so bound no other plan.
    pub is_exact: bool,
}

impl<'a> Precedence<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize, edges: usize) -> Self {
        Self {
            edges: carver.table(edges),
            len: 0,
            by_source: carver.table(edges),
            firsts: carver.table(kernels + 1),
            is_exact: true,
        }
    }

    /// A kernel's own stream keeps its steps in order, so it needs no edge to itself.
    pub fn add(&mut self, from: usize, to: usize, distance: Distance) {
        if from != to {
            self.edges[self.len] = Edge { to: to as u32, from: from as u32, distance };
            self.len += 1;
        }
    }

    /// Drops the edges of one distance. The rest must be indexed again.
    pub fn remove(&mut self, distance: Distance) {
        self.retain(|_, edge| edge.distance != distance);
    }

    /// `keeps` also gets the last edge that was kept.
    fn retain(&mut self, keeps: impl Fn(Option<&Edge>, &Edge) -> bool) {
        for at in 0..core::mem::take(&mut self.len) {
            if keeps(self.all().last(), &self.edges[at]) {
                self.edges[self.len] = self.edges[at];
                self.len += 1;
            }
        }
    }

    /// Drops repeated edges, and makes [`incoming`](Self::incoming) and [`outgoing`](Self::outgoing) work.
    pub fn index(&mut self) {
        sort_by_key(&mut self.edges[..self.len], |&edge| edge);
        self.retain(|last, edge| last != Some(edge));
        let (edges, by_source) = (&self.edges[..self.len], &mut self.by_source[..self.len]);
        sort_indices(by_source, |edge| edges[edge].from);
        for (firsts, kernel) in self.firsts.iter_mut().zip(0..) {
            let incoming = edges.partition_point(|edge| edge.to < kernel);
            let outgoing = by_source.partition_point(|&edge| edges[edge as usize].from < kernel);
            *firsts = [incoming as u32, outgoing as u32];
        }
    }

    pub fn all(&self) -> &[Edge] {
        &self.edges[..self.len]
    }

    pub fn incoming(&self, kernel: usize) -> &[Edge] {
        &self.edges[self.firsts[kernel][0] as usize..self.firsts[kernel + 1][0] as usize]
    }

    pub fn outgoing(&self, kernel: usize) -> impl Iterator<Item = &Edge> {
        let numbers = &self.by_source[self.firsts[kernel][1] as usize..self.firsts[kernel + 1][1] as usize];
        numbers.iter().map(|&edge| &self.edges[edge as usize])
    }
}
