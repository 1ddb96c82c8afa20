//! Items in order, in device memory.

mod ring;
mod swap;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Handle, QueueError};
use ring::{End, Slot, State, producer_failed};
pub(crate) use swap::SwapBuffer;

use super::order::AccessOrder;
use super::registry::Registration;
use crate::device::{Device, DeviceTensor, Stream};
use crate::error::{BoxedError, Error, Result, ensure};
use crate::signal::deadline_after;
use crate::sync::{Condvar, Mutex};
use crate::tensor::{Tensor, TensorType};

const CAPACITY_LIMIT: usize = 1 << 14;

/// Items, each a tensor for each of a list of types, that are copied in and out on any streams or by the host.
/// Each use of an item's memory follows those that were called before it. Clones are the same queue.
///
/// A call that finds the queue full or empty blocks for up to its `timeout`: a `Duration`, or `None`.
/// If the driver fails halfway through an operation, the queue is closed.
#[derive(Clone)]
pub struct TensorQueue(Arc<Shared>);

struct Shared {
    registration: Registration,
    types: Vec<TensorType>,
    capacity: usize,
    state: Mutex<State>,
    change: Condvar,
}

impl TensorQueue {
    /// An empty queue with the memory for `capacity` items, from 1 to 16,384.
    pub fn new(device: &Device, types: &[TensorType], capacity: usize) -> Result<Self> {
        ensure!(!types.is_empty(), "a queue's items need at least one tensor");
        ensure!(
            (1..=CAPACITY_LIMIT).contains(&capacity),
            "a queue holds from 1 to {CAPACITY_LIMIT} items, not {capacity}"
        );
        let slots = (0..capacity).map(|_| empty_slot(device, types)).collect::<Result<_>>()?;
        let ring = anabranch_core::TensorQueue::new(slots);
        let returned = VecDeque::new();
        let state = Mutex::new(State { ring, returned, failure: None, sleepers: 0, is_refill_due: false });
        let shared = |registration| Shared {
            registration,
            types: types.to_vec(),
            capacity,
            state,
            change: Condvar::new(),
        };
        Registration::add(device, shared).map(Self)
    }

    /// The queue with this id, unless it has been closed or all its clones dropped.
    pub fn find(device: &Device, id: Handle<Self>) -> Result<Self> {
        Registration::find(device, "queue", id).map(Self)
    }

    /// Appends a copy of `item`, made in the order of `stream`.
    #[track_caller]
    pub fn put(
        &self,
        stream: &Stream,
        item: &[&DeviceTensor],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<()> {
        self.check_item(item.iter().map(|tensor| tensor.ty()))?;
        self.transfer(stream, item, End::Tail, true, timeout.into())
    }

    /// A copy of the oldest item, which stays. It is ready in the order of `stream`.
    #[track_caller]
    pub fn get(&self, stream: &Stream, timeout: impl Into<Option<Duration>>) -> Result<Vec<DeviceTensor>> {
        let item = allocate(self.device(), self.types())?;
        self.transfer(stream, &Vec::from_iter(&item), End::Head, false, timeout.into()).map(|()| item)
    }

    /// As [`get`](Self::get), and removes the item.
    #[track_caller]
    pub fn pop(&self, stream: &Stream, timeout: impl Into<Option<Duration>>) -> Result<Vec<DeviceTensor>> {
        let item = allocate(self.device(), self.types())?;
        self.transfer(stream, &Vec::from_iter(&item), End::Head, true, timeout.into()).map(|()| item)
    }

    /// As [`pop`](Self::pop), into tensors that exist.
    #[track_caller]
    pub fn pop_into(
        &self,
        stream: &Stream,
        item: &[&DeviceTensor],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<()> {
        self.check_item(item.iter().map(|tensor| tensor.ty()))?;
        self.transfer(stream, item, End::Head, true, timeout.into())
    }

    /// Appends a copy of the host's `item`, made now.
    pub fn put_from_host(&self, item: &[Tensor], timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.check_item(item.iter().map(Tensor::ty))?;
        self.on_host(End::Tail, timeout.into(), |slot| {
            slot.iter().zip(item).try_for_each(|(own, given)| own.stage(given.bytes()))
        })
    }

    /// Removes the oldest item, and copies it to the host.
    pub fn pop_to_host(&self, timeout: impl Into<Option<Duration>>) -> Result<Vec<Tensor>> {
        self.on_host(End::Head, timeout.into(), |slot| slot.iter().map(DeviceTensor::copy_to_host).collect())
    }

    /// Appends a break, such as the end of an epoch. It takes an item's place; the one taker who meets it gets
    /// [`EndOfData`](crate::ErrorKind::EndOfData), and so a sunk loop ends its launch there.
    pub fn put_break(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let timeout = timeout.into();
        let mut state = self.lock_when_ready(End::Tail, true, timeout, deadline_after(timeout))?;
        _ = state.ring.try_put().map(|slot| slot.is_break = true);
        self.wake(state);
        Ok(())
    }

    /// The number of items. Those that a failed launch has put back may take it past the capacity.
    pub fn len(&self) -> Result<usize> {
        self.lock_open().map(|state| state.returned.len() + state.ring.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// Removes every item, and wakes those who wait to put.
    pub fn clear(&self) -> Result<()> {
        self.change(|state| {
            state.returned.clear();
            state.ring.clear();
        })
    }

    /// Says that no more items will come. Once the rest are taken, takers get [`EndOfData`](crate::ErrorKind::EndOfData).
    pub fn finish(&self) -> Result<()> {
        self.change(|state| state.ring.finish())
    }

    /// As [`finish`](Self::finish), but takers then get `cause`, as [`Producer`](crate::ErrorKind::Producer). Only the first end counts.
    pub fn fail(&self, cause: impl Into<BoxedError>) -> Result<()> {
        let cause = producer_failed(Error::from_user(cause.into()));
        self.change(|state| {
            if state.ring.tail_mut().err() != Some(QueueError::Ended) {
                state.failure = Some(cause);
            }
            state.ring.finish();
        })
    }

    /// Wakes every waiter, frees the memory as soon as queued copies are done with it, and refuses all further
    /// use.
    pub fn close(&self) -> Result<()> {
        self.close_locked(self.lock_open()?);
        Ok(())
    }

    /// The most items.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The types of an item's tensors.
    pub fn types(&self) -> &[TensorType] {
        &self.0.types
    }

    /// Where its memory is.
    pub fn device(&self) -> &Device {
        &self.0.registration.device
    }

    /// Its id, which no other array or queue of the device ever has.
    pub fn id(&self) -> Handle<Self> {
        self.0.registration.id()
    }

    /// Undoes the taking of `items`, each the bytes of its tensors, and of the break that followed if the taker
    /// `met_end`. This never waits for room.
    pub(crate) fn put_back(&self, items: &[Vec<Vec<u8>>], met_end: bool) -> Result<()> {
        if items.is_empty() && !met_end {
            return Ok(());
        }
        let mut slots = Vec::new();
        for item in items {
            let slot = empty_slot(self.device(), self.types())?;
            slot.tensors.iter().zip(item).try_for_each(|(own, bytes)| own.stage(bytes))?;
            slots.push(slot);
        }
        let end = met_end.then(|| empty_slot(self.device(), &[])).transpose()?;
        self.change(|state| {
            // A queue that has run out for good says so again by itself.
            let has_run_out =
                state.returned.is_empty() && state.ring.head_mut().err() == Some(QueueError::Ended);
            slots.extend(end.filter(|_| !has_run_out).map(|slot| Slot { is_break: true, ..slot }));
            slots.into_iter().rev().for_each(|slot| state.returned.push_front(slot));
        })
    }

    fn check_item<'a>(&self, item: impl ExactSizeIterator<Item = &'a TensorType>) -> Result<()> {
        let types = self.types();
        ensure!(
            item.len() == types.len(),
            "the queue's items have {} tensor(s), not {}",
            types.len(),
            item.len()
        );
        for (position, (given, ty)) in item.zip(types).enumerate() {
            ensure!(given == ty, "tensor {position} of the queue's items is {ty}, not {given}");
        }
        Ok(())
    }
}

fn empty_slot(device: &Device, types: &[TensorType]) -> Result<Slot> {
    Ok(Slot { tensors: allocate(device, types)?, order: AccessOrder::new(device)?, is_break: false })
}

fn allocate(device: &Device, types: &[TensorType]) -> Result<Vec<DeviceTensor>> {
    types.iter().map(|ty| device.allocate(ty)).collect()
}

impl fmt::Debug for TensorQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorQueue({} of capacity {})", self.id(), self.capacity())
    }
}
