//! The order that a packing demands: a buffer's accesses follow those of whatever held its bytes before.

use super::lifetimes::Lifetimes;
use crate::pack::{BufferIndex, Life};
use crate::schedule::raise;
use crate::sort::sort_indices;
use crate::storage::Grid;

/// For each buffer and stream, the mark that must happen before any access to the buffer. The table takes
/// the place of `lifetimes.preceded_by`, which the finished packing no longer needs.
#[inline(never)]
pub(super) fn needs<'l, 'a>(
    lifetimes: &'l mut Lifetimes<'a>,
    index: &mut BufferIndex<'_>,
    offsets: &[u64],
) -> &'l Grid<'a> {
    let lives = &*lifetimes.lives;
    let needs = &mut lifetimes.preceded_by;
    needs.fill(0);
    sort_indices(index.turns, |buffer| lives[buffer].birth);
    index.sort_slots(|buffer| offsets[buffer]);
    for turn in 0..lives.len() {
        let buffer = index.turns[turn] as usize;
        take_over(index, buffer, offsets, lives, |before| {
            raise(needs.row_mut(buffer), lifetimes.last_use.row(before))
        });
    }
    needs
}

/// Gives `buffer` its bytes if it is used, and visits the buffers that had them last. The slots are sorted by offset.
pub(super) fn take_over(
    index: &mut BufferIndex<'_>,
    buffer: usize,
    offsets: &[u64],
    lives: &[Life],
    mut visit: impl FnMut(usize),
) {
    if !lives[buffer].is_used() {
        return;
    }
    let end_of = |buffer: usize| offsets[buffer] + lives[buffer].bytes;
    let (start, end) = (offsets[buffer], end_of(buffer));
    let mut slots = 0..index.slots.partition_point(|&other| offsets[other as usize] < end);
    let end_at = |slot: usize| end_of(index.slots[slot] as usize);
    while let Some(slot) = index.ends.next_above(&mut slots, start, &end_at) {
        let before = index.slots[slot] as usize;
        visit(before);
        if start <= offsets[before] && end_of(before) <= end {
            // Whoever comes next follows `buffer`, and so follows this one too.
            index.ends.remove(slot, &end_at);
        }
    }
    index.ends.insert(index.slot_of[buffer] as usize, end);
}
