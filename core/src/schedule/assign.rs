//! List scheduling: each kernel goes to the stream on which it would start first.

use core::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::timeline::{Placement, Timeline};
use crate::graph::{Frontier, Graph, KernelRole};
use crate::ids::{KernelId, StreamId, StreamSet};
use crate::storage::{Carver, sort_indices};

/// The idle spans that a stream remembers. Keeping all of them would take quadratic time.
const GAPS: usize = 8;

/// The graph's own order usually keeps the least memory alive, so the critical path's order has to beat
/// it by more than one part in this many.
const WORTHWHILE_GAIN: u64 = 200;

/// When one stream is free.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Calendar {
    free_from: u64,
    gaps: [[u64; 2]; GAPS],
    /// For the kernel being placed: when its last predecessor on this stream finishes, plus one.
    input_mark: u64,
}

impl Calendar {
    /// The earliest start at or after `ready`, and the gap that it falls in.
    fn earliest(&self, ready: u64, cost: u64) -> (u64, Option<usize>) {
        let in_gaps = self.gaps.iter().enumerate().filter_map(|(gap, &[from, to])| {
            let start = from.max(ready);
            (start + cost <= to && from < to).then_some((start, Some(gap)))
        });
        in_gaps.min().unwrap_or((self.free_from.max(ready), None))
    }

    fn book(&mut self, start: u64, finish: u64, gap: Option<usize>) {
        let idle_from = match gap {
            Some(gap) => core::mem::replace(&mut self.gaps[gap][0], finish),
            None => core::mem::replace(&mut self.free_from, finish),
        };
        let stalest = self.gaps.iter_mut().min_by_key(|&&mut [from, to]| (from < to, to));
        if let Some(slot) = stalest.filter(|_| idle_from < start) {
            *slot = [idle_from, start];
        }
    }
}

pub(crate) struct Assigner<'a> {
    graph: Graph<'a>,
    /// The stream that is kept for the fetches.
    reserved: Option<StreamId>,
    calendars: &'a mut [Calendar],
    /// For each kernel, the cost of the longest path that starts with it.
    ranks: &'a mut [u64],
    by_rank: &'a mut [u32],
}

impl<'a> Assigner<'a> {
    pub fn carve(
        carver: &mut Carver<'a>,
        graph: Graph<'a>,
        streams: usize,
        reserved: Option<StreamId>,
    ) -> Self {
        let kernels = graph.kernels().len();
        Self {
            graph,
            reserved,
            calendars: carver.table(streams),
            ranks: carver.table(kernels),
            by_rank: carver.table(kernels),
        }
    }

    /// Fills `timeline` with the best of three schedules: one stream, the graph's order, and longest
    /// path first (HEFT). Every kernel must be allowed on one of the streams.
    pub fn assign(&mut self, frontier: &mut Frontier<'_>, timeline: &mut Timeline<'_>) {
        let common =
            self.graph.kernel_ids().fold(StreamSet::ALL, |common, kernel| common.and(self.allowed(kernel)));
        if self.calendars.len() > 1 {
            self.rank(frontier);
            let ranked = self.schedule(true, frontier, timeline);
            if ranked + ranked / WORTHWHILE_GAIN < self.schedule(false, frontier, timeline) {
                self.schedule(true, frontier, timeline);
            }
        }
        let work: u64 = self.graph.kernel_ids().map(|kernel| self.cost(kernel)).sum();
        let streams_pay = self.calendars.len() > 1 && timeline.makespan() < work;
        if let Some(StreamId(stream)) = common.iter().next().filter(|_| !streams_pay) {
            let mut now = 0;
            for (kernel, placed) in (0..).zip(timeline.placements.iter_mut()) {
                *placed = Placement { start: now, finish: now + self.cost(KernelId(kernel)), kernel, stream };
                now = placed.finish;
            }
        }
        timeline.sort();
    }

    /// Fetches stand in the step as its first kernels on stream 0, until the loop moves them out.
    fn allowed(&self, id: KernelId) -> StreamSet {
        let (kernel, offered) = (self.graph.kernels()[id.index()], StreamSet::first(self.calendars.len()));
        let offered = self.reserved.map_or(offered, |reserved| offered.without(reserved));
        if kernel.role() == KernelRole::Step { kernel.streams().and(offered) } else { StreamSet::first(1) }
    }

    fn cost(&self, id: KernelId) -> u64 {
        let kernel = self.graph.kernels()[id.index()];
        if kernel.role() == KernelRole::Fetch && self.reserved.is_some() { 0 } else { kernel.cost() }
    }

    fn rank(&mut self, frontier: &mut Frontier<'_>) {
        frontier.restart();
        for kernel in self.graph.kernel_ids().rev() {
            let mut tail = 0;
            frontier.visit(kernel, |successor| tail = tail.max(self.ranks[successor]));
            self.ranks[kernel.index()] = tail + self.cost(kernel);
        }
        sort_indices(self.by_rank, |kernel| Reverse(self.ranks[kernel]));
    }

    /// Returns the makespan.
    fn schedule(&mut self, by_rank: bool, frontier: &mut Frontier<'_>, timeline: &mut Timeline<'_>) -> u64 {
        frontier.restart();
        self.calendars.fill(Calendar::zeroed());
        for turn in self.graph.kernel_ids() {
            let kernel = if by_rank { KernelId(self.by_rank[turn.index()]) } else { turn };
            self.calendars.iter_mut().for_each(|calendar| calendar.input_mark = 0);
            frontier.visit(kernel, |predecessor| {
                let placed = timeline.placements[predecessor];
                let mark = &mut self.calendars[placed.stream()].input_mark;
                *mark = (placed.finish + 1).max(*mark);
            });
            timeline.placements[kernel.index()] = self.place(kernel);
        }
        timeline.makespan()
    }

    fn place(&mut self, id: KernelId) -> Placement {
        let cost = self.cost(id);
        // The two latest inputs settle every stream's ready time: its own needs no wait.
        let (mut latest, mut runner_up) = (0, 0);
        for mark in self.calendars.iter().map(|calendar| calendar.input_mark) {
            (latest, runner_up) = (latest.max(mark), runner_up.max(latest.min(mark)));
        }
        let offers = self.allowed(id).iter().map(|stream| {
            let calendar = &self.calendars[stream.index()];
            let remote = if calendar.input_mark == latest { runner_up } else { latest };
            let waited = remote.checked_sub(1).map_or(0, |finish| finish + self.graph.wait_cost());
            let (start, gap) = calendar.earliest(waited.max(calendar.input_mark.saturating_sub(1)), cost);
            // Among equals, follow the latest input, which saves a wait, then leave the least idle time.
            (start, Reverse(calendar.input_mark), Reverse(calendar.free_from), stream.0, gap)
        });
        let (start, _, _, stream, gap) = offers.min().unwrap_or_default();
        let finish = start + cost;
        self.calendars[stream as usize].book(start, finish, gap);
        Placement { start, finish, kernel: id.0, stream }
    }
}
