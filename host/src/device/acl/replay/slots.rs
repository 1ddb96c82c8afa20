//! A stored step has its addresses built in, so it takes each batch from one slot and leaves its results in another.

use std::sync::Arc;

use anabranch_core::{KernelId, StreamId};

use super::reports::{Reports, WORD_BYTES};
use crate::device::accelerator::{Allocation, Feed, Ring, Stream};
use crate::error::Result;

pub(super) struct FixedSlots {
    /// Each is laid out as a slot of the feed's ring.
    pub batch: Allocation,
    pub results: Allocation,
    reports: Arc<Reports>,
}

impl FixedSlots {
    pub fn new(feed: &Feed, reports: &Arc<Reports>) -> Result<Self> {
        let slot = |ring: &Option<Ring>| {
            Allocation::new(&feed.dispatcher.runtime, ring.as_ref().map_or(0, |ring| ring.slot_bytes))
        };
        Ok(Self { batch: slot(&feed.batches)?, results: slot(&feed.results)?, reports: Arc::clone(reports) })
    }

    /// Queues a kernel on `target`, with copies in place of whatever involves the host.
    ///
    /// # Safety
    ///
    /// `target` only stores the work.
    pub unsafe fn issue(
        &self,
        feed: &Feed,
        target: &Stream,
        stream: StreamId,
        kernel: KernelId,
    ) -> Result<()> {
        let dispatcher = &*feed.dispatcher;
        if let Some(offset) = self.reports.offset_of(kernel) {
            let (from, to) = (dispatcher.addresses(kernel)[0], self.results.address + offset as u64);
            // SAFETY: see above. The slot of results starts with a header.
            return unsafe { target.copy(from, to, WORD_BYTES) };
        }
        if !dispatcher.linked.is_blocking(kernel) {
            // SAFETY: see above.
            return unsafe { dispatcher.issue(target, stream, kernel) };
        }
        for operand in feed.batches.iter().flat_map(|ring| ring.operands(dispatcher, kernel)) {
            // SAFETY: see above. The operand is within its buffer and its slot.
            unsafe {
                target.copy(self.batch.address + operand.offset, operand.address, operand.bytes as usize)
            }?;
        }
        for operand in feed.results.iter().flat_map(|ring| ring.operands(dispatcher, kernel)) {
            // SAFETY: likewise.
            unsafe {
                target.copy(operand.address, self.results.address + operand.offset, operand.bytes as usize)
            }?;
        }
        Ok(())
    }
}
