//! Rebuilds happens-before from the commands, by running them once with vector clocks.
//!
//! One run speaks for all. If each event's last wait happens before both its next record and the arrival
//! at its next wait, then every interleaving pairs the same records with the same waits. They all share
//! one order, and if this run reaches the end, so does each of them.
//!
//! A loop is run for two steps. No wait takes a record of a later step, so whatever orders one step against the
//! next lies within those two, and streams keep their own order over any greater distance.

use bytemuck::{Pod, Zeroable};

use super::{Fault, Report};
use crate::graph::Graph;
use crate::ids::{EventId, KernelId, StreamId};
use crate::plan::{Action, Plan};
use crate::storage::{Carver, Grid};

/// A command: its stream, and how many of that stream's commands are done once it is. Step 0 is "none".
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Point {
    stream: u32,
    step: u32,
}

impl Point {
    fn is_known_to(self, clock: &[u32]) -> bool {
        self.step <= clock[self.stream as usize]
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EventState {
    is_raised: u32,
    is_carried: u32,
    last_wait: Point,
}

/// Which kernels happen before which.
pub(super) struct Order<'a> {
    launches: &'a mut [Point],
    /// For each kernel, how many commands of each stream are certainly done when it starts.
    clocks: Grid<'a>,
    /// In a loop, the same for its launch in the second step.
    next_clocks: Option<Grid<'a>>,
    /// The kernels in the order of one legal run.
    sequence: &'a mut [u32],
}

impl Order<'_> {
    pub fn before(&self, first: KernelId, second: KernelId) -> bool {
        self.launches[first.index()].is_known_to(self.clocks.row(second.index()))
    }

    pub fn is_loop(&self) -> bool {
        self.next_clocks.is_some()
    }

    /// Whether `first` in any step is before `second` in the next, if there is a next.
    pub fn before_next(&self, first: KernelId, second: KernelId) -> bool {
        let launch = self.launches[first.index()];
        self.next_clocks.as_ref().is_none_or(|clocks| launch.is_known_to(clocks.row(second.index())))
    }

    pub fn stream(&self, kernel: KernelId) -> usize {
        self.launches[kernel.index()].stream as usize
    }

    pub fn sequence(&self) -> impl Iterator<Item = KernelId> {
        self.sequence.iter().map(|&kernel| KernelId(kernel))
    }
}

pub(super) struct Replay<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
    order: Order<'a>,
    launched: usize,
    /// The step being run: 0, and in a loop then 1.
    step: usize,
    stream_clocks: Grid<'a>,
    /// Every use of an event, sorted; needed only if the numbers are too sparse to index by.
    sparse_numbers: &'a mut [u32],
    events: &'a mut [EventState],
    event_clocks: Grid<'a>,
}

fn event_numbers(plan: Plan<'_>) -> impl Iterator<Item = u32> {
    plan.all_commands().iter().filter_map(|command| match command.action() {
        Action::Record(event) | Action::Wait(event) | Action::WaitCarried(event) => Some(event.0),
        _ => None,
    })
}

impl<'a> Replay<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: Graph<'a>, plan: Plan<'a>) -> Self {
        let kernels = graph.kernels().len();
        let streams = plan.streams();
        let uses = event_numbers(plan).count();
        let events = plan.events().min(uses);
        let order = Order {
            launches: carver.table(kernels),
            clocks: carver.grid(kernels, streams),
            next_clocks: plan.is_loop().then(|| carver.grid(kernels, streams)),
            sequence: carver.table(kernels),
        };
        Self {
            graph,
            plan,
            order,
            launched: 0,
            step: 0,
            stream_clocks: carver.grid(streams, streams),
            sparse_numbers: carver.table(if plan.events() > uses { uses } else { 0 }),
            events: carver.table(events),
            event_clocks: carver.grid(events, streams),
        }
    }

    /// Returns the order, if every kernel ran exactly once.
    pub fn run(&mut self, report: Report<'_>) -> Option<&Order<'a>> {
        if !self.locate_launches(report) {
            return None;
        }
        self.sparse_numbers
            .iter_mut()
            .zip(event_numbers(self.plan))
            .for_each(|(slot, number)| *slot = number);
        self.sparse_numbers.sort_unstable();
        self.stream_clocks.fill(0);
        self.events.fill(EventState::zeroed());
        self.event_clocks.fill(0);
        for command in self.plan.all_commands() {
            if let Action::WaitCarried(event) = command.action() {
                self.events[self.slot(event)] =
                    EventState { is_raised: 1, is_carried: 1, ..EventState::zeroed() };
            }
        }
        let is_restored = self.run_step(report);
        if self.plan.is_loop() {
            self.step = 1;
            (is_restored && self.run_step(report)).then_some(())?;
        }
        (self.launched == self.graph.kernels().len()).then_some(&self.order)
    }

    /// Returns whether every stream has reached its end, and every event is as it began.
    fn run_step(&mut self, report: Report<'_>) -> bool {
        while self.plan.stream_ids().map(|stream| self.advance(stream, report)).sum::<usize>() > 0 {}

        let (mut is_stuck, mut is_restored) = (false, true);
        for stream in self.plan.stream_ids() {
            if let Some(Action::Wait(event) | Action::WaitCarried(event)) = self.next_action(stream) {
                is_stuck = true;
                report(Fault::Deadlock { stream, event });
            }
        }
        for (slot, state) in self
            .events
            .iter()
            .enumerate()
            .filter(|(_, state)| state.is_raised != state.is_carried && !is_stuck)
        {
            let event = EventId(self.sparse_numbers.get(slot).copied().unwrap_or(slot as u32));
            report(if state.is_raised == 1 {
                Fault::LeftRaised { event }
            } else {
                Fault::NotCarried { event }
            });
            is_restored = false;
        }
        is_restored && !is_stuck
    }

    /// Returns whether the launches are exactly the graph's kernels.
    fn locate_launches(&mut self, report: Report<'_>) -> bool {
        let mut is_exact = true;
        self.order.launches.fill(Point::zeroed());
        for stream in self.plan.stream_ids() {
            for (action, step) in self.plan.actions(stream).zip(1..) {
                let Action::Launch(kernel) = action else { continue };
                match self.order.launches.get_mut(kernel.index()) {
                    Some(launch) if launch.step == 0 => {
                        *launch = Point { stream: stream.0, step };
                        if !self.graph.kernels()[kernel.index()].streams().contains(stream) {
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
        for kernel in self.graph.kernel_ids().filter(|kernel| self.order.launches[kernel.index()].step == 0) {
            is_exact = false;
            report(Fault::NeverLaunched { kernel });
        }
        is_exact
    }

    fn next_action(&self, stream: StreamId) -> Option<Action> {
        let done = self.stream_clocks.row(stream.index())[stream.index()];
        let commands = self.plan.commands(stream);
        commands.get(done as usize - self.step * commands.len()).map(|command| command.action())
    }

    /// Runs `stream` until it ends or blocks, and returns how many commands that was.
    fn advance(&mut self, stream: StreamId, report: Report<'_>) -> usize {
        let mut steps = 0;
        while let Some(action) = self.next_action(stream) {
            match action {
                Action::Launch(kernel) => self.launch(stream, kernel),
                Action::Record(event) => self.record(stream, event, report),
                Action::Wait(event) | Action::WaitCarried(event) => {
                    if self.events[self.slot(event)].is_raised == 0 {
                        break;
                    }
                    self.wait(stream, event, action == Action::WaitCarried(event), report);
                }
                Action::Switch if self.step == 0 => self.check_switch(stream, report),
                _ => (),
            }
            self.stream_clocks.row_mut(stream.index())[stream.index()] += 1;
            steps += 1;
        }
        steps
    }

    fn launch(&mut self, stream: StreamId, kernel: KernelId) {
        let clock = self.stream_clocks.row(stream.index());
        if let (1, Some(next_clocks)) = (self.step, &mut self.order.next_clocks) {
            return next_clocks.row_mut(kernel.index()).copy_from_slice(clock);
        }
        self.order.clocks.row_mut(kernel.index()).copy_from_slice(clock);
        self.order.sequence[self.launched] = kernel.0;
        self.launched += 1;
    }

    /// A stream must not decide on a step until the last end of sequence has had its say.
    fn check_switch(&self, stream: StreamId, report: Report<'_>) {
        for fetcher in self.plan.stream_ids().filter(|&fetcher| fetcher != stream) {
            let known = self.stream_clocks.row(stream.index())[fetcher.index()] as usize;
            if self.plan.actions(fetcher).skip(known).any(|action| action == Action::EndOfSequence) {
                report(Fault::EarlySwitch { stream });
            }
        }
    }

    fn slot(&self, event: EventId) -> usize {
        if self.sparse_numbers.is_empty() {
            return event.index();
        }
        self.sparse_numbers.partition_point(|&number| number < event.0)
    }

    fn record(&mut self, stream: StreamId, event: EventId, report: Report<'_>) {
        let slot = self.slot(event);
        let (state, clock) = (&mut self.events[slot], self.stream_clocks.row(stream.index()));
        if state.is_raised == 1 || !state.last_wait.is_known_to(clock) {
            report(Fault::RecordedAgain { stream, event });
        }
        for (carried, &known) in self.event_clocks.row_mut(slot).iter_mut().zip(clock) {
            // A wait that may take either of two records learns only what both know.
            *carried = if state.is_raised == 1 { known.min(*carried) } else { known };
        }
        state.is_raised = 1;
    }

    fn wait(&mut self, stream: StreamId, event: EventId, is_carried: bool, report: Report<'_>) {
        let slot = self.slot(event);
        let clock = self.stream_clocks.row_mut(stream.index());
        if !self.events[slot].last_wait.is_known_to(clock) {
            report(Fault::ContestedWait { stream, event });
        }
        // A driver skips its own wait just where a carried one takes the flag that starts raised.
        let state = self.events[slot];
        if self.step == 0 && is_carried != (state.is_carried == 1 && state.last_wait.step == 0) {
            report(Fault::ContestedWait { stream, event });
        }
        let last_wait = Point { stream: stream.0, step: clock[stream.index()] + 1 };
        self.events[slot] = EventState { is_raised: 0, last_wait, ..state };
        for (known, &carried) in clock.iter_mut().zip(self.event_clocks.row(slot)) {
            *known = carried.max(*known);
        }
    }
}
