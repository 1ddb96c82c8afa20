//! A way into and out of a queue for a loop whose steps take microseconds.

use std::time::Duration;

use super::ring::End;
use super::{TensorQueue, allocate};
use crate::device::DeviceTensor;
use crate::error::Result;

const SHORTEST_BACKOFF: Duration = Duration::from_micros(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// An item's memory that is swapped with a slot's, so that copies are made with the queue unlocked. A thread that
/// waited for that lock would cost the other a system call.
pub(crate) struct SwapBuffer {
    queue: TensorQueue,
    tensors: Vec<DeviceTensor>,
    backoff: Duration,
}

impl SwapBuffer {
    pub fn new(queue: &TensorQueue) -> Result<Self> {
        Ok(Self {
            queue: queue.clone(),
            tensors: allocate(queue.device(), queue.types())?,
            backoff: SHORTEST_BACKOFF,
        })
    }

    pub fn queue(&self) -> &TensorQueue {
        &self.queue
    }

    pub fn tensors(&self) -> &[DeviceTensor] {
        &self.tensors
    }

    /// Puts what the tensors hold.
    pub fn put(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.swap(End::Tail, timeout)
    }

    /// Leaves the oldest item in the tensors.
    pub fn pop(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.swap(End::Head, timeout)
    }

    /// Sleeps while the queue is full. Each sleep is fitted to end when about half is left, so that the taker seldom has
    /// to wake this thread, which costs more than a step.
    pub fn sleep_while_full(&mut self) {
        let capacity = self.queue.capacity();
        while let Some(len) = self.queue.backoff_if_full(self.backoff) {
            let factor = if len > capacity / 2 { 1.25 } else { 0.9 };
            self.backoff = self.backoff.mul_f32(factor).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
        }
    }

    fn swap(&mut self, end: End, timeout: Option<Duration>) -> Result<()> {
        self.queue.on_host(end, timeout, |slot| {
            std::mem::swap(slot, &mut self.tensors);
            Ok(())
        })
    }
}
