//! One stream's progress through its commands.

use core::sync::atomic::{AtomicBool, Ordering};
use core::task::Poll;

use super::{Controls, Driver};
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

    /// Lowers the flag.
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

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    next: u32,
    count: u32,
    has_left: bool,
}

/// Steps through one stream. Give each thread its own cursor and driver, and all of them the same flags and
/// controls; on one thread, [`Executor`](super::Executor) does this for you.
#[derive(Debug)]
pub struct Cursor<'a> {
    stream: StreamId,
    commands: &'a [Command],
    flags: &'a [Flag],
    controls: &'a Controls,
    pub(super) at: Position,
}

impl<'a> Cursor<'a> {
    /// A cursor at the start of `stream`. `flags` has one for each event, and [`Controls::load`] has been called.
    pub fn new(
        verified: &Verified<'a>,
        stream: StreamId,
        flags: &'a [Flag],
        controls: &'a Controls,
    ) -> Result<Self, CapacityError> {
        check_flags(verified, flags)?;
        Ok(Self::resume(verified, stream, flags, controls, Position::default()))
    }

    pub(super) fn resume(
        verified: &Verified<'a>,
        stream: StreamId,
        flags: &'a [Flag],
        controls: &'a Controls,
        at: Position,
    ) -> Self {
        Self { stream, commands: verified.plan().commands(stream), flags, controls, at }
    }

    /// How many steps of a loop the stream has finished.
    pub fn count(&self) -> u32 {
        self.at.count
    }

    /// Issues the next command, if it can go now. After an error the run is over.
    #[inline]
    pub fn step<D: Driver>(&mut self, driver: &mut D) -> Result<Step, D::Error> {
        let (stream, at) = (self.stream, &mut self.at);
        if driver.poll(stream)? == Poll::Pending {
            return Ok(Step::Busy);
        }
        let Some(command) = self.commands.get(at.next as usize) else { return Ok(Step::Finished) };
        match command.action() {
            Action::Record(event) => {
                self.flags[event.index()].raise();
                driver.record(stream, event)?;
            }
            action @ (Action::Wait(event) | Action::WaitCarried(event)) => {
                if !self.flags[event.index()].is_raised() {
                    return Ok(Step::Blocked(event));
                }
                // The proof leaves this stream alone with the flag, so no compare-and-swap is needed.
                self.flags[event.index()].lower();
                if at.count > 0 || action == Action::Wait(event) {
                    driver.wait(stream, event)?;
                }
            }
            _ if at.has_left => (),
            Action::Launch(kernel) => driver.launch(stream, kernel)?,
            Action::Trace(point) => driver.trace(stream, point)?,
            Action::Switch if at.count >= self.controls.limit() => at.has_left = true,
            Action::Switch => driver.begin_step(stream, at.count)?,
            Action::EndOfSequence => {
                at.has_left = driver.has_ended(stream)?;
                if at.has_left {
                    self.controls.lower_limit(at.count);
                }
            }
            Action::Increment => at.count += 1,
            Action::Activate => {
                at.next = 0;
                return Ok(Step::Advanced);
            }
        }
        at.next += 1;
        Ok(Step::Advanced)
    }
}

pub(super) fn check_flags(verified: &Verified<'_>, flags: &[Flag]) -> Result<(), CapacityError> {
    CapacityError::check("event flags", verified.plan().events() as u64, flags.len())
}
