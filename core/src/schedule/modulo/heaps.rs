//! Any number of priority queues over one table, in which each kernel is in one queue at most. They are skew heaps.

use bytemuck::{Pod, Zeroable};

use crate::storage::Carver;

/// The kernel with the least key in a queue, if it has any.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Heap(u32);

impl Heap {
    pub const EMPTY: Self = Self(u32::MAX);

    pub fn first(self) -> Option<usize> {
        (self != Self::EMPTY).then_some(self.0 as usize)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Node {
    key: [i64; 2],
    left: Heap,
    right: Heap,
}

pub(super) struct Heaps<'a> {
    nodes: &'a mut [Node],
}

impl<'a> Heaps<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize) -> Self {
        Self { nodes: carver.table(kernels) }
    }

    pub fn key(&self, kernel: usize) -> [i64; 2] {
        self.nodes[kernel].key
    }

    pub fn push(&mut self, heap: &mut Heap, kernel: usize, key: [i64; 2]) {
        self.nodes[kernel] = Node { key, left: Heap::EMPTY, right: Heap::EMPTY };
        *heap = self.merge(*heap, Heap(kernel as u32));
    }

    pub fn pop(&mut self, heap: &mut Heap) -> Option<usize> {
        let first = heap.first()?;
        *heap = self.merge(self.nodes[first].left, self.nodes[first].right);
        Some(first)
    }

    /// The heap whose first kernel comes sooner, and the other. Ties go by number.
    fn ordered(&self, a: Heap, b: Heap) -> (Heap, Heap) {
        let rank = |heap: Heap| (heap.first().map_or([i64::MAX; 2], |first| self.key(first)), heap.0);
        if rank(a) <= rank(b) { (a, b) } else { (b, a) }
    }

    fn merge(&mut self, a: Heap, b: Heap) -> Heap {
        let (root, mut rest) = self.ordered(a, b);
        let mut parent = root;
        while rest != Heap::EMPTY {
            let Node { left, right, .. } = self.nodes[parent.0 as usize];
            let (child, other) = self.ordered(right, rest);
            self.nodes[parent.0 as usize].left = child;
            self.nodes[parent.0 as usize].right = left;
            (parent, rest) = (child, other);
        }
        root
    }
}
