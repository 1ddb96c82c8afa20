//! Rebuilds happens-before from the commands, by running them once with vector clocks.
//!
//! One run speaks for all. If each event's last wait happens before both its next record and the arrival
//! at its next wait, then every interleaving pairs the same records with the same waits. They all share
//! one order, and if this run reaches the end, so does each of them.
//!
//! A loop is run for two steps. No wait takes a record of a later step, so whatever orders one step against the
//! next lies within those two, and streams keep their own order over any greater distance.

use bytemuck::{Pod, Zeroable};

use super::order::{Order, Point};
use super::{Fault, Found, Report};
use crate::graph::Graph;
use crate::ids::{EventId, KernelId, StreamId};
use crate::plan::{Action, Command, Plan};
use crate::sort::sort_by_key;
use crate::storage::{Carver, Grid, fill};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EventState {
    is_raised: u32,
    is_carried: u32,
    last_wait: Point,
}

pub(super) struct Replay<'a> {
    graph: &'a Graph<'a>,
    plan: &'a Plan<'a>,
    launched: usize,
    /// The step being run: 0, and in a loop then 1.
    step: usize,
    stream_clocks: Grid<'a>,
    /// Every use of an event, sorted; needed only if the numbers are too sparse to index by.
    sparse_numbers: &'a mut [u32],
    events: &'a mut [EventState],
    event_clocks: Grid<'a>,
}

fn event_numbers<'a>(plan: &Plan<'a>) -> impl Iterator<Item = u32> + use<'a> {
    plan.all_commands().iter().filter_map(|command| command.event()).map(|event| event.0)
}

impl<'a> Replay<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, plan: &'a Plan<'a>) -> Self {
        let streams = plan.streams();
        let is_sparse = plan.events() > plan.all_commands().len();
        let events = if is_sparse { event_numbers(plan).count() } else { plan.events() };
        Self {
            graph,
            plan,
            launched: 0,
            step: 0,
            stream_clocks: carver.grid(streams, streams),
            sparse_numbers: carver.table(if is_sparse { events } else { 0 }),
            events: carver.table(events),
            event_clocks: carver.grid(events, streams),
        }
    }

    /// Fills `order`, and returns whether every kernel ran exactly once.
    #[inline(never)]
    pub fn run(&mut self, order: &mut Order<'_>, report: Report<'_>) -> Found<bool> {
        if !locate_launches(self.graph, self.plan, order, report)? {
            return Some(false);
        }
        for (slot, number) in self.sparse_numbers.iter_mut().zip(event_numbers(self.plan)) {
            *slot = number;
        }
        sort_by_key(self.sparse_numbers, |&number| number);
        self.stream_clocks.fill(0);
        fill(bytemuck::must_cast_slice_mut(self.events), 0u32);
        self.event_clocks.fill(0);
        for command in self.plan.all_commands() {
            if let Action::WaitCarried(event) = command.plain_action() {
                let state = self.events.get_mut(self.slot(event))?;
                (state.is_raised, state.is_carried) = (1, 1);
            }
        }
        for step in 0..if self.plan.is_loop() { 2 } else { 1 } {
            self.step = step;
            if !self.run_step(order, report)? && self.plan.is_loop() {
                return Some(false);
            }
        }
        Some(self.launched == self.graph.kernels().len())
    }

    /// Returns whether every stream has reached its end, and every event is as it began.
    fn run_step(&mut self, order: &mut Order<'_>, report: Report<'_>) -> Found<bool> {
        let mut has_advanced = true;
        while core::mem::take(&mut has_advanced) {
            for stream in self.plan.stream_ids() {
                for command in self.commands_left(stream)? {
                    if !self.execute(stream, command.plain_action(), order, report)? {
                        break;
                    }
                    has_advanced = true;
                }
            }
        }

        let mut is_sound = true;
        for stream in self.plan.stream_ids() {
            if let Some(event) = self.commands_left(stream)?.first().and_then(|command| command.event()) {
                is_sound = false;
                report(Fault::Deadlock { stream, event });
            }
        }
        for (slot, state) in if is_sound { &*self.events } else { &[] }.iter().enumerate() {
            let event = EventId(self.sparse_numbers.get(slot).copied().unwrap_or(slot as u32));
            match (state.is_carried, state.is_raised) {
                (0, 1) => report(Fault::LeftRaised { event }),
                (1, 0) => report(Fault::NotCarried { event }),
                _ => continue,
            }
            is_sound = false;
        }
        Some(is_sound)
    }

    /// How many commands of `other` are certainly done before the next of `stream`.
    fn known(&self, stream: StreamId, other: StreamId) -> Found<usize> {
        Some(*self.stream_clocks.get(stream.index())?.get(other.index())? as usize)
    }

    /// The commands of `stream` that have yet to run in this step.
    fn commands_left(&self, stream: StreamId) -> Found<&'a [Command]> {
        let commands = self.plan.commands(stream);
        commands.get(self.known(stream, stream)? - self.step * commands.len()..)
    }

    /// Runs the next command of `stream`, and returns `false` if that is a wait which blocks.
    fn execute(
        &mut self,
        stream: StreamId,
        action: Action,
        order: &mut Order<'_>,
        report: Report<'_>,
    ) -> Found<bool> {
        match action {
            Action::Launch(kernel) => self.launch(stream, kernel, order)?,
            Action::Record(event) => self.record(stream, event, report)?,
            Action::Wait(event) | Action::WaitCarried(event) => {
                if self.events.get(self.slot(event))?.is_raised == 0 {
                    return Some(false);
                }
                self.wait(stream, event, matches!(action, Action::WaitCarried(_)), report)?;
            }
            Action::Switch if self.step == 0 => self.check_switch(stream, report)?,
            _ => (),
        }
        *self.stream_clocks.get_mut(stream.index())?.get_mut(stream.index())? += 1;
        Some(true)
    }

    fn launch(&mut self, stream: StreamId, kernel: KernelId, order: &mut Order<'_>) -> Found {
        let clocks = if self.step == 0 { &mut order.clocks } else { order.next_clocks.as_mut()? };
        let clock = self.stream_clocks.get(stream.index())?;
        clocks.get_mut(kernel.index())?.iter_mut().zip(clock).for_each(|(noted, &known)| *noted = known);
        if self.step == 0 {
            *order.sequence.get_mut(self.launched)? = kernel.0;
            self.launched += 1;
        }
        Some(())
    }

    /// A stream must not decide on a step until the last end of sequence has had its say.
    fn check_switch(&self, stream: StreamId, report: Report<'_>) -> Found {
        for fetcher in self.plan.stream_ids().filter(|&fetcher| fetcher != stream) {
            let unknown = self.plan.commands(fetcher).get(self.known(stream, fetcher)?..)?;
            if unknown.iter().any(|command| matches!(command.plain_action(), Action::EndOfSequence)) {
                report(Fault::EarlySwitch { stream });
            }
        }
        Some(())
    }

    fn slot(&self, event: EventId) -> usize {
        if self.sparse_numbers.is_empty() {
            return event.index();
        }
        self.sparse_numbers.partition_point(|&number| number < event.0)
    }

    fn record(&mut self, stream: StreamId, event: EventId, report: Report<'_>) -> Found {
        let slot = self.slot(event);
        let (state, clock) = (self.events.get_mut(slot)?, self.stream_clocks.get(stream.index())?);
        if state.is_raised == 1 || !state.last_wait.is_known_to(clock) {
            report(Fault::RecordedAgain { stream, event });
        }
        for (carried, &known) in self.event_clocks.get_mut(slot)?.iter_mut().zip(clock) {
            // A wait that may take either of two records learns only what both know.
            *carried = if state.is_raised == 1 { known.min(*carried) } else { known };
        }
        state.is_raised = 1;
        Some(())
    }

    fn wait(&mut self, stream: StreamId, event: EventId, is_carried: bool, report: Report<'_>) -> Found {
        let slot = self.slot(event);
        let (state, clock) = (self.events.get_mut(slot)?, self.stream_clocks.get_mut(stream.index())?);
        // A driver skips its own wait just where a carried one takes the flag that starts raised.
        let takes_first_flag = state.is_carried == 1 && state.last_wait.ordinal == 0;
        if !state.last_wait.is_known_to(clock) || (self.step == 0 && is_carried != takes_first_flag) {
            report(Fault::ContestedWait { stream, event });
        }
        state.is_raised = 0;
        state.last_wait = Point { stream: stream.0, ordinal: clock.get(stream.index())? + 1 };
        for (known, &carried) in clock.iter_mut().zip(self.event_clocks.get(slot)?) {
            *known = carried.max(*known);
        }
        Some(())
    }
}

/// Returns whether the launches are exactly the graph's kernels.
pub(super) fn locate_launches(
    graph: &Graph<'_>,
    plan: &Plan<'_>,
    order: &mut Order<'_>,
    report: Report<'_>,
) -> Found<bool> {
    let mut is_exact = true;
    fill(bytemuck::must_cast_slice_mut(order.launches), 0u32);
    for stream in plan.stream_ids() {
        for (command, ordinal) in plan.commands(stream).iter().zip(1..) {
            let Some(kernel) = command.launched() else { continue };
            match order.launches.get_mut(kernel.index()) {
                Some(launch) if launch.ordinal == 0 => {
                    *launch = Point { stream: stream.0, ordinal };
                    if !graph.kernels().get(kernel.index())?.streams().contains(stream) {
                        report(Fault::WrongStream { kernel, stream });
                    }
                    continue;
                }
                Some(_) => report(Fault::LaunchedTwice { kernel }),
                None => report(Fault::UnknownKernel { kernel }),
            }
            is_exact = false;
        }
    }
    for kernel in graph.kernel_ids() {
        if order.launches.get(kernel.index())?.ordinal == 0 {
            is_exact = false;
            report(Fault::NeverLaunched { kernel });
        }
    }
    Some(is_exact)
}
