//! Modulo scheduling: every step of a loop has the same schedule, one period after the step before.
//!
//! A schedule is only each stream's cyclic order. The period follows from that order, the edges between kernels, and the
//! *distances* that those span: the copies of each buffer, and the steps in flight. Retiming finds an order, annealing
//! improves it, and the distances are then lowered as far as the period allows.

mod anneal;
mod budget;
mod commands;
mod conflicts;
mod costs;
mod heaps;
mod precedence;
mod schedule;
mod search;
mod stages;
mod steps;
mod throttle;
mod timer;
mod timetable;
mod waits;

pub(crate) use budget::{Descent, Footprint};
pub(crate) use commands::PassWriter;
use conflicts::ConflictFinder;
use costs::Costs;
use precedence::Precedence;
use schedule::{Schedule, UNASSIGNED};
use search::Search;
use steps::StepLinker;
use throttle::Throttle;
pub(crate) use timetable::Timetable;
pub(crate) use waits::{NEVER, Waits, inherit};

use crate::graph::Graph;
use crate::ids::BufferId;
use crate::plan::Plan;
use crate::storage::Carver;

/// What every schedule must respect.
struct Problem<'a> {
    costs: Costs<'a>,
    precedence: Precedence<'a>,
}

impl Problem<'_> {
    /// When `to` can start after `from` of step 0.
    fn ready(&self, schedule: &Schedule<'_>, from: usize, to: usize) -> i64 {
        let (source, target) = (&schedule.slots[from], &schedule.slots[to]);
        let crosses = source.stream != target.stream && source.stream.max(target.stream) != UNASSIGNED;
        source.start + self.costs.of(from) + if crosses { self.costs.wait } else { 0 }
    }
}

pub(crate) struct ModuloScheduler<'a> {
    graph: &'a Graph<'a>,
    conflicts: ConflictFinder<'a>,
    steps: StepLinker<'a>,
    problem: Problem<'a>,
    search: Search<'a>,
    effort: u64,
    /// For each buffer, the most copies that it may have.
    most_copies: &'a mut [u8],
    schedule: Schedule<'a>,
    pub timetable: Timetable<'a>,
    pub waits: Waits<'a>,
}

impl<'a> ModuloScheduler<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize, effort: u64) -> Self {
        let (kernels, buffers) = (graph.kernels().len(), graph.buffers().len());
        let edges =
            ConflictFinder::edge_limit(graph) + StepLinker::edge_limit(graph) + Throttle::edge_limit(graph);
        Self {
            graph,
            conflicts: ConflictFinder::carve(carver, graph),
            steps: StepLinker::carve(carver, graph),
            problem: Problem {
                costs: Costs::carve(carver, graph, streams),
                precedence: Precedence::carve(carver, kernels, edges),
            },
            search: Search::carve(carver, graph, streams),
            effort,
            most_copies: carver.table(buffers),
            schedule: Schedule::carve(carver, graph),
            timetable: Timetable::carve(carver, kernels, buffers),
            waits: Waits::carve(carver, kernels, streams),
        }
    }

    /// This comes first. Only features rotate, and not those that are `adjacent` to others. Returns a period that no
    /// plan can beat, however many steps it has in flight.
    pub fn prepare(&mut self, adjacent: &[&[BufferId]]) -> u64 {
        let Problem { costs, precedence } = &mut self.problem;
        costs.measure();
        self.conflicts.add_edges(precedence);
        self.steps.add_edges(costs, precedence);
        precedence.index();

        // With all their copies, the sizes must still add up within 63 bits.
        let bytes: u64 = self.graph.buffers().iter().map(|&buffer| self.graph.padded_bytes(buffer)).sum();
        let most = (i64::MAX as u64 / bytes.max(1)).min(Plan::IN_FLIGHT_LIMIT.into()) as u8;
        for (copies, buffer) in self.most_copies.iter_mut().zip(self.graph.buffers()) {
            *copies = if buffer.is_feature() { most } else { 1 };
        }
        adjacent.iter().copied().flatten().for_each(|buffer| self.most_copies[buffer.index()] = 1);

        self.schedule.reset_distances(Plan::IN_FLIGHT_LIMIT as u8, self.most_copies);
        let bound = match self.problem.precedence.is_exact {
            true => self.search.bound(&self.problem, &self.schedule),
            false => self.problem.costs.resource_bound(),
        };
        self.problem.costs.round_up(bound)
    }

    /// Fills the timetable with the shortest period that is found for at most `in_flight` steps.
    pub fn fastest(&mut self, in_flight: u32) {
        self.schedule.reset_distances(in_flight as u8, self.most_copies);
        self.search.solve(&self.problem, self.effort, &mut self.schedule);
        self.timetable.fill(&self.problem, &self.schedule);
    }

    /// Starts the waits with those that the edges need.
    pub fn require_edges(&mut self) {
        self.waits.require(&self.problem, &self.schedule, &self.timetable);
    }

    pub fn period(&self) -> u64 {
        self.problem.costs.round_up(self.schedule.period)
    }

    /// From a step's first start to its last end.
    pub fn latency(&self) -> u64 {
        let finish = self.timetable.placements.iter().map(|placed| placed.finish).max();
        self.problem.costs.round(finish.unwrap_or(0) as i64)
    }
}
