//! First-fit packing.

use core::cmp::Reverse;

use super::lifetimes::{Life, Lifetimes};
use crate::max_tree::MaxTree;
use crate::schedule::Timeline;
use crate::sort::{sort_by_key, sort_indices};
use crate::storage::Carver;

/// The pairs of buffers that one pass may compare. A buffer with more than its share of neighbours goes
/// on top of the arena unexamined, so a very large and wide graph costs memory and not quadratic time.
const PAIR_BUDGET: usize = 1 << 26;

/// With more buffers than this, only the first order is tried.
const MANY_BUFFERS: usize = 4096;

/// The buffer with the greatest key is placed first.
type Order = fn(&Life) -> (u64, u64);

/// Largest first, largest area first, and earliest first.
const ORDERS: [Order; 3] = [
    |life| (life.bytes, span(life)),
    |life| (life.bytes.saturating_mul(span(life)), life.bytes),
    |life| (u64::from(!life.birth), life.bytes),
];

fn span(life: &Life) -> u64 {
    life.release.saturating_sub(life.birth).into()
}

/// Buffers in two orders, with a search tree over the second.
pub(super) struct BufferIndex<'a> {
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

pub(super) struct Packer<'a> {
    pub index: BufferIndex<'a>,
    /// The buffers that the one being placed must avoid.
    obstacles: &'a mut [u32],
}

impl<'a> Packer<'a> {
    pub fn carve(carver: &mut Carver<'a>, buffers: usize) -> Self {
        let index = BufferIndex {
            turns: carver.table(buffers),
            slots: carver.table(buffers),
            slot_of: carver.table(buffers),
            ends: MaxTree::carve(carver, buffers),
        };
        Self { index, obstacles: carver.table(buffers.min(PAIR_BUDGET / buffers.max(1))) }
    }

    /// Leaves the best packing found in `offsets`, and returns its size.
    pub fn pack(
        &mut self,
        lifetimes: &Lifetimes<'_>,
        timeline: &Timeline<'_>,
        bound: u64,
        offsets: &mut [u64],
    ) -> u64 {
        let orders = if lifetimes.lives.len() > MANY_BUFFERS { 1 } else { ORDERS.len() };
        self.index.sort_slots(|buffer| lifetimes.lives[buffer].birth.into());
        let mut best = (u64::MAX, 0);
        for (order, &key) in ORDERS[..orders].iter().enumerate() {
            self.take_turns(key, lifetimes.lives);
            let bytes = self.first_fit(lifetimes, timeline, offsets);
            if bytes == bound || (order + 1 == orders && bytes <= best.0) {
                return bytes;
            }
            best = best.min((bytes, order));
        }
        self.take_turns(ORDERS[best.1], lifetimes.lives);
        self.first_fit(lifetimes, timeline, offsets)
    }

    fn take_turns(&mut self, order: Order, lives: &[Life]) {
        sort_indices(self.index.turns, |buffer| Reverse(order(&lives[buffer])));
    }

    fn first_fit(&mut self, lifetimes: &Lifetimes<'_>, timeline: &Timeline<'_>, offsets: &mut [u64]) -> u64 {
        self.index.ends.clear();
        offsets.fill(0);
        let mut arena_bytes = 0;
        for turn in 0..offsets.len() {
            let buffer = self.index.turns[turn] as usize;
            let life = &lifetimes.lives[buffer];
            if life.is_used() {
                offsets[buffer] =
                    self.lowest_gap(buffer, lifetimes, timeline, offsets).unwrap_or(arena_bytes);
                self.index.ends.insert(self.index.slot_of[buffer] as usize, life.release.into());
            }
            arena_bytes = arena_bytes.max(offsets[buffer] + life.bytes);
        }
        arena_bytes
    }

    /// The lowest offset clear of placed buffers that conflict, unless there are too many to examine.
    fn lowest_gap(
        &mut self,
        buffer: usize,
        lifetimes: &Lifetimes<'_>,
        timeline: &Timeline<'_>,
        offsets: &[u64],
    ) -> Option<u64> {
        let (lives, index) = (&*lifetimes.lives, &self.index);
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
            if lifetimes.conflict(timeline, buffer, other) {
                self.obstacles[found] = other as u32;
                found += 1;
            }
        }
        let obstacles = &mut self.obstacles[..found];
        sort_by_key(obstacles, |&other| offsets[other as usize]);
        let mut offset = 0;
        for &other in obstacles.iter() {
            let start = offsets[other as usize];
            if offset + life.bytes <= start {
                break;
            }
            offset = offset.max(start + lives[other as usize].bytes);
        }
        Some(offset)
    }
}
