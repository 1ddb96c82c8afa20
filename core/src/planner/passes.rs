//! Runs the planner's passes in the memory that it is lent.
//!
//! They take turns in one room. The first two also borrow the table of commands, which is not yet written.

use core::mem::take;

use super::{Planned, Planner};
use crate::adjust::{Assembler, LoopMode};
use crate::arena::ArenaPlanner;
use crate::graph::Frontier;
use crate::pack::Packing;
use crate::plan::{Command, Plan};
use crate::resources::Counters;
use crate::schedule::{Clocks, Constraints, Emitter, Scheduler, Timeline};
use crate::storage::Carver;

/// The result.
pub(super) struct Tables<'a> {
    commands: &'a mut [Command],
    stream_ends: &'a mut [u32],
    pub offsets: &'a mut [u64],
}

impl<'a> Tables<'a> {
    pub fn carve(carver: &mut Carver<'a>, planner: &Planner<'_>) -> Self {
        Self {
            commands: carver.table(planner.commands()),
            stream_ends: carver.table(planner.streams),
            offsets: carver.table(planner.graph.buffers().len()),
        }
    }

    /// Leaves the tables empty. Taking them by value would copy them on the stack, of which firmware has little.
    fn take_plan(&mut self, arena_bytes: u64) -> Plan<'a> {
        let len = self.stream_ends.last().map_or(0, |&end| end as usize);
        let (stream_ends, offsets) = (take(&mut self.stream_ends), take(&mut self.offsets));
        Plan::well_formed(&take(&mut self.commands)[..len], stream_ends, offsets, arena_bytes)
    }

    fn keep_streams(&mut self, streams: usize) {
        self.stream_ends = &mut take(&mut self.stream_ends)[..streams];
    }
}

pub(super) struct Scratch<'a> {
    planner: &'a Planner<'a>,
    pub timeline: Timeline<'a>,
    pub clocks: Clocks<'a>,
    room: &'a mut [u8],
}

impl<'a> Scratch<'a> {
    pub fn carve(carver: &mut Carver<'a>, planner: &'a Planner<'a>) -> Self {
        let room = Carver::measure(|carver| planner.scheduler(carver, &mut []))
            .max(Carver::measure(|carver| planner.arena_planner(carver, &mut [])));
        Self::with_room(carver, planner, room)
    }

    /// For a caller that has a scheduler and an arena planner of its own, and needs only [`finish`](Self::finish).
    pub fn carve_for_emitting(carver: &mut Carver<'a>, planner: &'a Planner<'a>) -> Self {
        Self::with_room(carver, planner, 0)
    }

    fn with_room(carver: &mut Carver<'a>, planner: &'a Planner<'a>, room: usize) -> Self {
        let room = room
            .max(Carver::measure(|carver| planner.emitter(carver)))
            .max(Carver::measure(|carver| planner.step(carver)));
        let kernels = planner.graph.kernels().len();
        let (timeline, clocks) =
            (Timeline::carve(carver, kernels), Clocks::carve(carver, kernels, planner.streams));
        Self { planner, timeline, clocks, room: carver.table(room) }
    }

    #[inline(never)]
    pub fn schedule(&mut self, tables: &mut Tables<'_>) {
        let mut scheduler = self.planner.scheduler(&mut Carver::new(self.room), tables.commands);
        scheduler.schedule(&mut self.timeline, &mut self.clocks);
    }

    #[inline(never)]
    pub fn place(&mut self, tables: &mut Tables<'_>) -> Packing {
        let mut arena = self.planner.arena_planner(&mut Carver::new(self.room), tables.commands);
        arena.plan(&self.timeline, &mut self.clocks, self.planner.min_saving_bytes, tables.offsets)
    }

    /// Writes out the commands of the timeline and the clocks.
    pub fn finish<'t>(&mut self, tables: &mut Tables<'t>, packing: Packing) -> Planned<'t> {
        let mut counters = Counters::new();
        self.emit(tables, &mut counters);
        self.wrap(tables, &mut counters);
        Planned {
            plan: tables.take_plan(packing.arena_bytes),
            makespan: self.timeline.makespan(),
            lower_bound_bytes: packing.lower_bound_bytes,
        }
    }

    #[inline(never)]
    fn emit(&mut self, tables: &mut Tables<'_>, counters: &mut Counters) {
        let stream_ends = &mut tables.stream_ends[..self.timeline.streams()];
        let mut emitter = self.planner.emitter(&mut Carver::new(self.room));
        emitter.emit(&self.timeline, &mut self.clocks, tables.commands, stream_ends, counters);
    }

    /// Adds the loop's commands and the trace points around a copy of the step.
    #[inline(never)]
    fn wrap(&mut self, tables: &mut Tables<'_>, counters: &mut Counters) {
        let Planner { graph, points, mode, .. } = self.planner;
        if self.planner.added_commands() > 0 {
            let mut step = self.planner.step(&mut Carver::new(self.room));
            let Tables { commands, stream_ends, .. } = tables;
            step.commands.iter_mut().zip(&**commands).for_each(|(copy, &command)| *copy = command);
            step.stream_ends.iter_mut().zip(&**stream_ends).for_each(|(copy, &end)| *copy = end);
            step.keep_streams(counters.streams.count());
            Assembler { graph, points, commands, stream_ends, len: 0, counters }
                .assemble(&step.take_plan(0), *mode);
        }
        tables.keep_streams(counters.streams.count());
    }
}

impl Planner<'_> {
    fn step_commands(&self) -> usize {
        Emitter::command_limit(self.graph.kernels().len(), self.streams)
    }

    fn added_commands(&self) -> usize {
        self.mode.added_commands(&self.graph, self.streams) + self.points.len()
    }

    fn commands(&self) -> usize {
        self.step_commands() + self.added_commands()
    }

    fn scheduler<'a>(
        &'a self,
        carver: &mut Carver<'a>,
        commands: &'a mut [Command],
    ) -> Scheduler<'a, Frontier<'a>> {
        carver.offer(commands, self.commands());
        Scheduler::carve(Frontier::carve(carver, &self.graph), carver, self.constraints())
    }

    pub(super) fn constraints(&self) -> Constraints<'_> {
        let fetch_stream = if let LoopMode::Prefetch(stream) = self.mode { Some(stream) } else { None };
        Constraints { graph: &self.graph, streams: self.streams, fetch_stream }
    }

    fn arena_planner<'a>(
        &'a self,
        carver: &mut Carver<'a>,
        commands: &'a mut [Command],
    ) -> ArenaPlanner<'a, ()> {
        carver.offer(commands, self.commands());
        ArenaPlanner::carve(carver, &self.graph, self.streams, ())
    }

    fn emitter<'a>(&self, carver: &mut Carver<'a>) -> Emitter<'a> {
        Emitter::carve(carver, self.graph.kernels().len(), self.streams)
    }

    fn step<'a>(&self, carver: &mut Carver<'a>) -> Tables<'a> {
        let commands = if self.added_commands() > 0 { self.step_commands() } else { 0 };
        Tables { commands: carver.table(commands), stream_ends: carver.table(self.streams), offsets: &mut [] }
    }
}
