//! Drives every stream of a plan from one thread.

use core::task::Poll;

use super::cursor::{Flag, Lane, Position, Step, check_flags};
use super::{Controls, Driver};
use crate::ids::StreamSet;
use crate::storage::CapacityError;
use crate::verify::Verified;

/// Replays a plan without ever blocking: call [`poll`](Self::poll) whenever a kernel may have finished.
///
/// It holds twelve bytes for each of `STREAMS` streams. Where the stack is small, make it [`sized`](Self::sized).
/// It refuses a pipelined plan, which takes a [`PipelinedExecutor`].
#[derive(Debug)]
pub struct Executor<'a, const STREAMS: usize = { StreamSet::LIMIT }, const PIPELINED: bool = false> {
    verified: Verified<'a>,
    flags: &'a [Flag],
    controls: Controls,
    positions: [Position; STREAMS],
    steps: u32,
    is_running: bool,
}

/// An [`Executor`] that also runs [pipelined](crate::Plan::is_pipelined) plans, for more flash. Make it
/// [`sized`](Executor::sized).
pub type PipelinedExecutor<'a, const STREAMS: usize = { StreamSet::LIMIT }> = Executor<'a, STREAMS, true>;

impl<'a> Executor<'a> {
    /// An executor before its first launch. `flags` has one for each of the plan's events.
    pub fn new(verified: Verified<'a>, flags: &'a mut [Flag]) -> Result<Self, CapacityError> {
        Self::sized(verified, flags)
    }
}

impl<'a, const STREAMS: usize, const PIPELINED: bool> Executor<'a, STREAMS, PIPELINED> {
    /// As [`new`](Executor::new), for a plan of at most `STREAMS` streams: `Executor::<2>::sized(verified, flags)`.
    pub fn sized(verified: Verified<'a>, flags: &'a mut [Flag]) -> Result<Self, CapacityError> {
        CapacityError::check("the executor's streams", verified.plan().streams() as u64, STREAMS)?;
        let is_pipelined = verified.plan().is_pipelined();
        CapacityError::check("a PipelinedExecutor's plans", is_pipelined.into(), PIPELINED.into())?;
        check_flags(&verified, flags)?;
        let positions = [Position::default(); STREAMS];
        Ok(Self { verified, flags, controls: Controls::new(), positions, steps: 1, is_running: false })
    }

    /// The plan that it runs.
    pub fn verified(&self) -> Verified<'a> {
        self.verified
    }

    /// Sets how many steps each later launch of a loop runs; at first, one.
    pub fn set_steps(&mut self, steps: u32) {
        self.steps = steps;
    }

    /// The latest launch's controls. Once it has succeeded, the limit is the number of steps that it ran.
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// Issues every command that can go now. Once it is ready, with a failure or without, the next call
    /// starts a new launch; after a failure, let the driver's other streams come to rest first.
    pub fn poll<D: Driver>(&mut self, driver: &mut D) -> Poll<Result<(), D::Error>> {
        if !self.is_running {
            self.positions.fill(Position::default());
            self.controls.load(&self.verified, self.flags, self.steps);
        }
        let outcome = self.issue(driver);
        self.is_running = outcome.is_pending();
        outcome
    }

    /// Abandons the launch in progress.
    pub fn restart(&mut self) {
        self.is_running = false;
    }

    fn issue<D: Driver>(&mut self, driver: &mut D) -> Poll<Result<(), D::Error>> {
        loop {
            let (mut has_advanced, mut has_finished) = (false, true);
            for (stream, at) in self.verified.plan().stream_ids().zip(&mut self.positions) {
                let commands = self.verified.plan().commands(stream);
                let lane = Lane { stream, commands, flags: self.flags, controls: &self.controls };
                let stop = loop {
                    let step = if PIPELINED && self.verified.plan().is_pipelined() {
                        lane.step_pipelined(at, driver)?
                    } else {
                        lane.step(at, driver)?
                    };
                    match step {
                        Step::Advanced => has_advanced = true,
                        stop => break stop,
                    }
                };
                has_finished &= matches!(stop, Step::Finished);
            }
            if has_finished {
                return Poll::Ready(Ok(()));
            }
            if !has_advanced {
                return Poll::Pending;
            }
        }
    }
}
