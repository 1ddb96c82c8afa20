//! Plans an owned graph with the core's planners.

mod pipelining;
mod unroll;

use anabranch_core::{
    Graph, Kernel, Partition, PlanError, Planned, Planner, QuickPlanner, StreamSet, TracePoints, TuneError,
    Tuner,
};

use super::proof::{Proof, Tables};
use super::{KernelGraph, Plan};
use crate::allocate::zeroed;
use crate::error::{Error, Result, invalid};

/// How hard the planner tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// One pass, for a shape that may not come again. It searches only if that gives no plan within the memory limit.
    Quick,
    /// Searches for the shortest schedule and the smallest arena.
    Thorough,
}

/// What a plan must keep to, and how hard to look for a good one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanOptions<'a> {
    /// The most streams to use.
    pub streams: usize,
    /// The most bytes of arena; `u64::MAX` is no limit.
    pub memory_limit: u64,
    /// Whether to plan a loop even if the graph has no fetch.
    pub is_sunk: bool,
    pub trace_points: Option<TracePoints<'a>>,
    pub effort: Effort,
    /// Whether steps that overlap must [keep their streams apart](anabranch_core::Pipeliner::keep_streams_apart).
    pub keeps_streams_apart: bool,
}

impl PlanOptions<'_> {
    /// A thorough plan, with no memory limit.
    pub fn new(streams: usize) -> Self {
        Self {
            streams,
            memory_limit: u64::MAX,
            is_sunk: false,
            trace_points: None,
            effort: Effort::Thorough,
            keeps_streams_apart: false,
        }
    }
}

/// What a planner expects of its plan.
#[derive(Clone, Copy)]
pub(super) struct Estimates {
    pub makespan: u64,
    pub lower_bound_bytes: u64,
    /// Only for a pipelined plan. Other loops are timed on request.
    pub period: Option<u64>,
    pub period_lower_bound: Option<u64>,
}

impl KernelGraph {
    /// Plans the graph on at most `streams` streams, never over 64, and verifies the result and
    /// [the reads](Self::check_reads). A graph with fetches becomes a loop, in which they may take one of those streams.
    /// With several [steps in flight](Self::with_steps_in_flight), any graph becomes a loop whose steps overlap.
    pub fn plan(self, streams: usize) -> Result<Plan> {
        self.plan_within(streams, u64::MAX)
    }

    /// The same, but gives up concurrency, as little as it can, until the arena has at most `bytes` bytes. Any limit that
    /// one stream meets is met.
    pub fn plan_within(self, streams: usize, bytes: u64) -> Result<Plan> {
        let options = PlanOptions { memory_limit: bytes, ..PlanOptions::new(streams) };
        if self.is_pipelined() {
            return self.pipeline_or_serialise(options);
        }
        if !self.core()?.needs_loop(1) {
            return self.plan_with(options);
        }
        // Fetching ahead takes a second buffer for the batch.
        let prefetches: &[bool] = if streams > 1 { &[true, false] } else { &[false] };
        first_that_fits(prefetches, |&may_prefetch| self.adjusted(may_prefetch)?.0.plan_with(options))?
            .with_period_lower_bound(&self.with_free_takes(), streams)
    }

    /// Plans a graph that is adjusted already; with no prefetch, if it has several steps in flight.
    pub(crate) fn plan_with(self, options: PlanOptions<'_>) -> Result<Plan> {
        if self.is_pipelined() {
            return self.pipeline(options);
        }
        let mut estimates = None;
        let proof = Proof::of(self, |owned, graph| {
            let mut keep = |(planned, partition): (Planned<'_>, _)| {
                estimates = Some(Estimates {
                    makespan: planned.makespan(),
                    lower_bound_bytes: planned.lower_bound_bytes(),
                    period: None,
                    period_lower_bound: None,
                });
                Tables::copy_of(planned.plan()).with_partition(partition)
            };
            let mut pinned_kernels = Vec::new();
            let favoured = owned.with_favourites(graph, options.streams, &mut pinned_kernels)?;
            let planner = owned.planner(favoured, options)?;
            // A lowered graph reads only bytes that it has written, so only the unit tests check its reads.
            if owned.is_handwritten || cfg!(test) {
                owned.check_reads()?;
            }
            let mut storage = zeroed(planner.storage_bytes())?;
            if options.effort == Effort::Quick
                && owned.adjacent.is_empty()
                && owned.regions.is_empty()
                && let Some(planned) = plan_quickly(planner, &mut storage)?
                && planned.plan().arena_bytes() <= options.memory_limit
            {
                return Ok(keep((planned, None)));
            }
            // Pins would keep the search from giving up streams for memory.
            let is_unlimited = options.memory_limit == u64::MAX && owned.regions.is_empty();
            let planner = if is_unlimited { planner } else { owned.planner(graph, options)? };
            owned.search(&graph, planner, options.memory_limit, &mut storage).map(keep)
        })?;
        Ok(Plan { proof, estimates })
    }

    /// `graph` with its kernels pinned to their favourites, if those are on just so many `streams`.
    fn with_favourites<'a>(
        &self,
        graph: Graph<'a>,
        streams: usize,
        slots: &'a mut Vec<Kernel>,
    ) -> Result<Graph<'a>> {
        let highest = self.favourites.iter().flatten().max();
        if streams == 1 || highest.is_none_or(|highest| highest.index() + 1 != streams) {
            return Ok(graph);
        }
        slots.resize(graph.kernels().len(), Kernel::EMPTY);
        graph.with_pins(&self.favourites, slots).map_err(|error| invalid!("{}", error.named(self)))
    }

    fn planner<'a>(&self, graph: Graph<'a>, options: PlanOptions<'a>) -> Result<Planner<'a>> {
        let refusal = |error: PlanError| invalid!("{}", error.named(self));
        let mut planner = Planner::new(graph, options.streams.min(StreamSet::LIMIT)).map_err(refusal)?;
        if options.is_sunk {
            planner = planner.sunk();
        }
        if let Some(points) = options.trace_points {
            planner = planner.traced(points).map_err(refusal)?;
        }
        Ok(planner)
    }

    fn search<'a>(
        &self,
        graph: &Graph<'_>,
        planner: Planner<'_>,
        memory_limit: u64,
        storage: &'a mut [u8],
    ) -> Result<(Planned<'a>, Option<Partition>)> {
        let groups: Vec<_> = self.adjacent.iter().map(Vec::as_slice).collect();
        let tuner = Tuner::new(planner).memory_limit(memory_limit).adjacent(&groups);
        let outcome = match self.memory_map(graph)? {
            Some(map) => tuner
                .plan_in(&map, storage, &mut zeroed(tuner.mapped_scratch_bytes())?)
                .map(|(planned, partition)| (planned, Some(partition))),
            None => tuner.plan(storage, &mut zeroed(tuner.scratch_bytes())?).map(|planned| (planned, None)),
        };
        outcome.map_err(|error| self.tuning_failure(error))
    }

    fn tuning_failure(&self, error: TuneError) -> Error {
        match error {
            TuneError::DoesNotFit { smallest_bytes: bytes, .. }
            | TuneError::MemoryFull { needed_bytes: bytes, .. } => {
                Error::does_not_fit(error.named(self), bytes)
            }
            _ => invalid!("{}", error.named(self)),
        }
    }
}

fn plan_quickly<'a>(planner: Planner<'_>, storage: &'a mut [u8]) -> Result<Option<Planned<'a>>> {
    let quick = QuickPlanner::new(planner);
    quick.plan(storage, &mut zeroed(quick.scratch_bytes())?).map_err(|error| invalid!("{error}"))
}

/// Tries each choice, of which there is at least one, until one fits the memory limit. If none does, the error is that of
/// the closest.
pub(crate) fn first_that_fits<C, T>(
    choices: impl IntoIterator<Item = C>,
    mut attempt: impl FnMut(C) -> Result<T>,
) -> Result<T> {
    let mut refusals = Vec::new();
    for choice in choices {
        match attempt(choice) {
            Err(error) if error.smallest_arena_bytes().is_some() => refusals.push(error),
            outcome => return outcome,
        }
    }
    Err(refusals.into_iter().min_by_key(Error::smallest_arena_bytes).expect("there was a choice"))
}

#[cfg(test)]
mod tests;
