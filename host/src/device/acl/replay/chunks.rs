//! Queues a loop's steps some at a time. The device cannot write to the host's memory by itself, so an event after each
//! chunk tells the host how far it has got. Nothing ever waits for the host.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Reports, StoredStep};
use crate::device::accelerator::{CapturedStep, Dispatcher, Event, Feed, Stream};
use crate::error::{Error, Result};

/// The most chunks that are queued at once. Together they fill the feed's rings.
pub(super) const MAX_CHUNKS: usize = 4;

pub(super) struct ChunkQueue {
    stored: StoredStep,
    reports: Arc<Reports>,
    events: Vec<Event>,
    /// The number and the steps of each chunk that is not known to be over.
    pending: VecDeque<(usize, Range<u32>)>,
    queued: u32,
    fault: Option<Error>,
}

impl ChunkQueue {
    pub fn new(stored: StoredStep, dispatcher: &Dispatcher, reports: Arc<Reports>) -> Result<Self> {
        let events = (0..MAX_CHUNKS).map(|_| Event::new(&dispatcher.runtime)).collect::<Result<_>>()?;
        Ok(Self { stored, reports, events, pending: VecDeque::new(), queued: 0, fault: None })
    }

    /// Counts the steps that are over as done, up to the first with a bad value.
    fn count_done(&mut self, feed: &Feed) -> Result<()> {
        while let Some((chunk, steps)) = self.pending.front().cloned()
            && self.fault.is_none()
            && self.events[chunk].is_done()?
        {
            let mut faults = feed.results.iter().flat_map(|ring| steps.clone().map(move |step| (ring, step)));
            let first = faults.find_map(|(ring, step)| {
                Some((step, self.reports.fault(&feed.dispatcher.plan, &ring.pinned, ring.offset_of(step))?))
            });
            feed.steps().done.store(first.as_ref().map_or(steps.end, |(step, _)| *step), Release);
            self.fault = first.map(|(_, fault)| fault);
            self.pending.pop_front();
        }
        Ok(())
    }
}

impl CapturedStep for ChunkQueue {
    unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.stored.model.launch(stream) }
    }

    fn rewind(&mut self) {
        self.pending.clear();
        (self.queued, self.fault) = (0, None);
    }

    unsafe fn advance(&mut self, feed: &Feed, stream: &Stream, allowed: u32) -> Result<Option<Error>> {
        self.count_done(feed)?;
        let carries_nothing = feed.batches.is_none() && feed.results.is_none();
        while self.fault.is_none() && self.queued < allowed && self.pending.len() < MAX_CHUNKS {
            let most = match &self.stored.counter {
                Some(_) if carries_nothing => u32::MAX,
                _ => feed.slots.div_ceil(MAX_CHUNKS as u32).min(feed.slots - self.queued % feed.slots),
            };
            let steps = self.queued..allowed.min(self.queued.saturating_add(most));
            let chunk = self.pending.back().map_or(0, |(last, _)| (last + 1) % MAX_CHUNKS);
            // SAFETY: the conditions are the same, the steps are allowed, and no chunk of this number is pending.
            unsafe { self.stored.queue(feed, stream, steps.clone(), chunk) }?;
            stream.record(&self.events[chunk])?;
            self.queued = steps.end;
            self.pending.push_back((chunk, steps));
        }
        // The event of a stream that has stopped is never reached.
        if feed.steps().done.load(Acquire) < self.queued {
            stream.is_done()?;
        }
        Ok(self.fault.clone())
    }

    fn runs_unattended(&self) -> bool {
        false
    }
}
