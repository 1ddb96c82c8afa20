//! Orders the streams that use one piece of a container's memory.

use std::sync::Arc;
use std::time::Duration;

use crate::device::work::WorkName;
use crate::device::{Device, Event, Stream, Work};
use crate::error::{Error, Result};

const LAST_WRITE: usize = 0;
const LAST_READ: usize = 1;

/// Makes each use follow those that were asked for before it, on whichever streams they are.
///
/// A stream that reads what a failed stream was to write fails too. No other failure spreads.
#[derive(Clone)]
pub(super) struct AccessOrder {
    events: Arc<[Event; 2]>,
    /// Whether each may still be to come.
    is_pending: [bool; 2],
    /// How many uses have been queued.
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AccessKind {
    Read,
    /// A write that leaves some of the old contents.
    Update,
    /// A write after which none of the old contents can be read.
    Replace,
}

impl AccessOrder {
    pub fn new(device: &Device) -> Result<Self> {
        let events = Arc::new([device.create_held_event()?, device.create_held_event()?]);
        Ok(Self { events, is_pending: [false; 2], count: 0 })
    }

    /// Queues `copies` on `stream`. After an error some may be queued and others not, with no record of them.
    #[track_caller]
    pub fn enqueue(
        &mut self,
        stream: &Stream,
        access: AccessKind,
        what: &'static str,
        copies: impl IntoIterator<Item = Work>,
    ) -> Result<()> {
        for (last, shares_failure) in [(LAST_WRITE, access != AccessKind::Replace), (LAST_READ, false)] {
            if self.is_pending[last] {
                stream.queue_wait(&self.events[last], shares_failure)?;
            }
        }
        for copy in copies {
            stream.queue(WorkName::Plain(what), copy)?;
        }
        let last = if access == AccessKind::Read { LAST_READ } else { LAST_WRITE };
        stream.queue_record(&self.events[last])?;
        self.is_pending[last] = true;
        self.count += 1;
        Ok(())
    }

    /// Whether the host can use the memory with no wait.
    pub fn is_idle(&self) -> bool {
        self.is_pending == [false; 2]
    }

    /// Waits for the uses so far, and returns the failure that spoilt the last write. Call it on a clone, with
    /// no lock held, and pass that to [`mark_idle`](Self::mark_idle).
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Error>> {
        let wait = |last: usize| {
            if self.is_pending[last] { self.events[last].wait_ignoring_failure(timeout) } else { Ok(None) }
        };
        wait(LAST_READ)?;
        wait(LAST_WRITE)
    }

    /// Notes that all uses are over, unless there have been more since `awaited` was cloned. Returns whether it did.
    pub fn mark_idle(&mut self, awaited: &Self) -> bool {
        let is_current = Arc::ptr_eq(&self.events, &awaited.events) && self.count == awaited.count;
        if is_current {
            self.is_pending = [false; 2];
        }
        is_current
    }
}
