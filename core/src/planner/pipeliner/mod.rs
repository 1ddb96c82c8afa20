//! Plans a loop whose steps overlap.

mod error;
mod memories;
mod passes;

use error::KERNEL_LIMIT;
pub use error::PipelineError;
use passes::{Passes, SCRATCH, Tables};

use super::{PlanError, TuneError, check_streams};
use crate::adjust::{Adjuster, TracePoints};
use crate::graph::{Graph, KernelRole};
use crate::ids::BufferId;
use crate::pack::Packing;
use crate::plan::Plan;
use crate::resources::Counters;
use crate::schedule::Footprint;
use crate::storage::{CapacityError, Carver};

/// By default a search may do this much work for each pair of kernels, up to a ceiling.
const EFFORT_PER_PAIR: u64 = 1 << 15;
const MOST_EFFORT: u64 = 1 << 25;

/// A pipelined plan, with what the planner expects of it. Times are in the unit of the kernels' costs.
#[derive(Clone, Copy, Debug)]
pub struct Pipelined<'a> {
    plan: Plan<'a>,
    counters: Counters,
    period: u64,
    period_lower_bound: u64,
    latency: u64,
    lower_bound_bytes: u64,
}

impl<'a> Pipelined<'a> {
    /// The plan, for the [`Verifier`](crate::Verifier).
    pub fn plan(&self) -> Plan<'a> {
        self.plan
    }

    /// The counters that numbered the plan's streams and events, from which others can be numbered.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The mean time from one step to the next in a long run, rounded up.
    pub fn period(&self) -> u64 {
        self.period
    }

    /// A period that no steps in flight and no memory can beat: the larger of the busiest stream's load and the longest
    /// cycle through state.
    pub fn period_lower_bound(&self) -> u64 {
        self.period_lower_bound
    }

    /// How long a step takes from its first start to its last end, if one starts every period.
    pub fn latency(&self) -> u64 {
        self.latency
    }

    /// The most steps that overlap, which is as few as the period needs.
    pub fn steps_in_flight(&self) -> u32 {
        self.plan.steps_in_flight()
    }

    /// A size below which no arena serves this schedule, with buffers padded to the alignment.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound_bytes
    }
}

/// Plans a loop in which several steps overlap, for the shortest period. A feature that is still in use when a later
/// step needs it gets several [copies](Plan::copies), which the steps use in turn. State stays in step order.
///
/// It adds no kernel and no buffer, and the same request always gives the same plan. Firmware that never names it links
/// none of it.
///
/// ```
/// use anabranch_core::*;
///
/// let mut slots = ([Buffer::EMPTY; 1], [Kernel::EMPTY; 2], [Access::EMPTY; 2]);
/// let mut builder = GraphBuilder::new(&mut slots.0, &mut slots.1, &mut slots.2);
/// let (frame, all) = (builder.buffer(Buffer::new(BufferKind::Feature, 256))?, Region::new(0, 256));
/// builder.fetch(100, StreamSet::ALL, &[Access::write(frame, all)])?;
/// builder.kernel(80, StreamSet::ALL, &[Access::read(frame, all)])?;
///
/// let (mut storage, mut scratch) = ([0; 256], [0; 4096]);
/// let pipelined = Pipeliner::new(builder.finish()?, 2, 4)?.plan(&mut storage, &mut scratch)?;
/// assert_eq!((pipelined.period(), pipelined.latency(), pipelined.plan().copies(frame)), (100, 180, 2));
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Pipeliner<'g> {
    graph: Graph<'g>,
    streams: usize,
    in_flight: u32,
    limit: u64,
    effort: u64,
    adjacent: &'g [&'g [BufferId]],
    points: TracePoints<'g>,
    keeps_streams_apart: bool,
}

impl<'g> Pipeliner<'g> {
    /// A planner that uses at most `streams` streams and `steps_in_flight` steps at once. The graph needs no
    /// [`Adjuster`], and becomes a loop even if it has no fetch.
    pub fn new(graph: Graph<'g>, streams: usize, steps_in_flight: u32) -> Result<Self, PipelineError> {
        let kernels = graph.kernels().len();
        if !(1..=Plan::IN_FLIGHT_LIMIT).contains(&steps_in_flight) {
            return Err(PipelineError::StepsInFlight { steps: steps_in_flight });
        }
        if kernels >= KERNEL_LIMIT {
            return Err(PipelineError::TooManyKernels { kernels });
        }
        if let Some(kernel) = graph.with_role(KernelRole::Take).next() {
            return Err(PipelineError::Staged { kernel });
        }
        check_streams(&graph, streams).map_err(PipelineError::Plan)?;
        Adjuster::new(graph).map_err(PipelineError::Adjust)?;
        Ok(Self {
            graph,
            streams,
            in_flight: steps_in_flight,
            limit: u64::MAX,
            effort: ((kernels as u64).pow(2) * EFFORT_PER_PAIR).min(MOST_EFFORT),
            adjacent: &[],
            points: TracePoints::new(),
            keeps_streams_apart: false,
        })
    }

    /// Gives up copies and steps in flight, for as little period as it can, until the arena fits.
    #[must_use]
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Limits the work of each search. The default grows with the graph, up to about a tenth of a second.
    #[must_use]
    pub fn effort(self, effort: u64) -> Self {
        Self { effort, ..self }
    }

    /// As [`Tuner::adjacent`](crate::Tuner::adjacent). Such features do not rotate.
    #[must_use]
    pub fn adjacent(self, groups: &'g [&'g [BufferId]]) -> Self {
        Self { adjacent: groups, ..self }
    }

    /// Lets features share bytes only if one stream has all their uses. That takes more memory, but no stream then waits for
    /// another to hand bytes over, which would hold the two in lockstep, and could make a step wait for a later one.
    #[must_use]
    pub fn keep_streams_apart(self) -> Self {
        Self { keeps_streams_apart: true, ..self }
    }

    /// Inserts trace points.
    pub fn traced(self, points: TracePoints<'g>) -> Result<Self, PipelineError> {
        let unknown = |kernel| PipelineError::Plan(PlanError::UnknownTracePoint { kernel });
        Ok(Self { points: points.resolve(self.graph).map_err(unknown)?, ..self })
    }

    /// The size of the storage in which [`plan`](Self::plan) leaves its result, at any address.
    pub fn storage_bytes(&self) -> usize {
        Carver::measure(|carver| Tables::carve(carver, self))
    }

    /// The size of the scratch that [`plan`](Self::plan) works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| Passes::carve(carver, self))
    }

    /// The [lower bound](Pipelined::period_lower_bound) alone, with no plan.
    pub fn period_lower_bound(&self, scratch: &mut [u8]) -> Result<u64, CapacityError> {
        let mut carver = Carver::new(scratch);
        let mut passes = Passes::carve(&mut carver, self);
        carver.check(SCRATCH)?;
        Ok(passes.scheduler.prepare(&[]))
    }

    /// Makes the plan. It borrows `storage`; `scratch` is free again on return.
    pub fn plan<'a>(&self, storage: &'a mut [u8], scratch: &mut [u8]) -> Result<Pipelined<'a>, TuneError> {
        let tables = Tables::lent(storage, self)?;
        let mut carver = Carver::new(scratch);
        let mut passes = Passes::carve(&mut carver, self);
        carver.check(SCRATCH).map_err(TuneError::Capacity)?;
        let period_lower_bound = passes.schedule(self)?;

        let (footprint, packing) = passes.descent.fit(&mut passes.scheduler, &mut |timetable| {
            let packing @ Packing { arena_bytes, .. } = passes.arena.pack(timetable, tables.offsets);
            (Footprint { arena_bytes, excess_bytes: arena_bytes.saturating_sub(self.limit) }, packing)
        });
        self.check_limit(footprint)?;
        Ok(passes.finish(tables, packing, period_lower_bound))
    }

    fn check_limit(&self, Footprint { arena_bytes, .. }: Footprint) -> Result<(), TuneError> {
        if arena_bytes > self.limit {
            return Err(TuneError::DoesNotFit { limit_bytes: self.limit, smallest_bytes: arena_bytes });
        }
        Ok(())
    }
}
