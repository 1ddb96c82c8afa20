//! A plan's feature buffers, in lent memory.

use core::ops::Range;

use crate::ids::BufferId;
use crate::storage::CapacityError;
use crate::verify::Verified;

/// Memory bound to a plan, from which a driver takes each kernel's feature buffers.
#[derive(Debug)]
pub struct Arena<'a> {
    verified: Verified<'a>,
    bytes: &'a mut [u8],
}

impl<'a> Arena<'a> {
    /// The memory that suffices at any address. At an aligned one, the plan's `arena_bytes` do.
    pub fn bytes_at_any_address(verified: &Verified<'_>) -> u64 {
        match verified.plan().arena_bytes() {
            0 => 0,
            bytes => bytes.saturating_add(verified.graph().alignment() - 1),
        }
    }

    /// Starts the arena at the first aligned address in `memory`.
    pub fn new(verified: Verified<'a>, memory: &'a mut [u8]) -> Result<Self, CapacityError> {
        let bytes = verified.plan().arena_bytes();
        let misalignment =
            (memory.as_ptr().addr() as u64).wrapping_neg() & (verified.graph().alignment() - 1);
        let padding = if bytes == 0 { 0 } else { misalignment };
        CapacityError::check("the arena's bytes", bytes.saturating_add(padding), memory.len())?;
        let bytes = memory.get_mut(padding as usize..(padding + bytes) as usize).unwrap_or_default();
        Ok(Self { verified, bytes })
    }

    /// The bytes of several buffers at once; `None` unless they are feature buffers that do not overlap.
    /// The different buffers that one kernel uses never do. A buffer that rotates is `None` too: ask for it
    /// [in a step](Self::buffers_in_step).
    pub fn buffers<const N: usize>(&mut self, buffers: [BufferId; N]) -> Option<[&mut [u8]; N]> {
        self.buffers_at(buffers, |verified, buffer| {
            let plan = verified.plan();
            plan.offsets().get(buffer.index()).copied().filter(|_| plan.copies(buffer) == 1)
        })
    }

    /// The same, with the copies that `step` uses. [`Driver::begin_step`](super::Driver::begin_step) tells the step.
    pub fn buffers_in_step<const N: usize>(
        &mut self,
        step: u32,
        buffers: [BufferId; N],
    ) -> Option<[&mut [u8]; N]> {
        self.buffers_at(buffers, |verified, buffer| verified.offset(buffer, step))
    }

    fn buffers_at<const N: usize>(
        &mut self,
        buffers: [BufferId; N],
        offset: impl Fn(&Verified<'a>, BufferId) -> Option<u64>,
    ) -> Option<[&mut [u8]; N]> {
        let mut ranges = [const { 0..0 }; N];
        for (range, buffer) in ranges.iter_mut().zip(buffers) {
            *range = self.range(buffer, offset(&self.verified, buffer)?)?;
        }
        self.bytes.get_disjoint_mut(ranges).ok()
    }

    fn range(&self, buffer: BufferId, offset: u64) -> Option<Range<usize>> {
        let entry = self.verified.graph().buffers().get(buffer.index()).filter(|entry| entry.is_feature())?;
        // An empty buffer may lie inside another, where it would count as overlapping.
        let offset = if entry.bytes() == 0 { 0 } else { offset as usize };
        Some(offset..offset + entry.bytes() as usize)
    }
}
