//! Runs the pipeliner's passes in the memory that it is lent.

use super::{Pipelined, Pipeliner};
use crate::arena::CyclicArena;
use crate::pack::Packing;
use crate::plan::{Command, Plan};
use crate::planner::TuneError;
use crate::schedule::{Descent, ModuloScheduler, PassWriter};
use crate::storage::Carver;

/// Every schedule that is tried is packed, and so gets the effort of a search over this.
const PACKING_SHARE: u64 = 64;

pub(super) const SCRATCH: &str = "the pipeliner's scratch bytes";

/// The result.
pub(super) struct Tables<'a> {
    commands: &'a mut [Command],
    stream_ends: &'a mut [u32],
    pub offsets: &'a mut [u64],
    copies: &'a mut [u8],
}

impl<'a> Tables<'a> {
    pub fn carve(carver: &mut Carver<'a>, Pipeliner { graph, streams, points, .. }: &Pipeliner<'_>) -> Self {
        Self {
            commands: carver.table(PassWriter::command_limit(graph, *streams, points)),
            stream_ends: carver.table(*streams),
            offsets: carver.table(graph.buffers().len()),
            copies: carver.table(graph.buffers().len()),
        }
    }

    pub fn lent(storage: &'a mut [u8], pipeliner: &Pipeliner<'_>) -> Result<Self, TuneError> {
        let mut carver = Carver::new(storage);
        let tables = Self::carve(&mut carver, pipeliner);
        carver.check("the plan's bytes").map_err(TuneError::Capacity).map(|()| tables)
    }
}

pub(super) struct Passes<'a> {
    pub scheduler: ModuloScheduler<'a>,
    pub descent: Descent<'a>,
    pub arena: CyclicArena<'a>,
    writer: PassWriter<'a>,
}

impl<'a> Passes<'a> {
    pub fn carve(carver: &mut Carver<'a>, pipeliner: &'a Pipeliner<'a>) -> Self {
        let Pipeliner { graph, streams, effort, adjacent, points, .. } = pipeliner;
        Self {
            scheduler: ModuloScheduler::carve(carver, graph, *streams, *effort),
            descent: Descent::carve(carver, graph),
            arena: CyclicArena::carve(carver, graph, *streams, effort / PACKING_SHARE, adjacent)
                .keeping_streams_apart(pipeliner.keeps_streams_apart),
            writer: PassWriter::carve(carver, graph, points),
        }
    }

    /// Finds the fastest schedule, and returns the period's lower bound.
    pub fn schedule(&mut self, pipeliner: &Pipeliner<'_>) -> Result<u64, TuneError> {
        self.arena.groups.find_leaders(|_| ()).map_err(|buffer| TuneError::NotAdjacent { buffer })?;
        let period_lower_bound = self.scheduler.prepare(pipeliner.adjacent);
        self.scheduler.fastest(pipeliner.in_flight);
        Ok(period_lower_bound)
    }

    /// Writes out the timetable that was packed last.
    pub fn finish<'t>(
        &mut self,
        tables: Tables<'t>,
        packing: Packing,
        period_lower_bound: u64,
    ) -> Pipelined<'t> {
        let Tables { commands, stream_ends, offsets, copies } = tables;
        self.scheduler.require_edges();
        let ModuloScheduler { timetable, waits, .. } = &mut self.scheduler;
        self.arena.settle(timetable, offsets, waits);
        let counters = self.writer.write(timetable, waits, commands, stream_ends);
        copies.copy_from_slice(timetable.copies);
        let copies = if copies.iter().any(|&copies| copies > 1) { &*copies } else { &[] };
        let stream_ends = &stream_ends[..counters.streams.count()];
        let commands = &commands[..stream_ends.last().map_or(0, |&end| end as usize)];
        Pipelined {
            plan: Plan::well_formed(commands, stream_ends, offsets, packing.arena_bytes).with_copies(copies),
            counters,
            period: self.scheduler.period(),
            period_lower_bound,
            latency: self.scheduler.latency(),
            lower_bound_bytes: packing.lower_bound_bytes,
        }
    }
}
