//! The driver of a run: a launch makes a lease, and a stream is ready once that is back.

use core::sync::atomic::Ordering;
use core::task::Poll;

use anabranch_core::{Driver, KernelId, KernelRole, StreamId, StreamSet};

use super::ledger::{AccessLoan, Ending, KernelLoan};
use super::places::Places;
use super::waker::WakerSlot;
use super::{Lease, LeaseError};

/// A stream, and its latest kernel.
#[derive(Debug)]
pub(super) struct Lane<'m> {
    own: &'m KernelLoan,
    kernel: KernelId,
    step: u32,
    loans: &'m [AccessLoan],
}

impl<'m> Lane<'m> {
    pub fn new(own: &'m KernelLoan) -> Self {
        Self { own, kernel: KernelId::new(0), step: 0, loans: &[] }
    }

    /// The lease is looked at first, since only once that is back can no further view go out.
    pub fn is_idle(&self) -> bool {
        !self.own.loan.is_out() && !self.loans.iter().any(|entry| entry.loan.is_out())
    }

    /// Forgets how an earlier launch ended. It must be idle.
    pub fn reset(&mut self) {
        self.own.set_ending(Ending::Done);
        self.step = 0;
    }
}

pub(super) struct Streams<'r, 'm, F> {
    pub places: &'r Places<'m>,
    pub lanes: &'r mut [Lane<'m>],
    /// One for each of the graph's accesses.
    pub loans: &'m [AccessLoan],
    pub waker: &'m WakerSlot,
    pub start: F,
    /// The streams that have started a kernel in this poll. They wait for the next, so that a loop of kernels that
    /// end at once leaves other tasks their turns. Dropping the lease has asked for that poll.
    pub started: StreamSet,
}

impl<'m, F> Streams<'_, 'm, F> {
    /// For a stream that is idle.
    fn lease(&mut self, stream: StreamId, kernel: KernelId) -> Result<Lease<'m>, LeaseError> {
        let (graph, unknown) = (self.places.verified.graph(), LeaseError::WrongKernel(kernel));
        let entry = graph.kernels().get(kernel.index()).ok_or(unknown)?;
        let (accesses, loans) = (graph.accesses(kernel), self.loans.get(entry.accesses()).ok_or(unknown)?);
        let lane = self.lanes.get_mut(stream.index()).ok_or(unknown)?;
        for (access, loan) in accesses.iter().zip(loans) {
            loan.start.store(self.places.start(access, lane.step)?, Ordering::Relaxed);
        }
        (lane.kernel, lane.loans) = (kernel, loans);
        let Lane { own, step, .. } = *lane;
        own.set_ending(Ending::Done);
        let claim = own.loan.claim(self.waker);
        Ok(Lease { kernel, role: entry.role(), stream, step, accesses, loans, own, claim })
    }
}

/// Copies a batch out of its staging buffer.
#[inline]
fn take(mut lease: Lease<'_>) -> Result<(), LeaseError> {
    let (staged, mut batch) = (lease.read(0)?, lease.write(1)?);
    if staged.len() != batch.len() {
        return Err(LeaseError::Layout);
    }
    // SAFETY: the views have one length and do not overlap. `copy_from_slice` would link a panic.
    unsafe { staged.as_ptr().copy_to_nonoverlapping(batch.as_mut_ptr(), staged.len()) };
    Ok(())
}

impl<'m, E: From<LeaseError>, F: FnMut(Lease<'m>) -> Result<(), E>> Driver for Streams<'_, 'm, F> {
    type Error = E;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), E> {
        let lease = self.lease(stream, kernel)?;
        self.started = self.started.with(stream);
        if lease.role == KernelRole::Take { Ok(take(lease)?) } else { (self.start)(lease) }
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), E>> {
        match self.lanes.get(stream.index()) {
            Some(lane) if !self.started.contains(stream) && lane.is_idle() => {
                let has_failed = lane.own.has_ending(Ending::Failed);
                Poll::Ready(if has_failed { Err(LeaseError::Failed(lane.kernel).into()) } else { Ok(()) })
            }
            _ => Poll::Pending,
        }
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), E> {
        if let Some(lane) = self.lanes.get_mut(stream.index()) {
            lane.step = step;
        }
        Ok(())
    }

    fn has_ended(&mut self, stream: StreamId) -> Result<bool, E> {
        Ok(self.lanes.get(stream.index()).is_some_and(|lane| lane.own.has_ending(Ending::EndOfData)))
    }
}
