//! A queue's slots behind their lock: waiting for one, and using it from a stream or from the host.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anabranch_core::QueueError;

use super::TensorQueue;
use crate::device::containers::order::{AccessKind, AccessOrder};
use crate::device::{DeviceTensor, Stream, Work};
use crate::error::{Error, ErrorKind, Result, failure};
use crate::signal::deadline_after;
use crate::sync::{MutexGuard, lock, unpoisoned};

pub(super) struct Slot {
    pub tensors: Vec<DeviceTensor>,
    pub order: AccessOrder,
    /// Whether it holds no item, but ends the data for one taker.
    pub is_break: bool,
}

pub(super) struct State {
    pub ring: anabranch_core::TensorQueue<Slot, Vec<Slot>>,
    /// Items that were taken and put back. They come before the ring's, and do not count against its capacity.
    pub returned: VecDeque<Slot>,
    /// Why the data ended, if not by running out.
    pub failure: Option<Error>,
    pub sleepers: usize,
    /// Whether a producer is backing off, and is to be woken if the queue runs low.
    pub is_refill_due: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Tail,
    Head,
}

impl State {
    /// The slot that is next to be put or taken.
    fn slot(&mut self, end: End) -> Result<&mut Slot, QueueError> {
        match (end, self.returned.front_mut()) {
            (End::Tail, _) => self.ring.tail_mut(),
            (End::Head, Some(returned)) => Ok(returned),
            (End::Head, None) => self.ring.head_mut(),
        }
    }

    fn advance(&mut self, end: End) {
        if end == End::Tail {
            _ = self.ring.try_put().map(|slot| slot.is_break = false);
        } else if self.returned.pop_front().is_none() {
            _ = self.ring.try_pop();
        }
    }
}

pub(super) fn producer_failed(cause: Error) -> Error {
    failure!(Producer, "the queue's producer failed: {cause}")
}

fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

impl TensorQueue {
    pub(super) fn lock_open(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.0.state);
        if state.ring.is_closed() {
            return Err(Error::new(ErrorKind::Closed, QueueError::Closed));
        }
        Ok(state)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.lock_open()?;
        change(&mut state);
        self.wake(state);
        Ok(())
    }

    pub(super) fn wake(&self, mut state: MutexGuard<'_, State>) {
        let is_refill_time = state.is_refill_due && state.ring.len() <= self.capacity().div_ceil(8);
        state.is_refill_due &= !is_refill_time;
        let has_sleepers = state.sleepers > 0 || is_refill_time;
        drop(state);
        if has_sleepers {
            self.0.change.notify_all();
        }
    }

    /// If the queue is full, sleeps for `backoff` or until it runs low, and returns its length then.
    pub(super) fn backoff_if_full(&self, backoff: Duration) -> Option<usize> {
        let mut state = lock(&self.0.state);
        if state.slot(End::Tail).err() != Some(QueueError::Full) {
            return None;
        }
        state.is_refill_due = true;
        state = unpoisoned(self.0.change.wait_timeout(state, backoff)).0;
        state.is_refill_due = false;
        Some(state.ring.len())
    }

    pub(super) fn close_locked(&self, mut state: MutexGuard<'_, State>) {
        let slots = (std::mem::take(state.ring.close()), std::mem::take(&mut state.returned));
        self.wake(state);
        self.0.registration.remove();
        drop(slots);
    }

    /// Locks the queue once it has a slot at `end`. Only time counts towards giving up, never wake-ups.
    pub(super) fn lock_when_ready(
        &self,
        end: End,
        advances: bool,
        timeout: Option<Duration>,
        deadline: Option<Instant>,
    ) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.0.state);
        loop {
            let obstacle = match state.slot(end) {
                Ok(slot) if slot.is_break && end == End::Head => {
                    if advances {
                        state.advance(end);
                    }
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
    pub(super) fn transfer(
        &self,
        stream: &Stream,
        item: &[&DeviceTensor],
        end: End,
        advances: bool,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.device().check_owns("stream", stream.device())?;
        stream.check_usable(item.iter().copied())?;
        let mut state = self.lock_when_ready(end, advances, timeout, deadline_after(timeout))?;
        let Slot { tensors, order, .. } = state.slot(end).expect("the queue is ready");
        let (access, what) = match end {
            End::Tail => (AccessKind::Replace, "a queue's put"),
            End::Head => (AccessKind::Read, "a queue's get"),
        };
        let copies = item.iter().zip(&*tensors).map(|(given, own)| match end {
            End::Tail => Work::copy(given, own),
            End::Head => Work::copy(own, given),
        });
        let queued = order.enqueue(stream, access, what, copies);
        if queued.is_err() {
            self.close_locked(state);
            return queued;
        }
        if advances {
            state.advance(end);
        }
        self.wake(state);
        stream.yield_now();
        Ok(())
    }

    /// Lends the slot at `end` to `copy`, and moves on. This calls the driver only if streams have used the
    /// slot. An item that a failed stream was to put is removed, and gives that failure.
    pub(super) fn on_host<T>(
        &self,
        end: End,
        timeout: Option<Duration>,
        copy: impl FnOnce(&mut Vec<DeviceTensor>) -> Result<T>,
    ) -> Result<T> {
        let deadline = deadline_after(timeout);
        let mut awaited = None;
        loop {
            let mut state = self.lock_when_ready(end, true, timeout, deadline)?;
            let slot = state.slot(end).expect("the queue is ready");
            let spoilt = awaited.as_ref().filter(|(order, _)| slot.order.mark_idle(order));
            if slot.order.is_idle() {
                let copied = match spoilt {
                    Some((_, Some(failure))) if end == End::Head => {
                        Err(producer_failed(Error::clone(failure)))
                    }
                    _ => Ok(copy(&mut slot.tensors)?),
                };
                state.advance(end);
                self.wake(state);
                return copied;
            }
            let order = slot.order.clone();
            drop(state);
            let spoilt = order.wait(time_left(deadline))?;
            awaited = Some((order, spoilt));
        }
    }
}
