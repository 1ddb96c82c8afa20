//! Writes a timetable out as one pass for each stream.
//!
//! ```text
//! for each kernel   its waits; stage, unless that is unchanged; launch; end of sequence, for a fetch; record
//! last              waits for other fetches, if nothing before has followed them; repeat
//! ```

use super::Timetable;
use super::waits::{Wait, Waits};
use crate::adjust::TracePoints;
use crate::graph::{Graph, KernelRole};
use crate::ids::EventId;
use crate::plan::{Action, Command};
use crate::resources::Counters;
use crate::storage::Carver;

/// No kernel waits for this position's, or one does and the event has no number yet.
const NO_EVENT: u32 = u32::MAX;
const UNNUMBERED: u32 = NO_EVENT - 1;

pub(crate) struct PassWriter<'a> {
    graph: &'a Graph<'a>,
    points: &'a TracePoints<'a>,
    /// For each position, the event that is recorded after it.
    events: &'a mut [u32],
}

impl<'a> PassWriter<'a> {
    /// A kernel has at most four commands of its own, and a wait for each other stream. So has each repeat.
    pub fn command_limit(graph: &Graph<'_>, streams: usize, points: &TracePoints<'_>) -> usize {
        graph.kernels().len() * (4 + streams - 1) + streams * streams + points.len()
    }

    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, points: &'a TracePoints<'a>) -> Self {
        Self { graph, points, events: carver.table(graph.kernels().len()) }
    }

    /// Fills the front of both tables, and returns the numbers that the plan takes.
    pub fn write(
        &mut self,
        timetable: &Timetable<'_>,
        waits: &mut Waits<'_>,
        commands: &mut [Command],
        stream_ends: &mut [u32],
    ) -> Counters {
        let (mut counters, mut len) = (Counters::new(), 0);
        waits.settle(timetable);
        self.number_events(timetable, waits, &mut counters);
        counters.streams.take(timetable.streams() as u32);
        for (stream, end) in stream_ends.iter_mut().enumerate().take(timetable.streams()) {
            self.write_pass(timetable, waits, stream, &mut |action| {
                commands[len] = Command::new(action);
                len += 1;
            });
            *end = len as u32;
        }
        counters
    }

    fn number_events(&mut self, timetable: &Timetable<'_>, waits: &Waits<'_>, counters: &mut Counters) {
        self.events.fill(NO_EVENT);
        for position in 0..self.events.len() {
            waits.each_wait(timetable, position, &mut |wait| self.events[wait.from] = UNNUMBERED);
        }
        for stream in 0..timetable.streams() {
            closing_waits(self.graph, timetable, stream).for_each(|wait| self.events[wait.from] = UNNUMBERED);
        }
        for event in self.events.iter_mut().filter(|event| **event == UNNUMBERED) {
            *event = counters.events.take(1).0;
        }
    }

    fn wait(&self, Wait { from, passes }: Wait) -> Action {
        Action::WaitBack { event: EventId(self.events[from]), passes }
    }

    fn write_pass(
        &self,
        timetable: &Timetable<'_>,
        waits: &Waits<'_>,
        stream: usize,
        push: &mut dyn FnMut(Action),
    ) {
        let mut previous = None;
        let own = timetable.placements.iter().enumerate().filter(|(_, placed)| placed.stream() == stream);
        for (position, placed) in own {
            waits.each_wait(timetable, position, &mut |wait| push(self.wait(wait)));
            // Whether a step exists is decided at its stage, which for a fetch is before the other fetches have said.
            let (kernel, stage) = (placed.kernel(), timetable.stage(position));
            let is_fetch = self.graph.kernels()[kernel.index()].role() == KernelRole::Fetch;
            if previous.replace((stage, is_fetch)) != Some((stage, false)) || is_fetch {
                push(Action::Stage(stage));
            }
            self.points.before(kernel).map(Action::Trace).for_each(&mut *push);
            push(Action::Launch(kernel));
            self.points.after(kernel).map(Action::Trace).for_each(&mut *push);
            if is_fetch {
                push(Action::EndOfSequence);
            }
            if self.events[position] != NO_EVENT {
                push(Action::Record(EventId(self.events[position])));
            }
        }
        if previous.is_some() {
            closing_waits(self.graph, timetable, stream).for_each(|wait| push(self.wait(wait)));
            push(Action::Repeat(timetable.in_flight));
        }
    }
}

/// To know whether to repeat, a stream must follow every fetch of the step in the last stage. Any kernel has seen to that
/// but a fetch of that very stage, so a stream with only those waits for the last fetch on each other stream. Its next
/// fetch would have to anyway.
fn closing_waits(graph: &Graph<'_>, timetable: &Timetable<'_>, stream: usize) -> impl Iterator<Item = Wait> {
    let last_stage = timetable.in_flight - 1;
    let on = move |stream| {
        (0..timetable.placements.len()).filter(move |&at| timetable.placements[at].stream() == stream)
    };
    let is_fetch =
        |&at: &usize| graph.kernels()[timetable.placements[at].kernel().index()].role() == KernelRole::Fetch;
    let is_unaware = on(stream).next().is_some()
        && on(stream).all(|at| is_fetch(&at) && timetable.stage(at) == last_stage);
    let others = (0..if is_unaware { timetable.streams() } else { 0 }).filter(move |&other| other != stream);
    let last_fetches =
        others.filter_map(move |other| on(other).filter(is_fetch).max_by_key(|&at| timetable.turn(at)));
    last_fetches.map(move |from| Wait { from, passes: (last_stage - timetable.stage(from)) as u8 })
}
