//! Finds the shortest period of a schedule, which is the greatest ratio of work to steps among its cycles.
//!
//! Bellman–Ford looks for start times at a trial period. If there are none it finds a cycle, whose ratio is the next trial.

use core::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use super::Problem;
use super::schedule::Schedule;
use crate::sort::sort_by_key;
use crate::storage::Carver;

const NONE: u32 = u32::MAX;

/// What last delayed a kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cause {
    kernel: u32,
    steps: i32,
    /// 1 if that was the order of its stream alone, and no edge.
    is_stream_order: u32,
}

/// A kernel, and when in the period it starts.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Turn {
    phase: i64,
    kernel: u64,
}

/// A kernel of the cycle that sets the period.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Critical {
    pub kernel: u32,
    /// 1 if only its stream's order puts it after the one before it in the cycle.
    pub can_overtake: u32,
}

pub(super) struct Timer<'a> {
    /// By phase, so that one sweep settles a whole pass.
    turns: &'a mut [Turn],
    causes: &'a mut [Cause],
    /// For each kernel, the one from which the search for a cycle reached it.
    reached_from: &'a mut [u32],
    cycle: &'a mut [Critical],
    cycle_len: usize,
    /// The kernels and edges that have been looked at so far, by which searches count their effort.
    pub work: u64,
}

impl<'a> Timer<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize) -> Self {
        let turns: &mut [Turn] = carver.table(kernels);
        turns.iter_mut().zip(0..).for_each(|(turn, kernel)| turn.kernel = kernel);
        Self {
            turns,
            causes: carver.table(kernels),
            reached_from: carver.table(kernels),
            cycle: carver.table(kernels),
            cycle_len: 0,
            work: 0,
        }
    }

    /// The cycle that set the latest period; none if that was the lowest asked for.
    pub fn critical_cycle(&self) -> &[Critical] {
        &self.cycle[..self.cycle_len]
    }

    /// Gives the schedule the shortest of `periods` that it can keep, with starts to match. If there is none, or the
    /// schedule deadlocks, this returns false and leaves the starts meaningless.
    pub fn time(
        &mut self,
        problem: &Problem<'_>,
        schedule: &mut Schedule<'_>,
        periods: RangeInclusive<i64>,
    ) -> bool {
        self.take_turns(schedule);
        self.cycle_len = 0;
        schedule.period = *periods.start();
        while periods.contains(&schedule.period) {
            let Some(member) = self.settle(problem, schedule) else { return true };
            let (ticks, steps) = self.trace_cycle(problem, schedule, member);
            if steps <= 0 {
                return false;
            }
            schedule.period = (ticks + steps - 1) / steps;
        }
        false
    }

    /// Starts every kernel of a timed schedule as early as it can, if a step starts once a period from time 0.
    pub fn start_early(&mut self, problem: &Problem<'_>, schedule: &mut Schedule<'_>) {
        self.take_turns(schedule);
        schedule.slots.iter_mut().for_each(|slot| slot.start = 0);
        self.settle(problem, schedule);
    }

    fn take_turns(&mut self, schedule: &Schedule<'_>) {
        for turn in &mut *self.turns {
            turn.phase = schedule.slots[turn.kernel as usize].start.rem_euclid(schedule.period);
        }
        sort_by_key(self.turns, |turn| (turn.phase, turn.kernel));
    }

    /// Delays kernels until every order holds at the schedule's period, or returns a kernel of a cycle that is too long.
    fn settle(&mut self, problem: &Problem<'_>, schedule: &mut Schedule<'_>) -> Option<usize> {
        let earliest = schedule.slots.iter().map(|slot| slot.start).min().unwrap_or(0);
        schedule.slots.iter_mut().for_each(|slot| slot.start -= earliest);
        self.causes.iter_mut().for_each(|cause| cause.kernel = NONE);
        while self.sweep(problem, schedule) {
            if let Some(member) = self.find_cycle() {
                return Some(member);
            }
        }
        None
    }

    /// Returns whether any kernel was delayed.
    fn sweep(&mut self, problem: &Problem<'_>, schedule: &mut Schedule<'_>) -> bool {
        self.work += (problem.precedence.all().len() + 2 * self.turns.len()) as u64;
        let mut has_delayed = false;
        for kernel in self.turns.iter().map(|turn| turn.kernel as usize) {
            let slot = schedule.slots[kernel];
            let mut start = slot.start;
            let mut follow = |other: usize, steps: i32, is_stream_order| {
                let ready = problem.ready(schedule, other, kernel) - i64::from(steps) * schedule.period;
                if ready > start {
                    start = ready;
                    self.causes[kernel] = Cause { kernel: other as u32, steps, is_stream_order };
                }
            };
            for edge in problem.precedence.incoming(kernel) {
                follow(edge.from(), schedule.steps(edge), 0);
            }
            follow(slot.previous(), slot.steps, 1);
            has_delayed |= start > slot.start;
            schedule.slots[kernel].start = start;
        }
        has_delayed
    }

    fn find_cycle(&mut self) -> Option<usize> {
        self.reached_from.fill(NONE);
        for first in 0..self.causes.len() as u32 {
            let mut kernel = first;
            while let Some(reached_from @ &mut NONE) = self.reached_from.get_mut(kernel as usize) {
                *reached_from = first;
                kernel = self.causes[kernel as usize].kernel;
            }
            if self.reached_from.get(kernel as usize) == Some(&first) {
                return Some(kernel as usize);
            }
        }
        None
    }

    /// Keeps the cycle through `member`, and returns its ticks and its steps.
    fn trace_cycle(&mut self, problem: &Problem<'_>, schedule: &Schedule<'_>, member: usize) -> (i64, i64) {
        let (mut ticks, mut steps, mut kernel) = (0, 0, member);
        self.cycle_len = 0;
        while self.cycle_len == 0 || kernel != member {
            let cause = self.causes[kernel];
            let other = cause.kernel as usize;
            let can_overtake = cause.is_stream_order & u32::from(other != kernel);
            self.cycle[self.cycle_len] = Critical { kernel: kernel as u32, can_overtake };
            self.cycle_len += 1;
            ticks += problem.ready(schedule, other, kernel) - schedule.slots[other].start;
            steps += i64::from(cause.steps);
            kernel = other;
        }
        (ticks, steps)
    }
}
