//! Rebuilds a pipelined plan's happens-before from its commands.
//!
//! One pass is replayed with vector clocks of times. A wait for an earlier pass learns the record's clock, moved back
//! by so many passes, and a stream starts with its own last clock, moved back by one. Clocks only grow, so replaying
//! until none does finds all that a command knows. Whatever they say holds in the first passes too: a chain of waits
//! between two passes goes through none before them.

use bytemuck::{Pod, Zeroable};

use super::shape::is_fetch;
use super::{NOW, PASS};
use crate::graph::Graph;
use crate::ids::{EventId, KernelId, StreamId, StreamSet};
use crate::plan::{Action, Command, Plan};
use crate::sort::{sort_by_key, sort_indices};
use crate::storage::{Carver, Grid};
use crate::verify::order::Order;
use crate::verify::replay::locate_launches;
use crate::verify::{Fault, Found, Report};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    event: u32,
    is_made_in_pass: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StreamState {
    /// The time of a step's last end of sequence here, or 0.
    last_end_of_sequence: u32,
    /// A step's last kernel here, if the stream has commands.
    last_kernel: u32,
}

pub(in crate::verify) struct SteadyState<'a> {
    graph: &'a Graph<'a>,
    plan: &'a Plan<'a>,
    streams: &'a mut [StreamState],
    stream_clocks: Grid<'a>,
    /// By event.
    records: &'a mut [Record],
    record_clocks: Grid<'a>,
}

fn recorded<'a>(plan: &Plan<'a>) -> impl Iterator<Item = EventId> + use<'a> {
    plan.all_commands().iter().filter_map(|command| command.event())
}

impl<'a> SteadyState<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, plan: &'a Plan<'a>) -> Self {
        let (streams, records) = (plan.streams(), recorded(plan).count());
        Self {
            graph,
            plan,
            streams: carver.table(streams),
            stream_clocks: carver.grid(streams, streams),
            records: carver.table(records),
            record_clocks: carver.grid(records, streams),
        }
    }

    /// Fills `order`, and returns whether every kernel runs exactly once in each step.
    #[inline(never)]
    pub fn run(&mut self, order: &mut Order<'_>, report: Report<'_>) -> Found<bool> {
        if !locate_launches(self.graph, self.plan, order, report)? || !self.list_records(report) {
            return Some(false);
        }
        self.time_launches(order)?;
        self.stream_clocks.fill(0);
        self.record_clocks.fill(0);
        let mut knowledge = None;
        while knowledge.replace(self.knowledge()) != Some(self.knowledge()) {
            self.run_pass(order, &mut |_| ())?;
            if !self.check_progress(report)? {
                return Some(false);
            }
        }
        self.run_pass(order, report)?;
        self.check_in_flight(order, report)?;
        Some(true)
    }

    /// Returns whether no event has two records.
    fn list_records(&mut self, report: Report<'_>) -> bool {
        for (record, event) in self.records.iter_mut().zip(recorded(self.plan)) {
            record.event = event.0;
        }
        sort_by_key(self.records, |record| record.event);
        let repeated = self.records.iter().zip(self.records.iter().skip(1)).find(|(a, b)| a.event == b.event);
        repeated
            .inspect(|(record, _)| report(Fault::RecordedTwice { event: EventId(record.event) }))
            .is_none()
    }

    /// Turns the launches' ordinals into times, and lists a step's kernels in an order that is each stream's own.
    fn time_launches(&mut self, order: &mut Order<'_>) -> Found {
        for (state, stream) in self.streams.iter_mut().zip(self.plan.stream_ids()) {
            *state = StreamState::zeroed();
            let mut pass = NOW;
            for (action, ordinal) in self.plan.actions(stream).zip(1..) {
                match action {
                    Action::Stage(stage) => pass = NOW + stage * PASS,
                    Action::Launch(kernel) => {
                        order.launches.get_mut(kernel.index())?.ordinal = pass + ordinal
                    }
                    Action::EndOfSequence => {
                        state.last_end_of_sequence = state.last_end_of_sequence.max(pass + ordinal);
                    }
                    _ => (),
                }
            }
        }
        sort_indices(order.sequence, |kernel| order.launches.get(kernel).map(|launch| launch.ordinal));
        for &kernel in &*order.sequence {
            self.streams.get_mut(order.launches.get(kernel as usize)?.stream as usize)?.last_kernel = kernel;
        }
        Some(())
    }

    /// A total that grows whenever any clock does.
    fn knowledge(&self) -> u64 {
        self.stream_clocks.sum() + self.record_clocks.sum()
    }

    /// The commands of `stream` that have yet to run in this pass.
    fn commands_left(&self, stream: StreamId) -> Found<&'a [Command]> {
        let done = self.stream_clocks.get(stream.index())?.get(stream.index())? % PASS;
        self.plan.commands(stream).get(done as usize..)
    }

    fn run_pass(&mut self, order: &mut Order<'_>, report: Report<'_>) -> Found {
        self.records.iter_mut().for_each(|record| record.is_made_in_pass = 0);
        for stream in 0..self.plan.streams() {
            let clock = self.stream_clocks.get_mut(stream)?;
            clock.iter_mut().for_each(|known| *known = known.saturating_sub(PASS));
            *clock.get_mut(stream)? = NOW;
        }
        let mut has_advanced = true;
        while core::mem::take(&mut has_advanced) {
            for stream in self.plan.stream_ids() {
                while self.execute(stream, order, report)? {
                    *self.stream_clocks.get_mut(stream.index())?.get_mut(stream.index())? += 1;
                    has_advanced = true;
                }
            }
        }
        Some(())
    }

    /// Returns whether every stream has reached the end of the pass.
    fn check_progress(&self, report: Report<'_>) -> Found<bool> {
        let mut has_ended = true;
        for stream in self.plan.stream_ids() {
            if let Some(command) = self.commands_left(stream)?.first() {
                let Action::WaitBack { event, .. } = command.action() else { return None };
                has_ended = false;
                report(Fault::Deadlock { stream, event });
            }
        }
        Some(has_ended)
    }

    /// Runs the next command of `stream`, and returns `false` if there is none, or it is a wait which blocks.
    fn execute(&mut self, stream: StreamId, order: &mut Order<'_>, report: Report<'_>) -> Found<bool> {
        let Some((command, rest)) = self.commands_left(stream)?.split_first() else { return Some(false) };
        match command.action() {
            Action::WaitBack { event, passes } => return self.wait(stream, event, passes),
            Action::Record(event) => {
                let slot = self.slot(event)?;
                self.records.get_mut(slot)?.is_made_in_pass = 1;
                copy_later(self.record_clocks.get_mut(slot)?, self.stream_clocks.get(stream.index())?, 0);
            }
            Action::Launch(kernel) => {
                let (clock, stage) = (self.stream_clocks.get(stream.index())?, order.stage(kernel)?);
                copy_later(order.clocks.get_mut(kernel.index())?, clock, stage);
                copy_later(order.next_clocks.as_mut()?.get_mut(kernel.index())?, clock, stage + 1);
            }
            Action::Stage(stage) => {
                let (len, only_fetches) = self.survey_stage(rest);
                self.check_limit_is_known(stream, stage + u32::from(only_fetches), len + 1, report)?;
            }
            Action::Repeat(in_flight) => self.check_limit_is_known(stream, in_flight - 1, 0, report)?,
            _ => (),
        }
        Some(true)
    }

    fn slot(&self, event: EventId) -> Option<usize> {
        let slot = self.records.partition_point(|record| record.event < event.0);
        (self.records.get(slot)?.event == event.0).then_some(slot)
    }

    fn wait(&mut self, stream: StreamId, event: EventId, passes: u8) -> Found<bool> {
        let Some(slot) = self.slot(event) else { return Some(false) };
        if passes == 0 && self.records.get(slot)?.is_made_in_pass == 0 {
            return Some(false);
        }
        let clock = self.stream_clocks.get_mut(stream.index())?;
        for (known, recorded) in clock.iter_mut().zip(self.record_clocks.get(slot)?) {
            *known = recorded.saturating_sub(u32::from(passes) * PASS).max(*known);
        }
        Some(true)
    }

    /// How many of `commands` come before the next stage, and whether their launches are fetches and nothing else.
    fn survey_stage(&self, commands: &[Command]) -> (u32, bool) {
        let (mut len, mut only_fetches) = (0, false);
        for command in commands.iter().take_while(|command| !matches!(command.action(), Action::Stage(_))) {
            len += 1;
            // The form puts a stage's fetches first.
            only_fetches = command.launched().map_or(only_fetches, |kernel| is_fetch(self.graph, kernel));
        }
        (len, only_fetches)
    }

    /// A command that compares a step with the limit must follow every end of sequence of that step, which is `passes`
    /// behind. Those among the stream's `own` next commands do not count, as they skip what follows them.
    fn check_limit_is_known(&self, stream: StreamId, passes: u32, own: u32, report: Report<'_>) -> Found {
        let clock = self.stream_clocks.get(stream.index())?;
        for ((state, known), other) in self.streams.iter().zip(clock).zip(self.plan.stream_ids()) {
            let known = known + passes * PASS + if other == stream { own } else { 0 };
            if known < state.last_end_of_sequence {
                report(Fault::EarlyStage { stream });
            }
        }
        Some(())
    }

    /// Each stream's last kernel of a step must end before each stream's first of the step that takes its place.
    fn check_in_flight(&self, order: &Order<'_>, report: Report<'_>) -> Found {
        let (steps, mut started) = (self.plan.steps_in_flight(), StreamSet::NONE);
        for second in order.sequence.iter().copied().map(KernelId) {
            let stream = StreamId(order.launches.get(second.index())?.stream);
            if started.contains(stream) {
                continue;
            }
            started = started.with(stream);
            for (state, other) in self.streams.iter().zip(self.plan.stream_ids()) {
                let first = KernelId(state.last_kernel);
                if !self.plan.commands(other).is_empty()
                    && !order.is_before_by(first, second, steps.cast_signed())
                {
                    report(Fault::TooManyInFlight { first, second, steps });
                }
            }
        }
        Some(())
    }
}

/// Copies a clock as it will be `passes` later.
fn copy_later(target: &mut [u32], clock: &[u32], passes: u32) {
    target.iter_mut().zip(clock).for_each(|(target, known)| *target = known + passes * PASS);
}
