//! The order that a packing demands: a buffer's accesses follow those of whatever held its bytes before.

use super::lifetimes::Lifetimes;
use crate::pack::BufferIndex;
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
    let end_of = |buffer: usize| offsets[buffer] + lives[buffer].bytes;
    let needs = &mut lifetimes.preceded_by;
    needs.fill(0);
    sort_indices(index.turns, |buffer| lives[buffer].birth);
    index.sort_slots(|buffer| offsets[buffer]);
    for buffer in
        index.turns.iter().map(|&buffer| buffer as usize).take_while(|&buffer| lives[buffer].is_used())
    {
        let (start, end) = (offsets[buffer], end_of(buffer));
        let mut slots = 0..index.slots.partition_point(|&other| offsets[other as usize] < end);
        let end_at = |slot: usize| end_of(index.slots[slot] as usize);
        while let Some(slot) = index.ends.next_above(&mut slots, start, &end_at) {
            let before = index.slots[slot] as usize;
            raise(needs.row_mut(buffer), lifetimes.last_use.row(before));
            if start <= offsets[before] && end_of(before) <= end {
                // Whoever comes next follows `buffer`, and so follows this one too.
                index.ends.remove(slot, &end_at);
            }
        }
        index.ends.insert(index.slot_of[buffer] as usize, end);
    }
    needs
}
