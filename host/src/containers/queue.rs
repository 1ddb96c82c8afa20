//! Items in order, in device memory.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::{Handle, QueueError};

use super::registry::Registration;
use super::turns::{Turn, Turns};
use crate::device::{Device, DeviceTensor, Stream, Work};
use crate::error::{BoxedError, Error, ErrorKind, Result, ensure, failure};
use crate::signal::deadline_after;
use crate::sync::{Condvar, Mutex, MutexGuard, lock, unpoisoned};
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

struct Slot {
    tensors: Vec<DeviceTensor>,
    turns: Turns,
    /// Whether it holds no item, but ends the data for one taker.
    is_break: bool,
}

struct State {
    ring: anabranch_core::TensorQueue<Slot, Vec<Slot>>,
    /// Why the data ended, if not by running out.
    failure: Option<Error>,
    sleepers: usize,
    /// Whether a producer sleeps until half of the slots are free.
    is_refill_due: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Tail,
    Head,
}

impl State {
    /// The slot that is next to be put or taken.
    fn slot(&mut self, end: End) -> Result<&mut Slot, QueueError> {
        if end == End::Tail { self.ring.tail_mut() } else { self.ring.head_mut() }
    }

    fn advance(&mut self, end: End) {
        _ = if end == End::Tail {
            self.ring.try_put().map(|slot| slot.is_break = false)
        } else {
            self.ring.try_pop().map(drop)
        };
    }
}

impl TensorQueue {
    /// An empty queue with the memory for `capacity` items, from 1 to 16,384.
    pub fn new(device: &Device, types: &[TensorType], capacity: usize) -> Result<Self> {
        ensure!(!types.is_empty(), "a queue's items need at least one tensor");
        ensure!(
            (1..=CAPACITY_LIMIT).contains(&capacity),
            "a queue holds from 1 to {CAPACITY_LIMIT} items, not {capacity}"
        );
        let slot =
            |_| Ok(Slot { tensors: allocate(device, types)?, turns: Turns::new(device)?, is_break: false });
        let ring = anabranch_core::TensorQueue::new((0..capacity).map(slot).collect::<Result<_>>()?);
        let state = Mutex::new(State { ring, failure: None, sleepers: 0, is_refill_due: false });
        let shared = |registration| Shared {
            registration,
            types: types.to_vec(),
            capacity,
            state,
            change: Condvar::new(),
        };
        Registration::add(device, shared).map(Self)
    }

    /// The queue with this handle, unless it has been closed or all its clones dropped.
    pub fn find(device: &Device, handle: Handle<Self>) -> Result<Self> {
        Registration::find(device, "queue", handle).map(Self)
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
        self.transfer(stream, &item.iter().collect::<Vec<_>>(), End::Head, false, timeout.into())
            .map(|()| item)
    }

    /// As [`get`](Self::get), and removes the item.
    #[track_caller]
    pub fn pop(&self, stream: &Stream, timeout: impl Into<Option<Duration>>) -> Result<Vec<DeviceTensor>> {
        let item = allocate(self.device(), self.types())?;
        self.transfer(stream, &item.iter().collect::<Vec<_>>(), End::Head, true, timeout.into())
            .map(|()| item)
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
        self.put_with(timeout.into(), |slot| {
            slot.iter()
                .zip(item)
                .for_each(|(own, given)| own.lock_mut().bytes_mut().copy_from_slice(given.bytes()));
        })
    }

    /// Removes the oldest item, and copies it to the host.
    pub fn pop_to_host(&self, timeout: impl Into<Option<Duration>>) -> Result<Vec<Tensor>> {
        self.pop_with(timeout.into(), |slot| slot.iter().map(DeviceTensor::snapshot).collect())
    }

    /// Appends a break, such as the end of an epoch. It takes an item's place; the one taker who meets it gets
    /// [`ErrorKind::EndOfData`], and so a sunk loop ends its launch there.
    pub fn put_break(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let timeout = timeout.into();
        let mut state = self.when_ready(End::Tail, timeout, deadline_after(timeout))?;
        _ = state.ring.try_put().map(|slot| slot.is_break = true);
        self.wake(state);
        Ok(())
    }

    /// The number of items.
    pub fn len(&self) -> Result<usize> {
        self.open().map(|state| state.ring.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// Removes every item, and wakes those who wait to put.
    pub fn clear(&self) -> Result<()> {
        self.change(|state| state.ring.clear())
    }

    /// Says that no more items will come. Once the rest are taken, takers get [`ErrorKind::EndOfData`].
    pub fn finish(&self) -> Result<()> {
        self.change(|state| state.ring.finish())
    }

    /// As [`finish`](Self::finish), but takers then get `cause`, as [`ErrorKind::Producer`]. Only the first end counts.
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
        self.shut(self.open()?);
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

    /// Its handle, which no other array or queue of the device ever has.
    pub fn handle(&self) -> Handle<Self> {
        self.0.registration.handle()
    }
}

fn allocate(device: &Device, types: &[TensorType]) -> Result<Vec<DeviceTensor>> {
    types.iter().map(|ty| device.allocate(ty)).collect()
}

fn producer_failed(cause: Error) -> Error {
    failure!(Producer, "the queue's producer failed: {cause}")
}

fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

impl TensorQueue {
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

    fn open(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.0.state);
        if state.ring.is_closed() {
            Err(Error::new(ErrorKind::Closed, QueueError::Closed))
        } else {
            Ok(state)
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.open()?;
        change(&mut state);
        self.wake(state);
        Ok(())
    }

    fn wake(&self, mut state: MutexGuard<'_, State>) {
        let is_refill_time = state.is_refill_due && self.is_half_empty(&mut state);
        state.is_refill_due &= !is_refill_time;
        let has_sleepers = state.sleepers > 0 || is_refill_time;
        drop(state);
        if has_sleepers {
            self.0.change.notify_all();
        }
    }

    fn is_half_empty(&self, state: &mut State) -> bool {
        state.ring.len() <= self.capacity() / 2 || matches!(state.slot(End::Tail), Err(QueueError::Ended))
    }

    /// If the queue is full, sleeps until it is half empty. A producer that woke for every item would cost its
    /// taker a system call each time.
    pub(crate) fn rest_if_full(&self) {
        let mut state = lock(&self.0.state);
        if state.ring.len() == self.capacity() {
            while !self.is_half_empty(&mut state) {
                state.is_refill_due = true;
                state = unpoisoned(self.0.change.wait(state));
            }
        }
    }

    /// Appends an item that `fill` writes now.
    pub(crate) fn put_with(
        &self,
        timeout: Option<Duration>,
        fill: impl FnOnce(&[DeviceTensor]),
    ) -> Result<()> {
        self.on_host(End::Tail, timeout, |slot| {
            fill(slot);
            Ok(())
        })
    }

    /// Removes an item that `read` looks at now.
    pub(crate) fn pop_with<T>(
        &self,
        timeout: Option<Duration>,
        read: impl FnOnce(&[DeviceTensor]) -> Result<T>,
    ) -> Result<T> {
        self.on_host(End::Head, timeout, read)
    }

    fn shut(&self, mut state: MutexGuard<'_, State>) {
        let slots = std::mem::take(state.ring.close());
        self.wake(state);
        self.0.registration.remove();
        drop(slots);
    }

    /// Locks the queue once it has a slot at `end`. Only time counts towards giving up, never wake-ups.
    fn when_ready(
        &self,
        end: End,
        timeout: Option<Duration>,
        deadline: Option<Instant>,
    ) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.0.state);
        loop {
            let obstacle = match state.slot(end) {
                Ok(slot) if slot.is_break && end == End::Head => {
                    state.advance(end);
                    self.wake(state);
                    return Err(failure!(EndOfData, "the queue is at a break"));
                }
                Ok(_) => return Ok(state),
                Err(obstacle) => obstacle,
            };
            let left = time_left(deadline);
            match (obstacle, &state.failure) {
                (QueueError::Ended, Some(failure)) if end == End::Head => return Err(failure.clone()),
                (QueueError::Ended, _) => return Err(Error::new(ErrorKind::EndOfData, obstacle)),
                (QueueError::Closed, _) => return Err(Error::new(ErrorKind::Closed, obstacle)),
                _ if left == Some(Duration::ZERO) => {
                    return Err(failure!(Timeout, "{obstacle} after {:?}", timeout.unwrap_or_default()));
                }
                _ => state.sleepers += 1,
            }
            state = match left {
                Some(left) => unpoisoned(self.0.change.wait_timeout(state, left)).0,
                None => unpoisoned(self.0.change.wait(state)),
            };
            state.sleepers -= 1;
        }
    }

    /// Queues copies between `item` and the slot at `end`.
    #[track_caller]
    fn transfer(
        &self,
        stream: &Stream,
        item: &[&DeviceTensor],
        end: End,
        advances: bool,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.device().check_owns("stream", stream.device())?;
        stream.check_usable(item.iter().copied())?;
        let mut state = self.when_ready(end, timeout, deadline_after(timeout))?;
        let Slot { tensors, turns, .. } = state.slot(end).expect("the queue is ready");
        let pairs = item.iter().zip(&*tensors);
        let queued = match end {
            End::Tail => turns.take(
                stream,
                Turn::Replace,
                "a queue's put",
                pairs.map(|(&given, own)| Work::join([Some(given)], own)),
            ),
            End::Head => turns.take(
                stream,
                Turn::Read,
                "a queue's get",
                pairs.map(|(given, own)| Work::join([Some(own)], given)),
            ),
        };
        if queued.is_err() {
            self.shut(state);
            return queued;
        }
        if advances {
            state.advance(end);
        }
        self.wake(state);
        stream.breathe();
        Ok(())
    }

    /// Lends the slot at `end` to `copy`, and moves on. This calls the driver only if streams have used the
    /// slot. An item that a failed stream was to put is removed, and gives that failure.
    fn on_host<T>(
        &self,
        end: End,
        timeout: Option<Duration>,
        copy: impl FnOnce(&[DeviceTensor]) -> Result<T>,
    ) -> Result<T> {
        let (deadline, mut outlasted) = (deadline_after(timeout), None);
        loop {
            let mut state = self.when_ready(end, timeout, deadline)?;
            let slot = state.slot(end).expect("the queue is ready");
            let spoilt = outlasted.as_ref().filter(|(turns, _)| slot.turns.settle(turns));
            if slot.turns.is_settled() {
                let copied = match spoilt {
                    Some((_, Some(failure))) if end == End::Head => {
                        Err(producer_failed(Error::clone(failure)))
                    }
                    _ => Ok(copy(&slot.tensors)?),
                };
                state.advance(end);
                self.wake(state);
                return copied;
            }
            let turns = slot.turns.clone();
            drop(state);
            let spoilt = turns.outlast(time_left(deadline))?;
            outlasted = Some((turns, spoilt));
        }
    }
}

impl fmt::Debug for TensorQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorQueue({} of capacity {})", self.handle(), self.capacity())
    }
}
