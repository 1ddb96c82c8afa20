//! A step as the driver stores it: captured, to be launched for each step, or built into a loop.

use std::ops::Range;
use std::sync::Arc;

use super::Reports;
use super::slots::FixedSlots;
use super::switch_loop::{self, SlotCounter};
use crate::device::accelerator::{CaptureStreams, Dispatcher, Feed, Rows, Stream};
use crate::device::acl::driver::{Card, ModelInstance};
use crate::error::Result;

pub(super) struct StoredStep {
    pub model: ModelInstance,
    /// If the model is a loop, which then takes the host no longer for more steps.
    pub counter: Option<SlotCounter>,
    /// If the plan has a feed.
    slots: Option<FixedSlots>,
}

impl StoredStep {
    pub fn capture(
        card: &Arc<Card>,
        dispatcher: &Dispatcher,
        feed: Option<&Feed>,
        reports: &Arc<Reports>,
    ) -> Result<Self> {
        let slots = feed.map(|feed| FixedSlots::new(feed, reports)).transpose()?;
        let streams = CaptureStreams::new(&dispatcher.runtime, &dispatcher.plan)?;
        // SAFETY: the streams are the card's, and are capturing, so nothing runs until a launch lends the buffers.
        let model = unsafe {
            ModelInstance::capture(card, streams.origin(), || {
                streams.queue_step(&dispatcher.plan, |target, stream, kernel| {
                    match slots.as_ref().zip(feed) {
                        Some((slots, feed)) => slots.issue(feed, target, stream, kernel),
                        None => dispatcher.issue(target, stream, kernel),
                    }
                })
            })
        }?;
        Ok(Self { model, counter: None, slots })
    }

    pub fn switch_loop(card: &Arc<Card>, feed: &Feed, reports: &Arc<Reports>) -> Result<Self> {
        let slots = FixedSlots::new(feed, reports)?;
        let counter = SlotCounter::new(card, feed, &slots)?;
        let model = switch_loop::build(card, feed, &slots, &counter)?;
        Ok(Self { model, counter: Some(counter), slots: Some(slots) })
    }

    /// Queues these steps, with the copies of their batches and results. Their slots do not wrap round the rings.
    ///
    /// # Safety
    ///
    /// As for a `CapturedStep`, and the last chunk of this number is over.
    pub unsafe fn queue(&self, feed: &Feed, stream: &Stream, steps: Range<u32>, chunk: usize) -> Result<()> {
        if let Some(counter) = &self.counter {
            let first = steps.start % feed.slots;
            let slots = first..first + steps.len() as u32;
            // SAFETY: the conditions are the same.
            unsafe {
                counter.set(stream, slots.clone(), chunk)?;
                self.model.launch(stream)?;
                return counter.download_results(feed, stream, slots);
            }
        }
        let FixedSlots { batch, results, .. } = self.slots.as_ref().expect("it was captured for a feed");
        for step in steps {
            if let Some(ring) = &feed.batches {
                let (offset, bytes) = (ring.offset_of(step), ring.slot_bytes);
                // SAFETY: the fixed slot is as large as the ring's, and the caller lends this step's.
                unsafe {
                    match ring.address() {
                        Some(uploaded) => stream.copy(uploaded + offset as u64, batch.address, bytes),
                        None => stream.upload(&ring.pinned, offset, batch.address, Rows::flat(bytes)),
                    }
                }?;
            }
            // SAFETY: the caller lends the step, with its slots and its buffers.
            unsafe { self.model.launch(stream) }?;
            if let Some(ring) = &feed.results {
                let (offset, rows) = (ring.offset_of(step), Rows::flat(ring.slot_bytes));
                // SAFETY: as for the batch.
                unsafe { stream.download(results.address, &ring.pinned, offset, rows) }?;
            }
        }
        Ok(())
    }
}
