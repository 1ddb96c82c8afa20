//! Schedules that take more than one pass: the fastest, the fastest within a budget of bytes, and the leanest.

use core::cmp::Reverse;

use super::assign::WORTHWHILE_GAIN;
use super::memory::Ledger;
use super::order::Orderer;
use super::timeline::Placement;
use super::{Clocks, Constraints, Scheduler, Timeline};
use crate::graph::{Crowds, Dependencies};
use crate::ids::{KernelId, StreamId};
use crate::sort::{scramble, sort_by_key};
use crate::storage::Carver;

/// The effort that a round, which is a pass each way, is reckoned to take for each kernel.
const ROUND_WORK: u64 = 2048;
const MOST_ROUNDS: u64 = 32;

/// Within a budget, orders are tried at so many steps from the leanest to the fastest.
const BLENDS: u64 = 4;

pub(crate) struct ThoroughScheduler<'a> {
    constraints: Constraints<'a>,
    scheduler: Scheduler<'a, Crowds<'a>>,
    ledger: Ledger<'a>,
    orderer: Orderer<'a>,
    /// The order with the fewest bytes alive, and how many those are.
    lean: &'a mut [u32],
    pub lean_bytes: u64,
    /// For each kernel, its position in that order and in the fastest schedule.
    positions: &'a mut [[u32; 2]],
    best: &'a mut [u32],
    trial: &'a mut [u32],
    rounds: usize,
}

impl<'a> ThoroughScheduler<'a> {
    pub fn carve(carver: &mut Carver<'a>, constraints: Constraints<'a>, effort: u64) -> Self {
        let Constraints { graph, streams, .. } = constraints;
        let kernels = graph.kernels().len();
        Self {
            constraints,
            scheduler: Scheduler::carve(Crowds::carve(carver, graph, streams), carver, constraints),
            ledger: Ledger::carve(carver, graph),
            orderer: Orderer::carve(carver, graph),
            lean: carver.table(kernels),
            lean_bytes: 0,
            positions: carver.table(kernels),
            best: carver.table(kernels),
            trial: carver.table(kernels),
            rounds: (effort / ROUND_WORK / kernels.max(1) as u64).min(MOST_ROUNDS) as usize,
        }
    }

    /// This comes first. Like the others, it fills `timeline` and sets `clocks`.
    pub fn fastest(&mut self, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        self.scheduler.frontier.index();
        self.lean_bytes = self.orderer.choose(
            &mut self.scheduler.frontier,
            &mut self.ledger,
            self.rounds,
            [self.lean, self.trial],
        );
        self.lean
            .iter()
            .zip(0..)
            .for_each(|(&kernel, position)| self.positions[kernel as usize][0] = position);
        if self.constraints.streams > 1 {
            self.minimise_makespan(timeline);
        }
        self.finish(self.constraints.streams > 1, timeline, clocks);
        timeline
            .placements
            .iter()
            .zip(0..)
            .for_each(|(placed, position)| self.positions[placed.kernel().index()][1] = position);
    }

    /// No more than `budget` bytes, which is at least `lean_bytes`, are alive at once.
    pub fn within(&mut self, budget: u64, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        let makespans =
            (0..=BLENDS).filter_map(|blend| Some((self.schedule_within(blend, budget, timeline)?, blend)));
        let best = makespans.min().and_then(|(_, blend)| self.schedule_within(blend, budget, timeline));
        self.finish(best.is_some(), timeline, clocks);
    }

    /// One kernel at a time, as on one stream.
    pub fn leanest(&mut self, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        self.finish(false, timeline, clocks);
    }

    /// This is true too if the pins allow no one stream.
    pub fn beats_one_stream(&self, timeline: &Timeline<'_>) -> bool {
        let (common, work) = self.constraints.serial();
        common.is_none() || timeline.makespan() < work
    }

    /// Keeps the timeline if it `is_filled`, unless one stream does as well.
    fn finish(&mut self, is_filled: bool, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        if !(is_filled && self.beats_one_stream(timeline)) {
            let Scheduler { assigner, frontier, .. } = &mut self.scheduler;
            let common = self.constraints.serial().0;
            assigner.begin(frontier);
            let mut now = 0;
            for &kernel in &*self.lean {
                match common {
                    Some(StreamId(stream)) => {
                        let finish = now + self.constraints.cost(KernelId(kernel));
                        timeline.placements[kernel as usize] =
                            Placement { start: now, finish, kernel, stream };
                    }
                    None => assigner.add(KernelId(kernel), now, frontier, timeline),
                }
                now = timeline.placements[kernel as usize].finish;
            }
        }
        sort_by_key(timeline.placements, |placed| {
            (placed.start, placed.finish, self.positions[placed.kernel().index()][0])
        });
        self.scheduler.synchronise(timeline, clocks);
    }

    /// Tries the lean order, and longest path first (HEFT). It then shakes that out: scheduling the kernels backwards by
    /// their ends, and forwards again, closes the gaps that a single pass leaves.
    fn minimise_makespan(&mut self, timeline: &mut Timeline<'_>) {
        let (work, streams) = (self.constraints.serial().1, self.constraints.streams as u64);
        self.scheduler.assigner.rank(&mut self.scheduler.frontier);
        let bound = self.scheduler.assigner.critical_path().max(work.div_ceil(streams));
        self.trial.copy_from_slice(self.scheduler.assigner.by_rank);
        self.best.copy_from_slice(self.trial);
        let mut shortest = self.run_trial(timeline);
        // Costs that put a price on waits are estimates, and then a small gain is no reason to leave the lean order.
        let margin = if self.constraints.graph.wait_cost() > 0 { shortest / WORTHWHILE_GAIN } else { 0 };
        for round in 0..self.rounds as u64 {
            if shortest <= bound + margin {
                break;
            }
            for is_shaken in [round % 2 == 1, false] {
                // Any moment of a kernel's run keeps it on the right side of its neighbours. Ties go against the last pass.
                self.trial
                    .iter()
                    .zip(0..)
                    .for_each(|(&kernel, turn)| self.positions[kernel as usize][1] = turn);
                sort_by_key(self.trial, |&kernel| {
                    let Placement { start, finish, .. } = timeline.placements[kernel as usize];
                    let early = if is_shaken {
                        (finish - start) / 4 * (scramble(round << 32 | u64::from(kernel)) % 4)
                    } else {
                        0
                    };
                    Reverse((finish - early, self.positions[kernel as usize][1]))
                });
                self.run_trial(timeline);
            }
            if timeline.makespan() < shortest {
                shortest = timeline.makespan();
                self.best.copy_from_slice(self.trial);
            }
        }
        self.trial.copy_from_slice(self.lean);
        if self.run_trial(timeline) > shortest + margin {
            self.trial.copy_from_slice(self.best);
            self.run_trial(timeline);
        }
    }

    fn run_trial(&mut self, timeline: &mut Timeline<'_>) -> u64 {
        let Scheduler { assigner, frontier, .. } = &mut self.scheduler;
        assigner.begin(frontier);
        self.trial.iter().for_each(|&kernel| assigner.add(KernelId(kernel), 0, frontier, timeline));
        timeline.makespan()
    }

    /// Holds each kernel until there are bytes for its new buffers. Returns the makespan, unless there never are.
    fn schedule_within(&mut self, blend: u64, budget: u64, timeline: &mut Timeline<'_>) -> Option<u64> {
        // A weighted mean of two legal orders is legal too.
        self.trial.copy_from_slice(self.lean);
        sort_by_key(self.trial, |&kernel| {
            let [lean, fast] = self.positions[kernel as usize].map(u64::from);
            (lean * (BLENDS - blend) + fast * blend, lean)
        });
        let (Scheduler { assigner, frontier, .. }, ledger) = (&mut self.scheduler, &mut self.ledger);
        assigner.begin(frontier);
        ledger.begin(budget);
        for kernel in self.trial.iter().copied().map(KernelId) {
            let born = ledger.enter(kernel);
            assigner.add(kernel, ledger.ready(kernel, born)?, frontier, timeline);
            let Placement { start, finish, .. } = timeline.placements[kernel.index()];
            ledger.take(kernel, born, start);
            ledger.leave(kernel, finish, Ledger::give);
        }
        Some(timeline.makespan())
    }
}
