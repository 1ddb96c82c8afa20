//! One stream's progress through its commands.

use core::sync::atomic::{AtomicBool, Ordering};
use core::task::Poll;

use super::Driver;
use crate::ids::{EventId, StreamId};
use crate::plan::{Action, Command};
use crate::storage::CapacityError;
use crate::verify::Verified;

/// The state of one event. What a stream wrote before raising it is visible to the one that takes it.
#[derive(Debug, Default)]
pub struct Flag(AtomicBool);

impl Flag {
    /// A lowered flag.
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Whether the event has been recorded and not yet waited for.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Raises the flag. This takes no lock, so an interrupt handler can report a completion with it.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Release);
    }

    /// Lowers the flag. A run that ends early leaves some raised.
    pub fn lower(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// What came of one [`Cursor::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A command was issued.
    Advanced,
    /// The driver is not ready.
    Busy,
    /// The next command waits for this event.
    Blocked(EventId),
    /// The stream has ended.
    Finished,
}

/// Steps through one stream. Give each thread its own cursor and driver, and all of them the same flags;
/// on one thread, [`Executor`](super::Executor) does this for you.
#[derive(Debug)]
pub struct Cursor<'a> {
    stream: StreamId,
    commands: &'a [Command],
    flags: &'a [Flag],
}

impl<'a> Cursor<'a> {
    /// A cursor at the start of `stream`. `flags` has one for each event, all lowered when the run begins.
    pub fn new(verified: &Verified<'a>, stream: StreamId, flags: &'a [Flag]) -> Result<Self, CapacityError> {
        check_flags(verified, flags)?;
        Ok(Self::resume(verified, stream, flags, 0))
    }

    pub(super) fn resume(
        verified: &Verified<'a>,
        stream: StreamId,
        flags: &'a [Flag],
        issued: usize,
    ) -> Self {
        Self { stream, commands: &verified.plan().commands(stream)[issued..], flags }
    }

    /// Issues the next command, if it can go now. After an error the run is over.
    #[inline]
    pub fn step<D: Driver>(&mut self, driver: &mut D) -> Result<Step, D::Error> {
        if driver.poll(self.stream)? == Poll::Pending {
            return Ok(Step::Busy);
        }
        let Some((command, rest)) = self.commands.split_first() else { return Ok(Step::Finished) };
        match command.action() {
            Action::Launch(kernel) => driver.launch(self.stream, kernel)?,
            Action::Record(event) => {
                self.flags[event.index()].raise();
                driver.record(self.stream, event)?;
            }
            Action::Wait(event) if self.flags[event.index()].is_raised() => {
                // The proof leaves this stream alone with the flag, so no compare-and-swap is needed.
                self.flags[event.index()].lower();
                driver.wait(self.stream, event)?;
            }
            Action::Wait(event) => return Ok(Step::Blocked(event)),
        }
        self.commands = rest;
        Ok(Step::Advanced)
    }
}

pub(super) fn check_flags(verified: &Verified<'_>, flags: &[Flag]) -> Result<(), CapacityError> {
    CapacityError::check("event flags", verified.plan().events() as u64, flags.len())
}
