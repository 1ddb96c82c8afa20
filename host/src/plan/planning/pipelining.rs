//! Plans an owned graph as a loop whose steps overlap.

use anabranch_core::{Graph, PipelineError, Pipeliner, StreamSet};

use super::{Effort, Estimates, PlanOptions};
use crate::allocate::zeroed;
use crate::error::{Result, invalid};
use crate::plan::proof::{Proof, Tables};
use crate::plan::{KernelGraph, Plan};

/// The work that a quick plan may spend on shortening its period.
const QUICK_EFFORT: u64 = 1 << 16;

impl KernelGraph {
    pub(super) fn is_pipelined(&self) -> bool {
        self.steps_in_flight.is_some_and(|steps| steps > 1)
    }

    /// Where not even one kernel at a time fits the memory, the tuner's longer search for a packing may still get there.
    pub(super) fn pipeline_or_serialise(self, options: PlanOptions<'_>) -> Result<Plan> {
        let hoisted = self.adjusted(false)?.0;
        let refusal = match hoisted.clone().pipeline(options) {
            Err(refusal) if refusal.smallest_arena_bytes().is_some() => refusal,
            outcome => return outcome,
        };
        let mut serial = hoisted;
        serial.steps_in_flight = None;
        match serial.plan_with(PlanOptions { is_sunk: true, ..options }) {
            Ok(plan) => plan.with_period_lower_bound(&self, options.streams),
            Err(error)
                if error
                    .smallest_arena_bytes()
                    .is_some_and(|bytes| Some(bytes) < refusal.smallest_arena_bytes()) =>
            {
                Err(error)
            }
            Err(_) => Err(refusal),
        }
    }

    pub(super) fn pipeline(self, options: PlanOptions<'_>) -> Result<Plan> {
        let mut estimates = None;
        let proof = Proof::of(self, |owned, graph| {
            let groups: Vec<_> = owned.adjacent.iter().map(Vec::as_slice).collect();
            let pipeliner =
                owned.pipeliner(graph, options).map_err(|error| invalid!("{}", error.named(owned)))?;
            let pipeliner = pipeliner.memory_limit(options.memory_limit).adjacent(&groups);
            if owned.is_handwritten || cfg!(test) {
                owned.check_reads()?;
            }
            let mut storage = zeroed(pipeliner.storage_bytes())?;
            let outcome = match owned.memory_map(&graph)? {
                Some(map) => pipeliner
                    .plan_in(&map, &mut storage, &mut zeroed(pipeliner.mapped_scratch_bytes())?)
                    .map(|(made, partition)| (made, Some(partition))),
                None => pipeliner
                    .plan(&mut storage, &mut zeroed(pipeliner.scratch_bytes())?)
                    .map(|made| (made, None)),
            };
            let (made, partition) = outcome.map_err(|error| owned.tuning_failure(error))?;
            estimates = Some(Estimates {
                makespan: made.latency(),
                lower_bound_bytes: made.lower_bound_bytes(),
                period: Some(made.period()),
                period_lower_bound: Some(made.period_lower_bound()),
            });
            Ok(Tables::copy_of(made.plan()).with_partition(partition))
        })?;
        Ok(Plan { proof, estimates })
    }

    /// A period that no steps in flight can beat; `None` if the steps cannot overlap.
    pub(crate) fn period_lower_bound(&self, streams: usize) -> Result<Option<u64>> {
        let Ok(pipeliner) = self.pipeliner(self.core()?, PlanOptions::new(streams)) else { return Ok(None) };
        Ok(pipeliner.period_lower_bound(&mut zeroed(pipeliner.scratch_bytes())?).ok())
    }

    fn pipeliner<'a>(
        &self,
        graph: Graph<'a>,
        options: PlanOptions<'a>,
    ) -> Result<Pipeliner<'a>, PipelineError> {
        let streams = options.streams.min(StreamSet::LIMIT);
        let pipeliner = Pipeliner::new(graph, streams, self.steps_in_flight.unwrap_or(1))?;
        let pipeliner =
            if options.effort == Effort::Quick { pipeliner.effort(QUICK_EFFORT) } else { pipeliner };
        let pipeliner = if options.keeps_streams_apart { pipeliner.keep_streams_apart() } else { pipeliner };
        options.trace_points.map_or(Ok(pipeliner), |points| pipeliner.traced(points))
    }
}

impl Plan {
    /// Adds what overlapping the steps of `graph` could reach at best, unless they cannot overlap.
    pub(super) fn with_period_lower_bound(mut self, graph: &KernelGraph, streams: usize) -> Result<Self> {
        if let Some(estimates) = &mut self.estimates {
            estimates.period_lower_bound = graph.period_lower_bound(streams)?;
        }
        Ok(self)
    }
}
