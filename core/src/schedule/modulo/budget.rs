//! Trades period for bytes.
//!
//! It descends from the fastest schedule. Each rung has one copy or some steps in flight fewer, whichever costs the least
//! period for each byte that it saves. The rungs do not depend on the limit, so a lower one never gives a shorter period.
//! Below one step in flight, the step itself is [throttled](Throttle).

use core::cmp::Ordering;

use super::precedence::Distance;
use super::schedule::Schedule;
use super::throttle::Throttle;
use super::{ModuloScheduler, Timetable};
use crate::graph::Graph;
use crate::storage::Carver;

/// How many of the largest buffers that rotate are tried at each rung.
const CANDIDATES: usize = 8;

/// A candidate gets the effort of a search over this.
const CANDIDATE_SHARE: u64 = 16;

/// After the effort of so many searches, only the steps in flight are lowered further.
const SEARCHES: u64 = 16;

/// What packing a timetable gave.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub arena_bytes: u64,
    /// By how much it is past the limits.
    pub excess_bytes: u64,
}

type Pack<'p> = &'p mut dyn FnMut(&Timetable<'_>) -> Footprint;

pub(crate) struct Descent<'a> {
    rung: Schedule<'a>,
    candidate: Schedule<'a>,
    next_rung: Schedule<'a>,
    throttle: Throttle<'a>,
    /// What packing the scheduler's own schedule gave. That is the fastest that fits, or else the closest.
    kept: Footprint,
}

/// What a candidate adds to the period, and the bytes that it saves.
#[derive(Clone, Copy)]
struct Trade {
    delay: i64,
    saving: i128,
}

impl Trade {
    fn compare(self, other: Self) -> Ordering {
        let price = |own: Self, other: Self| i128::from(own.delay.max(0)) * other.saving;
        let by_price = match (self.saving > 0, other.saving > 0) {
            (true, true) => price(self, other).cmp(&price(other, self)),
            (false, false) => self.delay.cmp(&other.delay),
            (saves, other_saves) => other_saves.cmp(&saves),
        };
        by_price.then(other.saving.cmp(&self.saving))
    }
}

impl<'a> Descent<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        let [rung, candidate, next_rung] = [(); 3].map(|()| Schedule::carve(carver, graph));
        let throttle = Throttle::carve(carver, graph);
        Self { rung, candidate, next_rung, throttle, kept: Footprint { arena_bytes: 0, excess_bytes: 0 } }
    }

    /// Replaces the scheduler's schedule by the fastest that fits, or else by the closest. The last call of `pack` is for
    /// that one, and its result is returned.
    pub fn fit<T>(
        &mut self,
        scheduler: &mut ModuloScheduler<'a>,
        pack: &mut dyn FnMut(&Timetable<'_>) -> (Footprint, T),
    ) -> (Footprint, T) {
        let fastest = pack(&scheduler.timetable);
        if fastest.0.excess_bytes == 0 {
            return fastest;
        }
        self.kept = fastest.0;
        self.rung.copy_from(&scheduler.schedule);
        let end = scheduler.search.timer.work.saturating_add(scheduler.effort.saturating_mul(SEARCHES));
        let mut arena_bytes = self.kept.arena_bytes;
        while self.kept.excess_bytes > 0 || self.rung.period < scheduler.schedule.period {
            let has_effort = scheduler.search.timer.work < end;
            let Some(bytes) =
                self.descend(scheduler, arena_bytes, has_effort, &mut |timetable| pack(timetable).0)
            else {
                break;
            };
            arena_bytes = bytes;
        }
        if self.kept.excess_bytes > 0 {
            self.serialise(scheduler, &mut |timetable| pack(timetable).0);
        }
        scheduler.timetable.fill(&scheduler.problem, &scheduler.schedule);
        pack(&scheduler.timetable)
    }

    /// Moves down a rung and returns its bytes, unless this is the last.
    fn descend(
        &mut self,
        scheduler: &mut ModuloScheduler<'a>,
        arena_bytes: u64,
        has_effort: bool,
        pack: Pack<'_>,
    ) -> Option<u64> {
        let copies = scheduler.search.by_size.iter().map(|&buffer| Distance::reuse(buffer as usize));
        let can_fall = |&distance: &Distance| self.rung.distance(distance) > 1;
        let rotating = copies.filter(can_fall).take(if has_effort { CANDIDATES } else { 0 });
        let distances: heapless::Vec<_, { CANDIDATES + 1 }> =
            rotating.chain(Some(Distance::IN_FLIGHT).filter(can_fall)).collect();
        let mut best: Option<(Trade, u64)> = None;
        for distance in distances {
            self.draft(scheduler, distance, has_effort);
            let footprint = self.weigh(scheduler, pack);
            let trade = Trade {
                delay: self.candidate.period - self.rung.period,
                saving: i128::from(arena_bytes) - i128::from(footprint.arena_bytes),
            };
            if best.is_none_or(|(best, _)| trade.compare(best).is_lt()) {
                best = Some((trade, footprint.arena_bytes));
                core::mem::swap(&mut self.candidate, &mut self.next_rung);
            }
        }
        core::mem::swap(&mut self.rung, &mut self.next_rung);
        best.map(|(_, bytes)| bytes)
    }

    /// Makes the candidate in which `distance` is lower than on this rung.
    fn draft(&mut self, scheduler: &mut ModuloScheduler<'a>, distance: Distance, has_effort: bool) {
        let ModuloScheduler { problem, search, most_copies, effort, .. } = scheduler;
        let (steps, effort) = (self.rung.distance(distance), *effort / CANDIDATE_SHARE);
        self.candidate.copy_from(&self.rung);
        if distance == Distance::IN_FLIGHT {
            let fewer = if has_effort { 1 } else { steps.div_ceil(4) };
            self.candidate.reset_distances(steps - fewer, most_copies);
            search.solve(problem, effort, &mut self.candidate);
        } else {
            self.candidate.set_distance(distance, steps - 1);
            let goal = (search.bound(problem, &self.candidate) + problem.costs.padding).max(self.rung.period);
            search.repair(problem, goal, effort, &mut self.candidate);
            search.trim(problem, effort, &mut self.candidate);
        }
    }

    /// Runs one step at a time, and ever fewer of its kernels at once. The edges are left as the candidate that fits needs.
    fn serialise(&mut self, scheduler: &mut ModuloScheduler<'a>, pack: Pack<'_>) {
        self.throttle.choose_order(&mut scheduler.conflicts.frontier, &scheduler.problem.precedence);
        let mut width = scheduler.problem.costs.kernels().next_power_of_two() / 2;
        while width > 0 && self.kept.excess_bytes > 0 {
            let ModuloScheduler { problem, search, most_copies, effort, .. } = scheduler;
            self.throttle.narrow(width, &mut problem.precedence);
            self.candidate.reset_distances(1, most_copies);
            search.solve(problem, *effort / CANDIDATE_SHARE, &mut self.candidate);
            self.weigh(scheduler, pack);
            width /= 2;
        }
    }

    /// Packs the candidate, and keeps it if it is the best so far.
    fn weigh(&mut self, scheduler: &mut ModuloScheduler<'a>, pack: Pack<'_>) -> Footprint {
        scheduler.timetable.fill(&scheduler.problem, &self.candidate);
        let footprint = pack(&scheduler.timetable);
        // Packing may compare every pair of buffers.
        scheduler.search.timer.work += (scheduler.most_copies.len() as u64).pow(2);
        let kept = (self.kept.excess_bytes, scheduler.schedule.period, self.kept.arena_bytes);
        if (footprint.excess_bytes, self.candidate.period, footprint.arena_bytes) < kept {
            scheduler.schedule.copy_from(&self.candidate);
            self.kept = footprint;
        }
        footprint
    }
}
