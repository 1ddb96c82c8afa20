//! Looks for the shortest period at given distances, and then for the least distances that keep that period.

use core::cmp::Reverse;

use super::Problem;
use super::anneal::Annealer;
use super::precedence::Distance;
use super::schedule::{Schedule, UNASSIGNED};
use super::stages::Retimer;
use super::timer::Timer;
use crate::graph::Graph;
use crate::plan::Plan;
use crate::sort::sort_indices;
use crate::storage::Carver;

/// After this many rounds that found no shorter period, retiming ends.
const PATIENCE: u32 = 8;

/// Doing without one copy or step may take this share of the effort.
const ATTEMPTS: u64 = 32;

pub(super) struct Search<'a> {
    pub timer: Timer<'a>,
    retimer: Retimer<'a>,
    annealer: Annealer<'a>,
    draft: Schedule<'a>,
    leaner: Schedule<'a>,
    /// The buffers, largest first.
    pub by_size: &'a mut [u32],
}

impl<'a> Search<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &Graph<'_>, streams: usize) -> Self {
        let by_size = carver.table(graph.buffers().len());
        sort_indices(by_size, |buffer| Reverse(graph.buffers()[buffer].bytes()));
        Self {
            timer: Timer::carve(carver, graph.kernels().len()),
            retimer: Retimer::carve(carver, graph.kernels().len(), streams),
            annealer: Annealer::carve(carver, graph),
            draft: Schedule::carve(carver, graph),
            leaner: Schedule::carve(carver, graph),
            by_size,
        }
    }

    /// A period that no schedule with the distances of `schedule` can beat: the busiest stream's load, or the longest
    /// cycle of edges.
    pub fn bound(&mut self, problem: &Problem<'_>, schedule: &Schedule<'a>) -> i64 {
        self.draft.copy_from(schedule);
        for kernel in 0..problem.costs.kernels() {
            self.draft.slots[kernel].start = 0;
            self.draft.start_list(
                kernel,
                problem.costs.allowed(kernel).sole_member().map_or(UNASSIGNED, |pin| pin.0),
            );
        }
        self.timer.time(problem, &mut self.draft, problem.costs.resource_bound()..=i64::MAX);
        self.draft.period
    }

    /// Schedules afresh within the distances of `schedule`, and lowers those that the period does not need.
    pub fn solve(&mut self, problem: &Problem<'_>, effort: u64, schedule: &mut Schedule<'a>) {
        let goal = self.bound(problem, schedule) + problem.costs.padding;
        self.retimer.restart();
        schedule.period = i64::MAX;
        // More stages take more memory, so annealing has its turn before each split.
        for _ in 0..=Plan::IN_FLIGHT_LIMIT.ilog2() {
            self.retime(problem, goal, schedule);
            self.annealer.improve(problem, &mut self.timer, goal, effort / 4, schedule);
            if schedule.period == goal || !self.retimer.split_stages(problem, schedule) {
                break;
            }
        }
        self.annealer.improve(problem, &mut self.timer, goal, effort, schedule);
        self.trim(problem, effort, schedule);
    }

    /// Aims for `goal` with a timed schedule of which a distance has been lowered. If it now deadlocks, it is made afresh.
    pub fn repair(&mut self, problem: &Problem<'_>, goal: i64, effort: u64, schedule: &mut Schedule<'a>) {
        if !self.timer.time(problem, schedule, goal..=i64::MAX) {
            self.retimer.restart();
            schedule.period = i64::MAX;
            self.retime(problem, goal, schedule);
        }
        self.annealer.improve(problem, &mut self.timer, goal, effort, schedule);
    }

    /// Goes on from the retimer's stages, and replaces `best` by the first of the schedules that beat it most.
    fn retime(&mut self, problem: &Problem<'_>, goal: i64, best: &mut Schedule<'a>) {
        self.draft.copy_from(best);
        let mut idle_rounds = 0;
        for round in 0..2 * u32::from(best.distance(Distance::IN_FLIGHT)) + 4 * PATIENCE {
            self.retimer.schedule(problem, goal, &mut self.draft);
            let overrun = self.draft.period - goal;
            idle_rounds += 1;
            if self.timer.time(problem, &mut self.draft, goal..=best.period - 1) {
                best.copy_from(&self.draft);
                idle_rounds = 0;
            }
            if best.period == goal || idle_rounds == PATIENCE {
                break;
            }
            // Where the goal is out of reach, cutting only the longest stages evens them out.
            let leniency = if round % 2 == 1 { self.annealer.dice.below(overrun) } else { 0 };
            self.retimer.defer(goal + leniency);
        }
    }

    /// Gives up the copies, largest first, and then the steps in flight that the period can do without.
    pub fn trim(&mut self, problem: &Problem<'_>, effort: u64, schedule: &mut Schedule<'a>) {
        self.lower_to_starts(problem, schedule, |distance| distance != Distance::IN_FLIGHT);
        let end = self.timer.work.saturating_add(effort);
        for turn in 0..self.by_size.len() {
            let copies = Distance::reuse(self.by_size[turn] as usize);
            while self.timer.work < end && self.lower(problem, copies, effort / ATTEMPTS, schedule) {}
        }
        self.lower_to_starts(problem, schedule, |_| true);
        let end = self.timer.work.saturating_add(effort / 4);
        while self.timer.work < end && self.lower(problem, Distance::IN_FLIGHT, effort / ATTEMPTS, schedule) {
        }
        // A repair aims only to keep the period, but may have shortened it.
        self.timer.time(problem, schedule, problem.costs.resource_bound() + problem.costs.padding..=i64::MAX);
        self.lower_to_starts(problem, schedule, |_| true);
    }

    /// Starts the kernels early, and sets the `chosen` distances to the least that those starts allow.
    fn lower_to_starts(
        &mut self,
        problem: &Problem<'_>,
        schedule: &mut Schedule<'a>,
        chosen: fn(Distance) -> bool,
    ) {
        self.timer.start_early(problem, schedule);
        let is_chosen = |distance| distance >= Distance::IN_FLIGHT && chosen(distance);
        let all = (0..self.by_size.len()).map(Distance::reuse).chain([Distance::IN_FLIGHT]);
        all.filter(|&distance| is_chosen(distance)).for_each(|distance| schedule.set_distance(distance, 1));
        for edge in problem.precedence.all().iter().filter(|edge| is_chosen(edge.distance)) {
            let lead = problem.ready(schedule, edge.from(), edge.to()) - schedule.slots[edge.to()].start;
            let steps = (lead + schedule.period - 1).div_euclid(schedule.period);
            schedule.set_distance(edge.distance, steps.max(schedule.steps(edge).into()) as u8);
        }
    }

    /// Takes one off `distance` if a schedule is found that keeps the period even so.
    fn lower(
        &mut self,
        problem: &Problem<'_>,
        distance: Distance,
        effort: u64,
        schedule: &mut Schedule<'a>,
    ) -> bool {
        let (goal, steps @ 2..) = (schedule.period, schedule.distance(distance)) else { return false };
        // The spare schedule cannot be lent to a method of `self` while it is a field.
        let mut leaner = core::mem::take(&mut self.leaner);
        leaner.copy_from(schedule);
        leaner.set_distance(distance, steps - 1);
        let keeps_period = self.bound(problem, &leaner) <= goal && {
            self.repair(problem, goal, effort, &mut leaner);
            leaner.period == goal
        };
        if keeps_period {
            core::mem::swap(schedule, &mut leaner);
        }
        self.leaner = leaner;
        keeps_period
    }
}
