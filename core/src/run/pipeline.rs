//! The commands of a pipelined plan.
//!
//! A stream's position is its pass, which is `count + filled`: the first passes fill the pipeline, and each later one
//! finishes a step. An event's flag counts the passes in which it has been recorded.

use core::task::Poll;

use super::Driver;
use super::cursor::{Lane, Position, Step};
use crate::ids::EventId;
use crate::plan::Action;

impl Position {
    /// The number of this pass, counting from 1. It wraps, as the flags' counts do.
    fn ordinal(&self) -> u32 {
        self.count.wrapping_add(u32::from(self.filled) + 1)
    }

    /// The step that is `stage` passes behind this pass, if there is such a step.
    fn step_behind(&self, stage: u8) -> Option<u32> {
        self.count.checked_add_signed(i32::from(self.filled) - i32::from(stage))
    }
}

impl Lane<'_> {
    /// As [`step`](Self::step), for a pipelined plan.
    pub fn step_pipelined<D: Driver>(&self, at: &mut Position, driver: &mut D) -> Result<Step, D::Error> {
        let stream = self.stream;
        if driver.poll(stream)? == Poll::Pending {
            return Ok(Step::Busy);
        }
        let Some(command) = self.commands.get(at.next as usize) else { return Ok(Step::Finished) };
        match command.action() {
            Action::Record(event) => {
                if let Some(flag) = self.flags.get(event.index()) {
                    flag.set_count(at.ordinal());
                }
                driver.record(stream, event)?;
            }
            Action::WaitBack { event, passes } => {
                if !self.is_recorded(at, event, passes) {
                    return Ok(Step::Blocked(event));
                }
                if at.count.saturating_add(at.filled.into()) >= passes.into() {
                    driver.wait(stream, event)?;
                }
            }
            Action::Stage(stage) => {
                at.stage = stage as u8;
                let step = at.step_behind(at.stage).filter(|&step| step < self.controls.limit());
                at.has_left = step.is_none();
                if let Some(step) = step {
                    driver.begin_step(stream, step)?;
                }
            }
            Action::Repeat(in_flight) if self.begin_pass(at, in_flight) => return Ok(Step::Advanced),
            _ if at.has_left => (),
            Action::Launch(kernel) => driver.launch(stream, kernel)?,
            Action::Trace(point) => driver.trace(stream, point)?,
            Action::EndOfSequence => {
                at.has_left = driver.has_ended(stream)?;
                if let Some(step) = at.step_behind(at.stage).filter(|_| at.has_left) {
                    self.controls.lower_limit(step);
                }
            }
            _ => (),
        }
        at.next += 1;
        Ok(Step::Advanced)
    }

    /// Whether `event` has been recorded in the pass that is `passes` before this one. The proof keeps the streams
    /// within a few hundred passes of each other, so the counts' difference is small.
    pub fn is_recorded(&self, at: &Position, event: EventId, passes: u8) -> bool {
        let needed = at.ordinal().wrapping_sub(passes.into());
        self.flags.get(event.index()).is_some_and(|flag| flag.count().wrapping_sub(needed).cast_signed() >= 0)
    }

    /// Goes back to the start of the list, unless the pipeline has drained.
    fn begin_pass(&self, at: &mut Position, in_flight: u32) -> bool {
        if u32::from(at.filled) + 1 < in_flight {
            at.filled += 1;
        } else if at.count < self.controls.limit() {
            at.count += 1;
        } else {
            return false;
        }
        at.next = 0;
        true
    }
}

#[test]
fn counts_and_steps_stay_right_in_the_last_passes_of_the_longest_run() {
    use super::{Controls, Flag};

    let (flags, controls, event) = ([Flag::new()], Controls::new(), EventId(0));
    let lane = Lane { stream: crate::ids::StreamId(0), commands: &[], flags: &flags, controls: &controls };
    let in_pass = |count| Position { count, filled: 3, ..Position::default() };
    let (recorder, waiter) = (in_pass(u32::MAX - 4), in_pass(u32::MAX - 2));
    flags[0].set_count(recorder.ordinal());
    assert_eq!(
        [0, 1, 2, 3].map(|passes| lane.is_recorded(&waiter, event, passes)),
        [false, false, true, true]
    );
    assert_eq!([0, 3].map(|stage| waiter.step_behind(stage)), [None, Some(u32::MAX - 2)]);
}
