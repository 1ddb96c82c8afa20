//! The number of a step's slot, and the operators that move slots by it. A copy's addresses would be built in.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::StreamId;

use crate::device::accelerator::{Allocation, Feed, Pinned, Rows, Stream};
use crate::device::acl::driver::Card;
use crate::device::acl::replay::chunks::MAX_CHUNKS;
use crate::device::acl::replay::slots::FixedSlots;
use crate::device::backend::Raw;
use crate::error::Result;
use crate::targets::acl::DataType::{Bool, I32, I64};
use crate::targets::acl::{Call, DataType, Scalar, TensorDesc};

/// A range has its first slot at 0 and its end here, beyond the padding that counting may overwrite.
const END_OFFSET: usize = 64;
const RANGE_BYTES: usize = 2 * END_OFFSET;
const NUMBERS_OFFSET: usize = MAX_CHUNKS * RANGE_BYTES;

pub(in crate::device::acl::replay) struct SlotCounter {
    range: Allocation,
    /// A range for each chunk, and then the number of each slot.
    pinned: Pinned,
    /// The ring of results on the device.
    results: Allocation,
    workspace: Allocation,
    workspace_bytes: u64,
    /// Of the buffers that the calls know.
    addresses: Vec<Raw>,
    /// What starts a step, and what ends it.
    pub before: Vec<Call>,
    pub after: Vec<Call>,
    _scratch: [Allocation; 2],
}

impl SlotCounter {
    pub fn new(card: &Arc<Card>, feed: &Feed, fixed: &FixedSlots) -> Result<Self> {
        let (runtime, slots, mut addresses) = (&feed.dispatcher.runtime, feed.slots as usize, Vec::new());
        let mut describe = |address, dtype: DataType, shape: &[usize]| {
            addresses.push(address);
            TensorDesc::whole(addresses.len() - 1, dtype, shape)
        };
        let [batch, result] =
            [&feed.batches, &feed.results].map(|ring| ring.as_ref().map_or(0, |ring| ring.slot_bytes));
        let range = Allocation::new(runtime, RANGE_BYTES)?;
        let results = Allocation::new(runtime, slots * result)?;
        let [numbers, is_own] = [Allocation::new(runtime, slots * 8)?, Allocation::new(runtime, slots)?];

        let slot = describe(range.address, I64, &[1]);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if let Some(batches) = feed.batches.as_ref().and_then(|ring| ring.address()).filter(|_| batch > 0) {
            let ring = describe(batches, I32, &[slots, batch / 4]);
            let fixed = describe(fixed.batch.address, I32, &[1, batch / 4]);
            before.push(Call::IndexSelect(ring, 0, slot.clone(), fixed));
        }
        if result > 0 {
            let ring = describe(results.address, I32, &[slots, result / 4]);
            let fixed = describe(fixed.results.address, I32, &[1, result / 4]);
            let numbers = describe(numbers.address, I64, &[slots, 1]);
            let is_own = describe(is_own.address, Bool, &[slots, 1]);
            after.push(Call::EqTensor(numbers, slot.clone(), is_own.clone()));
            after.push(Call::SWhere(is_own, fixed, ring.clone(), ring));
        }
        after.push(Call::Adds(slot.clone(), Scalar::Integer(1), Scalar::Integer(1), slot));

        let sizes = before.iter().chain(&after).map(|call| card.workspace_bytes(call));
        let workspace_bytes = sizes.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0);
        let workspace = Allocation::new(runtime, workspace_bytes as usize)?;
        let mut pinned = Pinned::new(runtime, NUMBERS_OFFSET + slots * 8)?;
        // SAFETY: it is new.
        let words = unsafe { &mut pinned.bytes()[NUMBERS_OFFSET..] };
        words.copy_from_slice(bytemuck::cast_slice(&Vec::from_iter(0..slots as i64)));
        let stream = feed.dispatcher.stream(StreamId::new(0));
        let rows = Rows::flat(slots * 8);
        // SAFETY: both sides are new, and are held until the copy is over.
        stream.sync_then(unsafe { stream.upload(&pinned, NUMBERS_OFFSET, numbers.address, rows) })?;
        Ok(Self {
            range,
            pinned,
            results,
            workspace,
            workspace_bytes,
            addresses,
            before,
            after,
            _scratch: [numbers, is_own],
        })
    }

    /// Of the slot, and of the slot to stop at.
    pub fn addresses(&self) -> [Raw; 2] {
        [self.range.address, self.range.address + END_OFFSET as u64]
    }

    /// # Safety
    ///
    /// The last copy of this chunk number's range is over, and `self` is kept until this one is.
    pub unsafe fn set(&self, stream: &Stream, slots: Range<u32>, chunk: usize) -> Result<()> {
        let start = chunk % MAX_CHUNKS * RANGE_BYTES;
        for (offset, slot) in [(0, slots.start), (END_OFFSET, slots.end)] {
            // SAFETY: the word is aligned and in bounds, and nothing else uses it.
            unsafe { self.pinned.start().add(start + offset).cast::<i64>().write(slot.into()) };
        }
        // SAFETY: both sides are ours, and the caller keeps them.
        unsafe { stream.upload(&self.pinned, start, self.range.address, Rows::flat(RANGE_BYTES)) }
    }

    /// # Safety
    ///
    /// `self`, and these slots of the feed that it was made for, are [lent](Stream#lending-memory).
    pub unsafe fn download_results(&self, feed: &Feed, stream: &Stream, slots: Range<u32>) -> Result<()> {
        let Some(ring) = &feed.results else { return Ok(()) };
        let (offset, rows) = (ring.offset_of(slots.start), Rows::flat(slots.len() * ring.slot_bytes));
        // SAFETY: the two rings are of one size, and the caller lends both.
        unsafe { stream.download(self.results.address + offset as u64, &ring.pinned, offset, rows) }
    }

    /// # Safety
    ///
    /// The calls are its own, and the stream is the card's. `self`, its feed and its fixed slots are
    /// [lent](Stream#lending-memory).
    pub unsafe fn queue(&self, card: &Card, stream: &Stream, calls: &[Call]) -> Result<()> {
        let workspace = self.workspace.address..self.workspace.address + self.workspace_bytes;
        calls.iter().try_for_each(|call| {
            // SAFETY: each address has the storage that `new` gave its descriptor, and the caller lends them.
            unsafe { card.queue_call(call, stream, &|buffer| self.addresses[buffer], workspace.clone()) }
        })
    }
}
