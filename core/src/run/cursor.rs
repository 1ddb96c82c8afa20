//! One stream's progress through its commands.

use core::sync::atomic::{AtomicU32, Ordering};
use core::task::Poll;

use super::{Controls, Driver};
use crate::ids::{EventId, KernelId, StreamId};
use crate::plan::{Action, Command};
use crate::storage::CapacityError;
use crate::verify::Verified;

/// The state of one event. What a stream wrote before raising it is visible to the one that takes it.
#[derive(Debug, Default)]
pub struct Flag(AtomicU32);

impl Flag {
    /// A lowered flag.
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Whether the event has been recorded and not yet waited for.
    pub fn is_raised(&self) -> bool {
        self.count() != 0
    }

    /// Raises the flag. This takes no lock, so an interrupt handler can report a completion with it.
    pub fn raise(&self) {
        self.set_count(1);
    }

    /// Lowers the flag.
    pub fn lower(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// In a pipelined plan, the number of records so far.
    pub(super) fn count(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    /// Only one stream records an event of a pipelined plan, so counting needs no compare-and-swap.
    pub(super) fn set_count(&self, count: u32) {
        self.0.store(count, Ordering::Release);
    }
}

/// What came of one [`Cursor::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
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
    pub next: u32,
    pub count: u32,
    /// Whether launches are skipped: for good, or in a pipelined plan until the next stage.
    pub has_left: bool,
    /// In a pipelined plan, the passes that have filled the pipeline, and the latest stage.
    pub filled: u8,
    pub stage: u8,
}

/// Steps through one stream. Give each thread its own cursor and driver, and all of them the same flags and
/// controls; on one thread, [`Executor`](super::Executor) does this for you.
#[derive(Debug)]
pub struct Cursor<'a> {
    lane: Lane<'a>,
    at: Position,
    is_pipelined: bool,
}

/// All of a cursor that does not change.
#[derive(Debug)]
pub(super) struct Lane<'a> {
    pub stream: StreamId,
    pub commands: &'a [Command],
    pub flags: &'a [Flag],
    pub controls: &'a Controls,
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
        let lane = Lane { stream, commands: verified.plan().commands(stream), flags, controls };
        Ok(Self { lane, at: Position::default(), is_pipelined: verified.plan().is_pipelined() })
    }

    /// How many steps of a loop the stream has finished.
    pub fn count(&self) -> u32 {
        self.at.count
    }

    /// Whether the next command is a wait that cannot go yet. A thread that has slept asks this.
    pub fn is_blocked(&self) -> bool {
        match self.lane.commands.get(self.at.next as usize).map(|command| command.action()) {
            Some(Action::Wait(event) | Action::WaitCarried(event)) => {
                !self.lane.flags.get(event.index()).is_some_and(Flag::is_raised)
            }
            Some(Action::WaitBack { event, passes }) => !self.lane.is_recorded(&self.at, event, passes),
            _ => false,
        }
    }

    /// Passes the launches that come next, for the caller to run in place of a driver. Each must have ended before
    /// the next is taken, and before the next [`step`](Self::step).
    #[inline]
    #[doc(hidden)]
    pub fn launches(&mut self) -> impl Iterator<Item = KernelId> {
        let rest = self.lane.commands.get(self.at.next as usize..).filter(|_| !self.at.has_left);
        rest.unwrap_or_default().iter().map_while(|command| command.launched()).inspect(|_| self.at.next += 1)
    }

    /// Issues the next command, if it can go now. After an error the run is over.
    #[inline]
    pub fn step<D: Driver>(&mut self, driver: &mut D) -> Result<Step, D::Error> {
        if self.is_pipelined {
            self.lane.step_pipelined(&mut self.at, driver)
        } else {
            self.lane.step(&mut self.at, driver)
        }
    }
}

impl Lane<'_> {
    #[inline]
    pub fn step<D: Driver>(&self, at: &mut Position, driver: &mut D) -> Result<Step, D::Error> {
        let stream = self.stream;
        if driver.poll(stream)? == Poll::Pending {
            return Ok(Step::Busy);
        }
        let Some(command) = self.commands.get(at.next as usize) else { return Ok(Step::Finished) };
        match command.plain_action() {
            Action::Record(event) => {
                if let Some(flag) = self.flags.get(event.index()) {
                    flag.raise();
                }
                driver.record(stream, event)?;
            }
            action @ (Action::Wait(event) | Action::WaitCarried(event)) => {
                let Some(flag) = self.flags.get(event.index()).filter(|flag| flag.is_raised()) else {
                    return Ok(Step::Blocked(event));
                };
                // The proof leaves this stream alone with the flag, so no compare-and-swap is needed.
                flag.lower();
                if at.count > 0 || matches!(action, Action::Wait(_)) {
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
            Action::Stage(_) | Action::WaitBack { .. } | Action::Repeat(_) => (),
        }
        at.next += 1;
        Ok(Step::Advanced)
    }
}

pub(super) fn check_flags(verified: &Verified<'_>, flags: &[Flag]) -> Result<(), CapacityError> {
    CapacityError::check("event flags", verified.plan().events() as u64, flags.len())
}
