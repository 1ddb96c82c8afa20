//! The size below which no packing can go.

use super::greedy::BufferIndex;
use super::lifetimes::Life;
use crate::sort::sort_indices;

/// The most bytes alive at once. The tables of `index` serve as scratch.
#[inline(never)]
pub(super) fn peak_bytes(lives: &[Life], index: &mut BufferIndex<'_>) -> u64 {
    sort_indices(index.turns, |buffer| lives[buffer].birth);
    sort_indices(index.slots, |buffer| lives[buffer].release);
    let (mut releases, mut live, mut peak) = (&*index.slots, 0, 0);
    for life in index.turns.iter().map(|&buffer| &lives[buffer as usize]) {
        while let [next, rest @ ..] = releases
            && let over = &lives[*next as usize]
            && over.release <= life.birth
        {
            live -= if over.is_used() { over.bytes } else { 0 };
            releases = rest;
        }
        peak = peak.max(live + life.bytes);
        live += if life.is_used() { life.bytes } else { 0 };
    }
    peak
}
