//! The best `k` of each row, kept in a heap in the output with the worst of them on top.

use super::Task;
use super::keys::{Keys, packed, position_of};
use crate::tensor::DType;

/// So many floats are compared with the top of the heap at once, for few of a long row enter it.
const BLOCK: usize = 16;

pub(super) fn run(task: Task<'_>, k: usize, largest: bool, out: &mut [u64]) {
    let len = task.shape(0)[task.types[0].rank() - 1];
    for (best, row) in out.chunks_mut(k).zip(task.first / k..) {
        if task.types[0].dtype() == DType::F32 {
            of_floats(&task.input(0)[row * len..][..len], largest, best);
        } else {
            let (keys, flip) = (Keys::of(task), if largest { u64::MAX } else { 0 });
            let rank = |position: u64| (keys.at(row * len + position as usize) ^ flip, position);
            let mut heap = Heap::new(best, 0.., rank, len);
            let mut worst = rank(heap.entries[0]);
            for position in k as u64..len as u64 {
                if rank(position) < worst {
                    heap.sift_down(0, position);
                    worst = rank(heap.entries[0]);
                }
            }
            best.sort_unstable_by_key(|&position| rank(position));
        }
    }
}

fn of_floats(row: &[f32], largest: bool, best: &mut [u64]) {
    let entry = |position: usize| packed(row[position], position, largest);
    let (k, sign) = (best.len(), if largest { 1.0 } else { -1.0 });
    let mut heap = Heap::new(best, (0..k).map(entry), |entry| entry, row.len());
    for (block, start) in row[k..].chunks(BLOCK).zip((k..).step_by(BLOCK)) {
        let worst = sign * row[position_of(heap.entries[0])];
        let is_beaten = |value: &f32| sign * value <= worst;
        if block.iter().fold(true, |all, value| all & is_beaten(value)) {
            continue;
        }
        for (_, position) in block.iter().zip(start..).filter(|(value, _)| !is_beaten(value)) {
            if entry(position) < heap.entries[0] {
                heap.sift_down(0, entry(position));
            }
        }
    }
    best.sort_unstable();
    best.iter_mut().for_each(|entry| *entry = position_of(*entry) as u64);
}

/// A binary heap in borrowed memory, whose top has the highest rank.
struct Heap<'a, F> {
    entries: &'a mut [u64],
    rank: F,
}

impl<'a, R: Ord, F: Fn(u64) -> R> Heap<'a, F> {
    /// Starts with the `first` of `total` entries. If those are all, it does not order them.
    fn new(entries: &'a mut [u64], first: impl Iterator<Item = u64>, rank: F, total: usize) -> Self {
        entries.iter_mut().zip(first).for_each(|(slot, entry)| *slot = entry);
        let parents = if total > entries.len() { entries.len() / 2 } else { 0 };
        let mut heap = Self { entries, rank };
        (0..parents).rev().for_each(|at| heap.sift_down(at, heap.entries[at]));
        heap
    }

    /// Puts `entry` in place of the one that is `at`.
    fn sift_down(&mut self, mut at: usize, entry: u64) {
        let Self { entries, rank } = self;
        while 2 * at + 1 < entries.len() {
            let (left, right) = (2 * at + 1, (2 * at + 2).min(entries.len() - 1));
            let child = left + usize::from(rank(entries[right]) > rank(entries[left]));
            if rank(entries[child]) < rank(entry) {
                break;
            }
            entries[at] = entries[child];
            at = child;
        }
        entries[at] = entry;
    }
}
