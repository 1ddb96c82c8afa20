//! The size below which no packing can go.

use super::items::{Item, Items};
use super::{BufferIndex, Conflicts, Life};
use crate::sort::sort_indices;

/// The most bytes alive at once. The tables of `index` serve as scratch.
#[inline(never)]
pub(crate) fn peak_bytes(lives: &[Life], index: &mut BufferIndex<'_>) -> u64 {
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

/// Buffers on different streams can all conflict without ever being alive at once. This gathers such cliques greedily at
/// each section, taking the items in `turns`. Returns the bytes of the heaviest clique or else `known`, and the work done.
pub(super) fn heaviest_clique(
    items: &Items<'_>,
    conflicts: &impl Conflicts,
    (turns, chosen): (&[u32], &mut [u32]),
    known: u64,
    effort: u64,
) -> (u64, u64) {
    let (mut heaviest, mut work) = (known, 0);
    for section in 0..items.loads().len() as u32 {
        let present = turns
            .iter()
            .map(|&turn| &items.all()[turn as usize])
            .filter(|item| (item.start..item.end).contains(&section));
        for starts_with_holders in [true, false] {
            work += 3 * turns.len() as u64;
            if work > effort || present.clone().map(|item| item.bytes).sum::<u64>() <= heaviest {
                break;
            }
            let is_early = |item: &&Item| starts_with_holders && item.held > section;
            let (mut len, mut bytes) = (0, 0);
            for item in present.clone().filter(is_early).chain(present.clone().filter(|item| !is_early(item)))
            {
                work += 4 * len as u64;
                if chosen[..len].iter().all(|&other| conflicts.conflict(item.buffer as usize, other as usize))
                {
                    (chosen[len], len, bytes) = (item.buffer, len + 1, bytes + item.bytes);
                }
            }
            heaviest = heaviest.max(bytes);
        }
    }
    (heaviest, work)
}
