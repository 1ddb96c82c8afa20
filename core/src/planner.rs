//! Runs the passes that turn a graph into a plan.

use core::fmt;

use crate::adjust::{Assembler, Form, TracePoints};
use crate::arena::ArenaPlanner;
use crate::graph::{Access, Frontier, Graph, KernelRole};
use crate::ids::{KernelId, Names, Numbered, StreamId, StreamSet};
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
                "{} and the other fetches need stream 0, or staged buffers and a stream that no other kernel needs",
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
#[derive(Clone, Copy, Debug)]
pub struct Planner<'g> {
    graph: Graph<'g>,
    streams: usize,
    min_saving_bytes: u64,
    form: Form,
    points: TracePoints<'g>,
}

impl<'g> Planner<'g> {
    /// A planner that uses at most `streams` streams. A graph with fetches is planned as a loop, in which they have
    /// one of those to themselves if the [`Adjuster`](crate::Adjuster) has staged their buffers.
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
        let form = loop_form(graph, StreamSet::first(streams))?;
        Ok(Self { graph, streams, min_saving_bytes: 64 << 10, form, points: TracePoints::new() })
    }

    /// Plans a loop even if the graph has no fetch. One plan serves any number of steps.
    #[must_use]
    pub fn sunk(self) -> Self {
        Self { form: if self.form == Form::Once { Form::Loop } else { self.form }, ..self }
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
        Carver::measure(|carver| self.carve_result(carver))
    }

    /// The size of the scratch that [`plan`](Self::plan) works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| Passes::carve(carver, self))
    }

    /// Makes the plan. It borrows `storage`; `scratch` is free again on return.
    pub fn plan<'a>(&self, storage: &'a mut [u8], scratch: &mut [u8]) -> Result<Planned<'a>, CapacityError> {
        let (commands, stream_ends, offsets) =
            Carver::cut("the plan's bytes", storage, |carver| self.carve_result(carver))?;
        let Passes { mut frontier, mut timeline, mut assigner, mut synchroniser, mut arena, slots, step } =
            Carver::cut("the planner's scratch bytes", scratch, |carver| Passes::carve(carver, self))?;

        frontier.index();
        assigner.assign(&mut frontier, &mut timeline);
        synchroniser.order(&mut frontier, &timeline, |_, _| ());
        let packing =
            arena.place(&mut frontier, &timeline, &mut synchroniser, self.min_saving_bytes, offsets);

        let packing = arena.add_fetched(packing, offsets);

        let mut counters = synchroniser.counters();
        let (mut streams, mut len) =
            (counters.streams.count().max(1), slots.len() + 2 * synchroniser.waits().len());
        if self.added_commands() == 0 {
            emit_commands(&timeline, synchroniser.waits(), slots, commands, &mut stream_ends[..streams]);
        } else {
            let (step_commands, step_ends) = (&mut step.0[..len], &mut step.1[..streams]);
            emit_commands(&timeline, synchroniser.waits(), slots, step_commands, step_ends);
            let mut assembler =
                Assembler { graph: self.graph, points: self.points, counters, commands, stream_ends, len: 0 };
            assembler.assemble(Plan::well_formed(step_commands, step_ends, &[], 0), self.form);
            (counters, streams, len) =
                (assembler.counters, assembler.counters.streams.count(), assembler.len);
        }
        Ok(Planned {
            plan: Plan::well_formed(&commands[..len], &stream_ends[..streams], offsets, packing.arena_bytes),
            counters,
            makespan: timeline.makespan(),
            lower_bound_bytes: packing.lower_bound_bytes,
        })
    }

    fn step_commands(&self) -> usize {
        let kernels = self.graph.kernels().len();
        kernels + 2 * Synchroniser::wait_limit(kernels, self.streams)
    }

    fn added_commands(&self) -> usize {
        self.form.added_commands(self.graph, self.streams) + self.points.len()
    }

    fn carve_result<'a>(&self, carver: &mut Carver<'a>) -> (&'a mut [Command], &'a mut [u32], &'a mut [u64]) {
        let commands = self.step_commands() + self.added_commands();
        (carver.table(commands), carver.table(self.streams), carver.table(self.graph.buffers().len()))
    }
}

fn loop_form(graph: Graph<'_>, offered: StreamSet) -> Result<Form, PlanError> {
    let Some(kernel) = graph.with_role(KernelRole::Fetch).next() else { return Ok(Form::Once) };
    let pins =
        |role| graph.with_role(role).map(|kernel| graph.kernels()[kernel.index()].streams().and(offered));
    let common = pins(KernelRole::Fetch).fold(offered, StreamSet::and);
    let is_spare =
        |&stream: &StreamId| pins(KernelRole::Step).all(|pins| pins.without(stream) != StreamSet::NONE);
    match common.without(StreamId(0)).iter().filter(is_spare).last() {
        Some(stream) if is_staged(graph) => Ok(Form::Prefetch(stream)),
        _ if common.contains(StreamId(0)) => Ok(Form::Loop),
        _ => Err(PlanError::NoFetchStream { kernel }),
    }
}

/// Whether takes stand between the fetches and the rest of the step, so that a fetch can run beside that.
fn is_staged(graph: Graph<'_>) -> bool {
    let accesses = |role| graph.with_role(role).flat_map(move |kernel| graph.accesses(kernel));
    let conflict = |a: &Access, b: &Access| a.buffer() == b.buffer() && (a.is_write() || b.is_write());
    graph.with_role(KernelRole::Take).next().is_some()
        && !accesses(KernelRole::Fetch)
            .any(|fetch| accesses(KernelRole::Step).any(|step| conflict(fetch, step)))
}

struct Passes<'a> {
    frontier: Frontier<'a>,
    timeline: Timeline<'a>,
    assigner: Assigner<'a>,
    synchroniser: Synchroniser<'a>,
    arena: ArenaPlanner<'a>,
    slots: &'a mut [u32],
    /// The commands and stream ends of one step, if more are to be added around them.
    step: (&'a mut [Command], &'a mut [u32]),
}

impl<'a> Passes<'a> {
    fn carve(carver: &mut Carver<'a>, planner: &Planner<'a>) -> Self {
        let Planner { graph, streams, form, .. } = *planner;
        let (kernels, copies) = (graph.kernels().len(), usize::from(planner.added_commands() > 0));
        let reserved = if let Form::Prefetch(stream) = form { Some(stream) } else { None };
        Self {
            frontier: Frontier::carve(carver, graph),
            timeline: Timeline::carve(carver, kernels),
            assigner: Assigner::carve(carver, graph, streams, reserved),
            synchroniser: Synchroniser::carve(carver, kernels, streams),
            arena: ArenaPlanner::carve(carver, graph, streams),
            slots: carver.table(kernels),
            step: (carver.table(copies * planner.step_commands()), carver.table(copies * streams)),
        }
    }
}
