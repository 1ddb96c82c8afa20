//! Turns a graph into a plan.

mod memories;
mod passes;
mod pipeliner;
mod quick;
mod tuner;

use core::fmt;

use passes::{Scratch, Tables};
pub use pipeliner::{PipelineError, Pipelined, Pipeliner};
pub use quick::QuickPlanner;
pub use tuner::{TuneError, Tuner};

use crate::adjust::{LoopMode, TracePoints};
use crate::graph::{Graph, KernelRole};
use crate::ids::{KernelId, Names, Numbered, StreamId, StreamSet};
use crate::plan::Plan;
use crate::resources::Counters;
use crate::storage::{CapacityError, Carver};

/// Why a graph cannot be planned on some number of streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum PlanError {
    /// The number of `streams` is 0 or past [`StreamSet::LIMIT`].
    StreamLimit { streams: usize },
    /// `kernel` is pinned so that it takes `needed` streams, and the `limit` is lower.
    Pinned { kernel: KernelId, needed: usize, limit: usize },
    /// The fetches, of which `kernel` is the first, may run neither on stream 0 nor on a stream of their own.
    NoFetchStream { kernel: KernelId },
    /// A trace point is at a `kernel` that the graph lacks.
    UnknownTracePoint { kernel: KernelId },
}

impl PlanError {
    /// The message, with kernels called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::StreamLimit { streams } => {
                write!(f, "a plan has from 1 to {} streams, not {streams}", StreamSet::LIMIT)
            }
            Self::NoFetchStream { kernel } => write!(
                f,
                "{} and the other fetches need stream 0, or staged buffers and a stream that no other kernel needs, or several steps in flight",
                names.kernel(kernel)
            ),
            Self::UnknownTracePoint { kernel } => {
                write!(f, "a trace point is at {kernel}, which is not in the graph")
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
        Counters::of(&self.plan)
    }

    /// How long a run, or one step of a loop, takes if the costs are right.
    pub fn makespan(&self) -> u64 {
        self.makespan
    }

    /// A size below which no arena serves these streams and waits, with buffers padded to the alignment.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound_bytes
    }
}

/// Assigns streams, inserts waits and packs the arena. The same request always gives the same plan.
///
/// It is small enough for a microcontroller. A [`Tuner`] makes better plans, with more code, memory and time.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'g> {
    graph: Graph<'g>,
    streams: usize,
    min_saving_bytes: u64,
    mode: LoopMode,
    points: TracePoints<'g>,
}

impl<'g> Planner<'g> {
    /// A planner that uses at most `streams` streams. A graph with fetches is planned as a loop, in which they have
    /// one of those to themselves if the [`Adjuster`](crate::Adjuster) has staged their buffers.
    pub fn new(graph: Graph<'g>, streams: usize) -> Result<Self, PlanError> {
        check_streams(&graph, streams)?;
        let mode = loop_mode(&graph, StreamSet::first(streams))?;
        Ok(Self { graph, streams, min_saving_bytes: 64 << 10, mode, points: TracePoints::new() })
    }

    /// Plans a loop even if the graph has no fetch. One plan serves any number of steps.
    #[must_use]
    pub fn sunk(self) -> Self {
        Self { mode: if self.mode == LoopMode::Once { LoopMode::Loop } else { self.mode }, ..self }
    }

    /// Inserts trace points.
    pub fn traced(self, points: TracePoints<'g>) -> Result<Self, PlanError> {
        let points = points.resolve(self.graph).map_err(|kernel| PlanError::UnknownTracePoint { kernel })?;
        Ok(Self { points, ..self })
    }

    /// Sets how much smaller the arena must become, 64 KiB by default, before waits are added only so that
    /// streams can share memory. Such waits never lengthen the predicted run. `u64::MAX` forbids them.
    #[must_use]
    pub fn wait_to_save(self, bytes: u64) -> Self {
        Self { min_saving_bytes: bytes, ..self }
    }

    /// The size of the storage in which [`plan`](Self::plan) leaves its result, at any address.
    pub fn storage_bytes(&self) -> usize {
        Carver::measure(|carver| Tables::carve(carver, self))
    }

    /// The size of the scratch that [`plan`](Self::plan) works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| Scratch::carve(carver, self))
    }

    /// Makes the plan. It borrows `storage`; `scratch` is free again on return.
    pub fn plan<'a>(&self, storage: &'a mut [u8], scratch: &mut [u8]) -> Result<Planned<'a>, CapacityError> {
        let mut carver = Carver::new(storage);
        let mut tables = Tables::carve(&mut carver, self);
        carver.check("the plan's bytes")?;
        let mut carver = Carver::new(scratch);
        let mut scratch = Scratch::carve(&mut carver, self);
        carver.check("the planner's scratch bytes")?;
        scratch.schedule(&mut tables);
        let packing = scratch.place(&mut tables);
        Ok(scratch.finish(&mut tables, packing))
    }
}

fn check_streams(graph: &Graph<'_>, streams: usize) -> Result<(), PlanError> {
    if !(1..=StreamSet::LIMIT).contains(&streams) {
        return Err(PlanError::StreamLimit { streams });
    }
    for kernel in graph.kernel_ids() {
        let lowest = graph.kernels()[kernel.index()].streams().iter().next();
        if let Some(stream) = lowest.filter(|stream| stream.index() >= streams) {
            return Err(PlanError::Pinned { kernel, needed: stream.index() + 1, limit: streams });
        }
    }
    Ok(())
}

fn loop_mode(graph: &Graph<'_>, offered: StreamSet) -> Result<LoopMode, PlanError> {
    let Some(kernel) = graph.with_role(KernelRole::Fetch).next() else { return Ok(LoopMode::Once) };
    let pins =
        |role| graph.with_role(role).map(|kernel| graph.kernels()[kernel.index()].streams().and(offered));
    let common = pins(KernelRole::Fetch).fold(offered, StreamSet::and);
    let is_spare =
        |&stream: &StreamId| pins(KernelRole::Step).all(|pins| pins.without(stream) != StreamSet::NONE);
    match common.without(StreamId(0)).iter().filter(is_spare).last() {
        Some(stream) if is_staged(graph) => Ok(LoopMode::Prefetch(stream)),
        _ if common.contains(StreamId(0)) => Ok(LoopMode::Loop),
        _ => Err(PlanError::NoFetchStream { kernel }),
    }
}

/// Whether takes stand between the fetches and the rest of the step, so that a fetch can run beside that.
fn is_staged(graph: &Graph<'_>) -> bool {
    let is_apart =
        |fetch| graph.accesses(fetch).iter().all(|access| graph.first_step_against(access).is_none());
    graph.with_role(KernelRole::Take).next().is_some() && graph.with_role(KernelRole::Fetch).all(is_apart)
}
