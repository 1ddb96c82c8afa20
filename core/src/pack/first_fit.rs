//! First-fit packing.

use core::cmp::Reverse;

use super::{Conflicts, Life};
use crate::max_tree::MaxTree;
use crate::sort::{sort_by_key, sort_indices};
use crate::storage::{Carver, zero};

/// With more buffers than this, only the first order is tried.
const MANY_BUFFERS: usize = 4096;

/// The buffer with the greatest key is placed first.
pub(super) type Order = fn(&Life) -> (u64, u64);

/// Largest first, largest area first, and earliest first. Ties go by birth, which keeps a pass within the caches.
pub(super) const ORDERS: [Order; 3] = [
    |life| (life.bytes, u64::from(!life.birth)),
    |life| (life.bytes.saturating_mul(span(life)), life.bytes),
    |life| (u64::from(!life.birth), life.bytes),
];

fn span(life: &Life) -> u64 {
    life.release.saturating_sub(life.birth).into()
}

/// Buffers in two orders, with a search tree over the second.
pub(crate) struct BufferIndex<'a> {
    pub turns: &'a mut [u32],
    pub slots: &'a mut [u32],
    pub slot_of: &'a mut [u32],
    pub ends: MaxTree<'a>,
}

impl BufferIndex<'_> {
    /// Sorts the slots by the start of some interval, and empties the tree.
    pub fn sort_slots(&mut self, start: impl Fn(usize) -> u64) {
        sort_indices(self.slots, start);
        self.slots.iter().zip(0..).for_each(|(&buffer, slot)| self.slot_of[buffer as usize] = slot);
        self.ends.clear();
    }
}

pub(crate) struct FirstFit<'a> {
    pub index: BufferIndex<'a>,
    /// The buffers that the one being placed must avoid.
    obstacles: &'a mut [u32],
}

impl<'a> FirstFit<'a> {
    /// One pass compares at most so many `pairs`. A buffer with more than its share of neighbours goes on top of the
    /// arena unexamined, so a very large and wide graph costs memory and not quadratic time.
    pub fn carve(carver: &mut Carver<'a>, buffers: usize, pairs: usize) -> Self {
        let index = BufferIndex {
            turns: carver.table(buffers),
            slots: carver.table(buffers),
            slot_of: carver.table(buffers),
            ends: MaxTree::carve(carver, buffers),
        };
        Self { index, obstacles: carver.table(buffers.min(pairs / buffers.max(1))) }
    }

    /// Leaves the best packing found in `offsets`, and returns its size.
    pub fn pack(&mut self, conflicts: &impl Conflicts, bound: u64, offsets: &mut [u64]) -> u64 {
        let lives = conflicts.lives();
        let orders = if lives.len() > MANY_BUFFERS { 1 } else { ORDERS.len() };
        self.index.sort_slots(|buffer| lives[buffer].birth.into());
        let mut best = (u64::MAX, 0);
        for (order, &key) in ORDERS[..orders].iter().enumerate() {
            self.take_turns(key, lives);
            let bytes = self.first_fit(conflicts, offsets);
            if bytes == bound || (order + 1 == orders && bytes <= best.0) {
                return bytes;
            }
            best = best.min((bytes, order));
        }
        self.take_turns(ORDERS[best.1], lives);
        self.first_fit(conflicts, offsets)
    }

    /// As [`pack`](Self::pack), in the first order alone.
    pub fn pack_once(&mut self, conflicts: &impl Conflicts, offsets: &mut [u64]) -> u64 {
        self.index.sort_slots(|buffer| conflicts.lives()[buffer].birth.into());
        self.take_turns(ORDERS[0], conflicts.lives());
        self.first_fit(conflicts, offsets)
    }

    fn take_turns(&mut self, order: Order, lives: &[Life]) {
        sort_indices(self.index.turns, |buffer| Reverse(order(&lives[buffer])));
    }

    fn first_fit(&mut self, conflicts: &impl Conflicts, offsets: &mut [u64]) -> u64 {
        self.begin(offsets);
        (0..offsets.len())
            .fold(0, |top, turn| self.place(self.index.turns[turn] as usize, conflicts, offsets, top))
    }

    /// Starts a pass. The slots must be sorted by birth.
    pub fn begin(&mut self, offsets: &mut [u64]) {
        self.index.ends.clear();
        zero(offsets);
    }

    /// Takes the top of the arena, and returns the new one.
    pub fn place(&mut self, buffer: usize, conflicts: &impl Conflicts, offsets: &mut [u64], top: u64) -> u64 {
        let life = &conflicts.lives()[buffer];
        if life.is_used() {
            offsets[buffer] =
                self.lowest_gap(buffer, conflicts, offsets).unwrap_or(conflicts.aligned(buffer, top));
            self.occupy(buffer, life);
        }
        top.max(offsets[buffer] + life.bytes)
    }

    /// Makes a buffer that has its offset an obstacle to later ones.
    pub(super) fn occupy(&mut self, buffer: usize, life: &Life) {
        self.index.ends.insert(self.index.slot_of[buffer] as usize, life.release.into());
    }

    /// The lowest offset clear of placed buffers that conflict, unless there are too many to examine.
    pub(super) fn lowest_gap(
        &mut self,
        buffer: usize,
        conflicts: &impl Conflicts,
        offsets: &[u64],
    ) -> Option<u64> {
        let (lives, index) = (conflicts.lives(), &self.index);
        let life = &lives[buffer];
        let mut slots = 0..index.slots.partition_point(|&other| lives[other as usize].birth < life.release);
        let (mut examined, mut found) = (0, 0);
        let release_at = |slot: usize| lives[index.slots[slot] as usize].release.into();
        while let Some(slot) = index.ends.next_above(&mut slots, life.birth.into(), &release_at) {
            examined += 1;
            if examined > self.obstacles.len() {
                return None;
            }
            let other = index.slots[slot] as usize;
            if conflicts.conflict(buffer, other) {
                self.obstacles[found] = other as u32;
                found += 1;
            }
        }
        let obstacles = &mut self.obstacles[..found];
        sort_by_key(obstacles, |&other| offsets[other as usize]);
        let mut offset = conflicts.aligned(buffer, 0);
        for &other in obstacles.iter() {
            let start = offsets[other as usize];
            if offset + life.bytes <= start {
                break;
            }
            offset = conflicts.aligned(buffer, offset.max(start + lives[other as usize].bytes));
        }
        Some(offset)
    }
}
