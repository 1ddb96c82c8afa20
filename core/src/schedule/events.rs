//! Numbers the events, and uses each number again as soon as that is safe.

use bytemuck::{Pod, Zeroable};

use super::Timeline;
use super::clocks::Wait;
use crate::ids::EventId;
use crate::storage::Carver;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LastWait {
    position: u32,
    /// The event that the same stream waited for next.
    next: u32,
}

/// The events that one stream was the last to wait for, oldest first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Spent {
    oldest: u32,
    newest: u32,
}

pub(super) struct Events<'a> {
    last_waits: &'a mut [LastWait],
    spent: &'a mut [Spent],
    count: u32,
}

impl<'a> Events<'a> {
    pub fn carve(carver: &mut Carver<'a>, waits: usize, streams: usize) -> Self {
        let spent = carver.table(streams);
        spent.fill(Spent { oldest: NONE, newest: NONE });
        Self { last_waits: carver.table(waits), spent, count: 0 }
    }

    pub fn number(&mut self, wait: &Wait<'_>, timeline: &Timeline<'_>) -> EventId {
        let event = self.reuse(wait).unwrap_or(self.count);
        self.count = self.count.max(event + 1);
        self.last_waits[event as usize] = LastWait { position: wait.to as u32, next: NONE };
        let spent = &mut self.spent[timeline.placements[wait.to].stream()];
        match spent.oldest {
            NONE => spent.oldest = event,
            _ => self.last_waits[spent.newest as usize].next = event,
        }
        spent.newest = event;
        EventId(event)
    }

    /// An event whose last wait happens before the new record. It must also happen before the new waiter
    /// arrives, which could otherwise take the old record.
    fn reuse(&mut self, wait: &Wait<'_>) -> Option<u32> {
        self.spent.iter_mut().enumerate().find_map(|(stream, spent)| {
            let old = self.last_waits.get(spent.oldest as usize)?;
            (old.position < wait.recorder_clock[stream].min(wait.waiter_clock[stream]))
                .then(|| core::mem::replace(&mut spent.oldest, old.next))
        })
    }
}
