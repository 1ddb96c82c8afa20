//! Finds overlapping intervals: sort them by start, and let each one's end be the value of its slot here.

use core::ops::Range;

use crate::storage::{Carver, zero};

/// The slots that share a leaf.
const BLOCK: usize = u16::BITS as usize;

/// A set of slots, with logarithmic search for those whose values are above a threshold. It keeps only the
/// largest value of each block, and asks for the others, so it takes two bytes for a slot at most.
pub(crate) struct MaxTree<'a> {
    /// For each block, a bit for each slot that is in the set.
    members: &'a mut [u16],
    /// A binary heap layout: node `n` holds the larger of nodes `2n` and `2n + 1`.
    nodes: &'a mut [u64],
}

impl<'a> MaxTree<'a> {
    pub fn carve(carver: &mut Carver<'a>, slots: usize) -> Self {
        let blocks = slots.div_ceil(BLOCK);
        Self { members: carver.table(blocks), nodes: carver.table(2 * blocks.next_power_of_two()) }
    }

    pub fn clear(&mut self) {
        zero(self.members);
        zero(self.nodes);
    }

    pub fn insert(&mut self, slot: usize, value: u64) {
        self.members[slot / BLOCK] |= 1 << (slot % BLOCK);
        let mut node = self.nodes.len() / 2 + slot / BLOCK;
        while node > 0 && self.nodes[node] < value {
            self.nodes[node] = value;
            node /= 2;
        }
    }

    #[inline(never)]
    pub fn remove(&mut self, slot: usize, value_of: &impl Fn(usize) -> u64) {
        let block = slot / BLOCK;
        self.members[block] &= !(1 << (slot % BLOCK));
        let mut largest =
            self.members_from(block * BLOCK).fold(0, |largest, slot| value_of(slot).max(largest));
        let mut node = self.nodes.len() / 2 + block;
        while core::mem::replace(&mut self.nodes[node], largest) != largest && node > 1 {
            largest = largest.max(self.nodes[node ^ 1]);
            node /= 2;
        }
    }

    /// Takes slots off the front of `slots` up to the first member whose value exceeds `threshold`.
    #[inline(never)]
    pub fn next_above(
        &self,
        slots: &mut Range<usize>,
        threshold: u64,
        value_of: &impl Fn(usize) -> u64,
    ) -> Option<usize> {
        loop {
            let block = self.first_block_above(slots.start / BLOCK..slots.end.div_ceil(BLOCK), threshold)?;
            let found =
                self.members_from(slots.start.max(block * BLOCK)).find(|&slot| value_of(slot) > threshold);
            slots.start = found.map_or((block + 1) * BLOCK, |slot| slot + 1);
            if let Some(slot) = found {
                return (slot < slots.end).then_some(slot);
            }
        }
    }

    /// The members from `first` to the end of its block.
    fn members_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        let mut bits = self.members[first / BLOCK] >> (first % BLOCK);
        core::iter::from_fn(move || {
            let slot = first + bits.trailing_zeros() as usize;
            bits &= bits.checked_sub(1)?;
            Some(slot)
        })
    }

    fn first_block_above(&self, blocks: Range<usize>, threshold: u64) -> Option<usize> {
        let leaves = self.nodes.len() / 2;
        let (mut node, mut height) = (leaves + blocks.start, 0);
        while (node << height) - leaves < blocks.end {
            if self.nodes[node] <= threshold {
                // Go on to the largest subtree that starts where this one ends.
                let climb = (node + 1).trailing_zeros();
                (node, height) = ((node + 1) >> climb, height + climb);
            } else if height > 0 {
                (node, height) = (2 * node, height - 1);
            } else {
                return Some(node - leaves);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_agrees_with_a_scan() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 1..150 {
            let mut storage = [0xa5; 2048];
            let mut tree = MaxTree::carve(&mut Carver::new(&mut storage), len);
            tree.clear();
            let values: Vec<_> = (0..len).map(|_| rng.u64(..40)).collect();
            let (value_of, mut is_member) = (|slot: usize| values[slot], vec![false; len]);
            for _ in 0..200 {
                let slot = rng.usize(..len);
                is_member[slot] ^= true;
                if is_member[slot] {
                    tree.insert(slot, values[slot])
                } else {
                    tree.remove(slot, &value_of)
                }
                let (mut slots, threshold) = (rng.usize(..=len)..rng.usize(..=len), rng.u64(..40));
                let expected: Vec<_> =
                    slots.clone().filter(|&s| is_member[s] && values[s] > threshold).collect();
                let found = core::iter::from_fn(|| tree.next_above(&mut slots, threshold, &value_of));
                assert_eq!(found.collect::<Vec<_>>(), expected);
            }
        }
    }
}
