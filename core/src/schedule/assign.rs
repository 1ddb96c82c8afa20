//! List scheduling: each kernel goes to the stream on which it would start first.

use core::cmp::Reverse;
use core::num::NonZeroU64;

use bytemuck::{Pod, Zeroable};

use super::Constraints;
use super::timeline::{Placement, Timeline};
use crate::divide::divide;
use crate::graph::Dependencies;
use crate::ids::KernelId;
use crate::sort::sort_indices;
use crate::storage::{Carver, zero};

/// The idle spans that a stream remembers. Keeping all of them would take quadratic time.
const GAPS: usize = 8;

/// The graph's own order usually keeps the least memory alive, so the critical path's order has to beat
/// it by more than one part in this many.
pub(super) const WORTHWHILE_GAIN: NonZeroU64 = NonZeroU64::new(200).unwrap();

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
        let mut best = (self.free_from.max(ready), None);
        for (gap, &[from, to]) in self.gaps.iter().enumerate() {
            let start = from.max(ready);
            if start + cost <= to && from < to && (best.1.is_none() || start < best.0) {
                best = (start, Some(gap));
            }
        }
        best
    }

    /// Among streams that start a kernel equally early, the better follows the latest input, which saves a wait, and
    /// then leaves the least idle time.
    fn is_better_than(&self, other: &Self) -> bool {
        (self.input_mark, self.free_from) > (other.input_mark, other.free_from)
    }

    fn book(&mut self, start: u64, finish: u64, gap: Option<usize>) {
        let idle_from = match gap {
            Some(gap) => core::mem::replace(&mut self.gaps[gap][0], finish),
            None => core::mem::replace(&mut self.free_from, finish),
        };
        let staleness = |&[from, to]: &[u64; 2]| if from < to { to } else { 0 };
        let stalest = self
            .gaps
            .iter_mut()
            .reduce(|best, gap| if staleness(gap) < staleness(best) { gap } else { best });
        if let Some(slot) = stalest.filter(|_| idle_from < start) {
            *slot = [idle_from, start];
        }
    }
}

pub(super) struct Assigner<'a> {
    pub constraints: Constraints<'a>,
    calendars: &'a mut [Calendar],
    /// For each kernel, the cost of the longest path that starts with it.
    ranks: &'a mut [u64],
    pub by_rank: &'a mut [u32],
}

impl<'a> Assigner<'a> {
    pub fn carve(carver: &mut Carver<'a>, constraints: Constraints<'a>) -> Self {
        let kernels = constraints.graph.kernels().len();
        Self {
            constraints,
            calendars: carver.table(constraints.streams),
            ranks: carver.table(kernels),
            by_rank: carver.table(kernels),
        }
    }

    /// Fills `timeline` with the best of three schedules: one stream, the graph's order, and longest
    /// path first (HEFT). Every kernel must be allowed on one of the streams.
    pub fn assign(&mut self, frontier: &mut impl Dependencies, timeline: &mut Timeline<'_>) {
        if self.calendars.len() > 1 {
            self.rank(frontier);
            let ranked = self.schedule(true, frontier, timeline);
            if ranked + divide(ranked, WORTHWHILE_GAIN).0 < self.schedule(false, frontier, timeline) {
                self.schedule(true, frontier, timeline);
            }
        }
        self.prefer_one_stream(timeline);
        timeline.sort();
    }

    fn prefer_one_stream(&self, timeline: &mut Timeline<'_>) {
        let (common, work) = self.constraints.serial();
        let streams_pay = self.calendars.len() > 1 && timeline.makespan() < work;
        if let Some(stream) = common.filter(|_| !streams_pay) {
            timeline.fill_serially(&self.constraints, stream);
        }
    }

    /// The length of the longest path, once the kernels are ranked.
    pub fn critical_path(&self) -> u64 {
        self.by_rank.first().map_or(0, |&kernel| self.ranks[kernel as usize])
    }

    pub fn rank(&mut self, frontier: &mut impl Dependencies) {
        frontier.restart();
        for kernel in self.constraints.graph.kernel_ids().rev() {
            let mut tail = 0;
            frontier.visit(kernel, &mut |successor| tail = tail.max(self.ranks[successor]));
            let rank = tail + self.constraints.cost(kernel);
            self.ranks[kernel.index()] = rank;
            frontier.weigh(kernel, 0, rank);
        }
        sort_indices(self.by_rank, |kernel| Reverse(self.ranks[kernel]));
    }

    /// Returns the makespan.
    fn schedule(
        &mut self,
        by_rank: bool,
        frontier: &mut impl Dependencies,
        timeline: &mut Timeline<'_>,
    ) -> u64 {
        self.begin(frontier);
        for turn in self.constraints.graph.kernel_ids() {
            let kernel = if by_rank { KernelId(self.by_rank[turn.index()]) } else { turn };
            self.add(kernel, 0, frontier, timeline);
        }
        timeline.makespan()
    }

    pub fn begin(&mut self, frontier: &mut impl Dependencies) {
        frontier.restart();
        zero(self.calendars);
    }

    /// Places a kernel whose predecessors are placed. Given the kernels backwards, this plans a run that ends at time 0.
    pub fn add(
        &mut self,
        kernel: KernelId,
        not_before: u64,
        frontier: &mut impl Dependencies,
        timeline: &mut Timeline<'_>,
    ) {
        self.calendars.iter_mut().for_each(|calendar| calendar.input_mark = 0);
        frontier.visit(kernel, &mut |predecessor| {
            let placed = timeline.placements[predecessor];
            let mark = &mut self.calendars[placed.stream()].input_mark;
            *mark = (placed.finish + 1).max(*mark);
        });
        let placed = self.place(kernel, not_before);
        timeline.placements[kernel.index()] = placed;
        frontier.weigh(kernel, placed.stream(), placed.finish);
    }

    #[inline(never)]
    fn place(&mut self, id: KernelId, not_before: u64) -> Placement {
        let cost = self.constraints.cost(id);
        // The two latest inputs settle every stream's ready time: its own needs no wait.
        let (mut latest, mut runner_up) = (0, 0);
        for mark in self.calendars.iter().map(|calendar| calendar.input_mark) {
            (latest, runner_up) = (latest.max(mark), runner_up.max(latest.min(mark)));
        }
        let (mut start, mut stream, mut gap) = (u64::MAX, 0, None);
        for offered in self.constraints.allowed(id).iter() {
            let calendar = &self.calendars[offered.index()];
            let remote = if calendar.input_mark == latest { runner_up } else { latest };
            let waited =
                remote.checked_sub(1).map_or(0, |finish| finish + self.constraints.graph.wait_cost());
            let offer =
                calendar.earliest(waited.max(calendar.input_mark.saturating_sub(1)).max(not_before), cost);
            if offer.0 < start
                || (offer.0 == start && calendar.is_better_than(&self.calendars[stream as usize]))
            {
                (start, stream, gap) = (offer.0, offered.0, offer.1);
            }
        }
        let finish = start + cost;
        self.calendars[stream as usize].book(start, finish, gap);
        Placement { start, finish, kernel: id.0, stream }
    }
}
