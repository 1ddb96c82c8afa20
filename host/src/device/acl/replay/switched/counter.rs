//! The number of a step's slot, and the operators that move slots by it. A copy's addresses would be built in.

use std::ops::Range;
use std::sync::Arc;

use crate::device::accelerator::{Allocation, Feed, Pinned, Rows, Stream};
use crate::device::acl::driver::{Card, Workspace};
use crate::device::acl::replay::boxes::Boxes;
use crate::device::acl::replay::chunks::LANES;
use crate::device::backend::Raw;
use crate::error::Result;
use crate::targets::acl::{Call, DataType, Scalar, TensorDesc};

/// The slot is at 0 and its end here, beyond the padding that counting may overwrite.
const END_OFFSET: usize = 64;
const RANGE_BYTES: usize = 2 * END_OFFSET;

pub(super) struct Counter {
    range: Allocation,
    /// A range for each lane, and then the number of each slot.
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

impl Counter {
    pub fn new(card: &Arc<Card>, feed: &Feed, boxes: &Boxes) -> Result<Self> {
        let (runtime, slots, mut addresses) = (&feed.engine.runtime, feed.slots as usize, Vec::new());
        let mut describe = |address, dtype: DataType, shape: &[usize]| {
            addresses.push(address);
            TensorDesc::whole(addresses.len() - 1, dtype, shape)
        };
        let [batch, result] =
            [&feed.batches, &feed.results].map(|ring| ring.as_ref().map_or(0, |ring| ring.slot_bytes));
        let (range, results) =
            (Allocation::new(runtime, RANGE_BYTES)?, Allocation::new(runtime, slots * result)?);
        let [numbers, is_own] = [Allocation::new(runtime, slots * 8)?, Allocation::new(runtime, slots)?];

        let (slot, mut before, mut after) =
            (describe(range.address, DataType::I64, &[1]), Vec::new(), Vec::new());
        if let Some(batches) = feed.batches.as_ref().and_then(|ring| ring.address()).filter(|_| batch > 0) {
            let (ring, inbox) = (
                describe(batches, DataType::I32, &[slots, batch / 4]),
                describe(boxes.inbox.address, DataType::I32, &[1, batch / 4]),
            );
            before.push(Call::IndexSelect(ring, 0, slot.clone(), inbox));
        }
        if result > 0 {
            let (ring, outbox) = (
                describe(results.address, DataType::I32, &[slots, result / 4]),
                describe(boxes.outbox.address, DataType::I32, &[1, result / 4]),
            );
            let (numbers, is_own) = (
                describe(numbers.address, DataType::I64, &[slots, 1]),
                describe(is_own.address, DataType::Bool, &[slots, 1]),
            );
            after.extend([
                Call::EqTensor(numbers, slot.clone(), is_own.clone()),
                Call::SWhere(is_own, outbox, ring.clone(), ring),
            ]);
        }
        after.push(Call::Adds(slot.clone(), Scalar::Integer(1), Scalar::Integer(1), slot));

        let sizes = before.iter().chain(&after).map(|call| card.workspace_bytes(call));
        let workspace_bytes = sizes.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or(0);
        let (workspace, mut pinned) = (
            Allocation::new(runtime, workspace_bytes as usize)?,
            Pinned::new(runtime, LANES * RANGE_BYTES + slots * 8)?,
        );
        // SAFETY: it is new.
        unsafe { &mut pinned.bytes()[LANES * RANGE_BYTES..] }
            .chunks_mut(8)
            .zip(0i64..)
            .for_each(|(word, slot)| word.copy_from_slice(&slot.to_ne_bytes()));
        let stream = feed.engine.stream(anabranch_core::StreamId::new(0));
        let rows = Rows::flat(slots * 8);
        // SAFETY: both sides are new, and are held until the copy is over.
        stream.sync_then(unsafe { stream.upload(&pinned, LANES * RANGE_BYTES, numbers.address, rows) })?;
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
    /// The last copy of this lane's range is over, and `self` is kept until this one is.
    pub unsafe fn set(&self, stream: &Stream, slots: Range<u32>, lane: usize) -> Result<()> {
        let start = lane % LANES * RANGE_BYTES;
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
    pub unsafe fn bring_results(&self, feed: &Feed, stream: &Stream, slots: Range<u32>) -> Result<()> {
        let Some(ring) = &feed.results else { return Ok(()) };
        let (offset, rows) = (ring.offset_of(slots.start), Rows::flat(slots.len() * ring.slot_bytes));
        // SAFETY: the two rings are of one size, and the caller lends both.
        unsafe { stream.download(self.results.address + offset as u64, &ring.pinned, offset, rows) }
    }

    /// # Safety
    ///
    /// The calls are its own, and the stream is the card's. `self`, its feed and its boxes are
    /// [lent](Stream#lending-memory).
    pub unsafe fn queue(&self, card: &Card, stream: &Stream, calls: &[Call]) -> Result<()> {
        let workspace = Workspace { address: self.workspace.address, bytes: self.workspace_bytes };
        calls.iter().try_for_each(|call| {
            // SAFETY: each address has the storage that `new` gave its descriptor, and the caller lends them.
            unsafe { card.queue_call(call, stream, &|buffer| self.addresses[buffer], workspace) }
        })
    }
}
