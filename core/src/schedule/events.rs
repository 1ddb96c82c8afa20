//! Lists the waits and numbers their events, using each number again as soon as that is safe.

use bytemuck::{Pod, Zeroable};

use super::Timeline;
use super::clocks::Wait;
use crate::ids::EventId;
use crate::resources::Counter;
use crate::storage::{Carver, fill};

/// A record after the kernel at position `from`, and its wait before the one at `to`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NumberedWait {
    pub from: u32,
    pub to: u32,
    pub event: u32,
}

pub(super) struct Events<'a> {
    waits: &'a mut [NumberedWait],
    len: usize,
    /// For each stream, a place in `waits` before which all its events have been used again.
    reused: &'a mut [u32],
}

impl<'a> Events<'a> {
    pub fn carve(carver: &mut Carver<'a>, waits: usize, streams: usize) -> Self {
        let reused = carver.table(streams);
        fill(reused, 0);
        Self { waits: carver.table(waits), len: 0, reused }
    }

    /// In the order in which they were added.
    pub fn waits(&self) -> &[NumberedWait] {
        &self.waits[..self.len]
    }

    pub fn add(&mut self, wait: &Wait<'_>, timeline: &Timeline<'_>, numbers: &mut Counter<EventId>) {
        let event = self.reuse(wait, timeline).unwrap_or_else(|| numbers.take(1).0);
        self.waits[self.len] = NumberedWait { from: wait.from as u32, to: wait.to as u32, event };
        self.len += 1;
    }

    /// An event whose last wait happens before the new record. It must also happen before the new waiter
    /// arrives, which could otherwise take the old record.
    fn reuse(&mut self, wait: &Wait<'_>, timeline: &Timeline<'_>) -> Option<u32> {
        let (waits, clocks) = (&self.waits[..self.len], wait.recorder_clock.iter().zip(wait.waiter_clock));
        for (stream, (next, (&recorder_mark, &waiter_mark))) in self.reused.iter_mut().zip(clocks).enumerate()
        {
            while let Some(old) =
                waits.get(*next as usize).filter(|old| old.to < recorder_mark.min(waiter_mark))
            {
                *next += 1;
                if timeline.placements[old.to as usize].stream() == stream {
                    return Some(old.event);
                }
            }
        }
        None
    }
}
