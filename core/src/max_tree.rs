//! Finds overlapping intervals: sort them by start, and store each one's end in its slot here.

use core::ops::Range;

use crate::storage::Carver;

/// A number for each slot, with logarithmic search for the slots above a threshold. Zero means absent.
pub(crate) struct MaxTree<'a> {
    /// A binary heap layout: node `n` holds the larger of nodes `2n` and `2n + 1`.
    nodes: &'a mut [u64],
}

impl<'a> MaxTree<'a> {
    pub fn carve(carver: &mut Carver<'a>, slots: usize) -> Self {
        Self { nodes: carver.table(slots.next_power_of_two().saturating_mul(2)) }
    }

    pub fn clear(&mut self) {
        self.nodes.fill(0);
    }

    pub fn set(&mut self, slot: usize, value: u64) {
        let mut node = self.nodes.len() / 2 + slot;
        self.nodes[node] = value;
        while node > 1 {
            let larger = self.nodes[node].max(self.nodes[node ^ 1]);
            node /= 2;
            if core::mem::replace(&mut self.nodes[node], larger) == larger {
                break;
            }
        }
    }

    /// Takes slots off the front of `slots` up to the first whose value exceeds `threshold`.
    pub fn next_above(&self, slots: &mut Range<usize>, threshold: u64) -> Option<usize> {
        let leaves = self.nodes.len() / 2;
        let (mut node, mut height) = (leaves + slots.start, 0);
        loop {
            if (node << height) - leaves >= slots.end {
                return None;
            }
            if self.nodes[node] <= threshold {
                // Go on to the largest subtree that starts where this one ends.
                let climb = (node + 1).trailing_zeros();
                (node, height) = ((node + 1) >> climb, height + climb);
            } else if height > 0 {
                (node, height) = (2 * node, height - 1);
            } else {
                slots.start = node - leaves + 1;
                return Some(node - leaves);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_agrees_with_a_scan() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 1..40 {
            let mut storage = [0xa5; 2048];
            let mut tree = Carver::cut("test", &mut storage, |c| MaxTree::carve(c, len)).unwrap();
            tree.clear();
            let mut values = vec![0; len];
            for _ in 0..200 {
                let slot = rng.usize(..len);
                values[slot] = rng.u64(..10);
                tree.set(slot, values[slot]);
                let (mut slots, threshold) = (rng.usize(..=len)..rng.usize(..=len), rng.u64(..10));
                let expected: Vec<_> = slots.clone().filter(|&s| values[s] > threshold).collect();
                let found: Vec<_> = core::iter::from_fn(|| tree.next_above(&mut slots, threshold)).collect();
                assert_eq!(found, expected);
            }
        }
    }
}
