//! Runs the passes that turn a graph into a plan.

use core::fmt;

use crate::arena::ArenaPlanner;
use crate::graph::{Frontier, Graph};
use crate::ids::{KernelId, Names, Numbered, StreamSet};
use crate::plan::{Command, Plan};
use crate::resources::Counters;
use crate::schedule::{Assigner, Synchroniser, Timeline, emit_commands};
use crate::storage::{CapacityError, Carver};

/// Why a graph cannot be planned on some number of streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum PlanError {
    /// The number of `streams` is 0 or past [`StreamSet::LIMIT`].
    StreamLimit { streams: usize },
    /// `kernel` is pinned so that it takes `needed` streams, and the `limit` is lower.
    Pinned { kernel: KernelId, needed: usize, limit: usize },
}

impl PlanError {
    /// The message, with kernels called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::StreamLimit { streams } => {
                write!(f, "a plan has from 1 to {} streams, not {streams}", StreamSet::LIMIT)
            }
            Self::Pinned { kernel, needed, limit } => {
                let (kernel, stream) = (names.kernel(kernel), needed - 1);
                write!(
                    f,
                    "{kernel} is pinned to stream {stream}, which needs {needed} streams; the limit is {limit}"
                )
            }
        })
    }
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for PlanError {}

/// A plan, with what the planner expects of it.
#[derive(Clone, Copy, Debug)]
pub struct Planned<'a> {
    plan: Plan<'a>,
    counters: Counters,
    makespan: u64,
    lower_bound_bytes: u64,
}

impl<'a> Planned<'a> {
    /// The plan, for the [`Verifier`](crate::Verifier).
    pub fn plan(&self) -> Plan<'a> {
        self.plan
    }

    /// The counters that numbered the plan's streams and events, from which others can be numbered.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// How long a run takes if the costs are right.
    pub fn makespan(&self) -> u64 {
        self.makespan
    }

    /// A size below which no arena serves these streams and waits, with buffers padded to the alignment.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound_bytes
    }
}

/// Assigns streams, inserts waits and packs the arena. The same request always gives the same plan.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'g> {
    graph: Graph<'g>,
    streams: usize,
    min_saving_bytes: u64,
}

impl<'g> Planner<'g> {
    /// A planner that uses at most `streams` streams.
    pub fn new(graph: Graph<'g>, streams: usize) -> Result<Self, PlanError> {
        if !(1..=StreamSet::LIMIT).contains(&streams) {
            return Err(PlanError::StreamLimit { streams });
        }
        for kernel in graph.kernel_ids() {
            let lowest = graph.kernels()[kernel.index()].streams().iter().next();
            if let Some(stream) = lowest.filter(|stream| stream.index() >= streams) {
                return Err(PlanError::Pinned { kernel, needed: stream.index() + 1, limit: streams });
            }
        }
        Ok(Self { graph, streams, min_saving_bytes: 64 << 10 })
    }

    /// Sets how much smaller the arena must become, 64 KiB by default, before waits are added only so that
    /// streams can share memory. Such waits never lengthen the predicted run. `u64::MAX` forbids them.
    #[must_use]
    pub fn wait_to_save(self, bytes: u64) -> Self {
        Self { min_saving_bytes: bytes, ..self }
    }

    /// The size of the storage in which [`plan`](Self::plan) leaves its result, at any address.
    pub fn storage_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve_result(carver))
    }

    /// The size of the scratch that [`plan`](Self::plan) works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| Passes::carve(carver, self.graph, self.streams))
    }

    /// Makes the plan. It borrows `storage`; `scratch` is free again on return.
    pub fn plan<'a>(&self, storage: &'a mut [u8], scratch: &mut [u8]) -> Result<Planned<'a>, CapacityError> {
        let (commands, stream_ends, offsets) =
            Carver::cut("the plan's bytes", storage, |carver| self.carve_result(carver))?;
        let Passes { mut frontier, mut timeline, mut assigner, mut synchroniser, mut arena, slots } =
            Carver::cut("the planner's scratch bytes", scratch, |carver| {
                Passes::carve(carver, self.graph, self.streams)
            })?;

        frontier.index();
        assigner.assign(&mut frontier, &mut timeline);
        synchroniser.order(&mut frontier, &timeline, |_, _| ());
        let packing =
            arena.place(&mut frontier, &timeline, &mut synchroniser, self.min_saving_bytes, offsets);

        let counters = synchroniser.counters();
        let stream_ends = &mut stream_ends[..counters.streams.count().max(1)];
        let commands = &mut commands[..slots.len() + 2 * synchroniser.waits().len()];
        emit_commands(&timeline, synchroniser.waits(), slots, commands, stream_ends);
        Ok(Planned {
            plan: Plan::well_formed(commands, stream_ends, offsets, packing.arena_bytes),
            counters,
            makespan: timeline.makespan(),
            lower_bound_bytes: packing.lower_bound_bytes,
        })
    }

    fn carve_result<'a>(&self, carver: &mut Carver<'a>) -> (&'a mut [Command], &'a mut [u32], &'a mut [u64]) {
        let kernels = self.graph.kernels().len();
        let commands = kernels + 2 * Synchroniser::wait_limit(kernels, self.streams);
        (carver.table(commands), carver.table(self.streams), carver.table(self.graph.buffers().len()))
    }
}

struct Passes<'a> {
    frontier: Frontier<'a>,
    timeline: Timeline<'a>,
    assigner: Assigner<'a>,
    synchroniser: Synchroniser<'a>,
    arena: ArenaPlanner<'a>,
    slots: &'a mut [u32],
}

impl<'a> Passes<'a> {
    fn carve(carver: &mut Carver<'a>, graph: Graph<'a>, streams: usize) -> Self {
        let kernels = graph.kernels().len();
        Self {
            frontier: Frontier::carve(carver, graph),
            timeline: Timeline::carve(carver, kernels),
            assigner: Assigner::carve(carver, graph, streams),
            synchroniser: Synchroniser::carve(carver, kernels, streams),
            arena: ArenaPlanner::carve(carver, graph, streams),
            slots: carver.table(kernels),
        }
    }
}
