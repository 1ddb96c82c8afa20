//! Drives every stream of a plan from one thread.

use core::task::Poll;

use super::Driver;
use super::cursor::{Cursor, Flag, Step, check_flags};
use crate::ids::StreamSet;
use crate::storage::CapacityError;
use crate::verify::Verified;

/// Replays a plan without ever blocking: call [`poll`](Self::poll) whenever a kernel may have finished.
#[derive(Debug)]
pub struct Executor<'a> {
    verified: Verified<'a>,
    flags: &'a [Flag],
    issued: [u32; StreamSet::LIMIT],
}

impl<'a> Executor<'a> {
    /// An executor at the start of a run. `flags` has one for each of the plan's events.
    pub fn new(verified: Verified<'a>, flags: &'a mut [Flag]) -> Result<Self, CapacityError> {
        check_flags(&verified, flags)?;
        flags.iter().for_each(Flag::lower);
        Ok(Self { verified, flags, issued: [0; StreamSet::LIMIT] })
    }

    /// Issues every command that can go now. Once it is ready, with a failure or without, the next call
    /// starts a new run; after a failure, let the driver's other streams come to rest first.
    pub fn poll<D: Driver>(&mut self, driver: &mut D) -> Poll<Result<(), D::Error>> {
        let outcome = self.issue(driver);
        if outcome.is_ready() {
            self.restart();
        }
        outcome
    }

    /// Abandons the run in progress.
    pub fn restart(&mut self) {
        self.issued.fill(0);
        self.flags.iter().for_each(Flag::lower);
    }

    fn issue<D: Driver>(&mut self, driver: &mut D) -> Poll<Result<(), D::Error>> {
        loop {
            let (mut has_advanced, mut has_finished) = (false, true);
            for (stream, issued) in self.verified.plan().stream_ids().zip(&mut self.issued) {
                let mut cursor = Cursor::resume(&self.verified, stream, self.flags, *issued as usize);
                let stop = loop {
                    match cursor.step(driver)? {
                        Step::Advanced => (has_advanced, *issued) = (true, *issued + 1),
                        stop => break stop,
                    }
                };
                has_finished &= stop == Step::Finished;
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
