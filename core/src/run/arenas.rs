//! A plan's feature buffers, in memory that is lent for each region.

use core::ops::Range;

use crate::ids::{BufferId, MemoryId};
use crate::verify::{Mapped, Verified};

/// Why lent memory does not serve a [`Mapped`] plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum ArenasError {
    /// The plan has so many `memories`, and another number were `lent`.
    #[error("the plan has {memories} memory regions, and memory was lent for {lent}")]
    Count { memories: usize, lent: usize },
    /// The arena in `memory` has `needed` bytes with its padding, and fewer are `available`.
    #[error("too little room for the arena of {memory}: {needed} needed, {available} available")]
    TooSmall { memory: MemoryId, needed: u64, available: u64 },
}

/// As an [`Arena`](crate::Arena), for a plan with `MEMORIES` memory regions.
#[derive(Debug)]
pub struct Arenas<'a, const MEMORIES: usize> {
    mapped: Mapped<'a>,
    arenas: [&'a mut [u8]; MEMORIES],
}

impl<'a, const MEMORIES: usize> Arenas<'a, MEMORIES> {
    /// Takes bytes in each memory, in the order of their numbers, and starts each arena at the first aligned address.
    pub fn new(mapped: Mapped<'a>, mut lent: [&'a mut [u8]; MEMORIES]) -> Result<Self, ArenasError> {
        mapped.trim_to_arenas(&mut lent)?;
        Ok(Self { mapped, arenas: lent })
    }

    /// As [`Arena::buffers`](crate::Arena::buffers).
    pub fn buffers<const N: usize>(&mut self, buffers: [BufferId; N]) -> Option<[&mut [u8]; N]> {
        let plan = self.mapped.verified().plan();
        self.buffers_in_step(0, buffers).filter(|_| buffers.iter().all(|&buffer| plan.copies(buffer) == 1))
    }

    /// As [`Arena::buffers_in_step`](crate::Arena::buffers_in_step).
    pub fn buffers_in_step<const N: usize>(
        &mut self,
        step: u32,
        buffers: [BufferId; N],
    ) -> Option<[&mut [u8]; N]> {
        let mut found: [&mut [u8]; N] = core::array::from_fn(|_| Default::default());
        for (arena, offsets) in self.arenas.iter_mut().zip(self.mapped.partition().arenas()) {
            let mut ranges = [const { 0..0 }; N];
            for (range, buffer) in ranges.iter_mut().zip(buffers) {
                *range = range_in(&offsets, &self.mapped.verified(), buffer, step)?;
            }
            for (found, bytes) in found.iter_mut().zip(arena.get_disjoint_mut(ranges).ok()?) {
                if !bytes.is_empty() {
                    *found = bytes;
                }
            }
        }
        Some(found)
    }
}

/// The bytes of `buffer` in the arena that has these `offsets`, which are none if it lies in another.
fn range_in(
    offsets: &Range<u64>,
    verified: &Verified<'_>,
    buffer: BufferId,
    step: u32,
) -> Option<Range<usize>> {
    let (offset, bytes) =
        (verified.offset(buffer, step)?, verified.graph().buffers().get(buffer.index())?.bytes());
    if bytes == 0 || !offsets.contains(&offset) {
        return Some(0..0);
    }
    let start = (offset - offsets.start) as usize;
    Some(start..start + bytes as usize)
}

impl Mapped<'_> {
    /// Cuts the bytes that are lent in each memory down to its arena, from the first aligned address.
    #[doc(hidden)]
    pub fn trim_to_arenas(&self, lent: &mut [&mut [u8]]) -> Result<(), ArenasError> {
        let (sizes, mask) = (self.partition().arena_bytes(), self.verified().graph().alignment() - 1);
        if sizes.len() != lent.len() {
            return Err(ArenasError::Count { memories: sizes.len(), lent: lent.len() });
        }
        for ((lent, &bytes), memory) in lent.iter_mut().zip(sizes).zip(0..) {
            let padding = if bytes == 0 { 0 } else { (lent.as_ptr().addr() as u64).wrapping_neg() & mask };
            let (needed, available) = (bytes.saturating_add(padding), lent.len() as u64);
            if needed > available {
                return Err(ArenasError::TooSmall { memory: MemoryId(memory), needed, available });
            }
            *lent = core::mem::take(lent).get_mut(padding as usize..needed as usize).unwrap_or_default();
        }
        Ok(())
    }
}
