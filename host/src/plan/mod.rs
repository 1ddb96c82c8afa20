//! The core's graphs and plans, owned and with names.

mod binary;
mod bindings;
mod buffer_list;
mod coverage;
mod file;
mod graph;
mod json;
mod label;
mod picture;
mod steps;

use std::collections::HashSet;

use anabranch_core::{
    self as core, Action, BufferKind, Command, KernelId, Planner, StreamId, StreamSet, TracePoints,
    TuneError, Tuner, Verified, Verifier, VerifyError,
};
pub use buffer_list::{BufferList, PackedList};
pub use graph::KernelGraph;
pub(crate) use label::Label;

use crate::allocate::zeroed;
use crate::error::{Error, Result, ensure, invalid};

/// How many faults an error lists.
const FAULT_LIMIT: usize = 100;

/// How hard the planner tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// One pass, for a shape that may not come again.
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
}

impl PlanOptions<'_> {
    /// A thorough plan, with no memory limit.
    pub fn new(streams: usize) -> Self {
        Self { streams, memory_limit: u64::MAX, is_sunk: false, trace_points: None, effort: Effort::Thorough }
    }
}

/// A plan that is not yet proved.
struct Tables {
    graph: KernelGraph,
    commands: Vec<Command>,
    stream_ends: Vec<u32>,
    offsets: Vec<u64>,
    arena_bytes: u64,
}

self_cell::self_cell! {
    struct Proof {
        owner: Tables,
        #[covariant]
        dependent: Verified,
    }
}

/// A kernel graph with streams, events and an arena that the verifier has proved safe.
pub struct Plan {
    proof: Proof,
    makespan: Option<u64>,
    lower_bound_bytes: Option<u64>,
}

impl KernelGraph {
    /// Plans the graph on at most `streams` streams, never over 64, and verifies the result and
    /// [the reads](Self::check_reads). A graph with fetches becomes a loop, in which they may take one of those streams.
    pub fn plan(self, streams: usize) -> Result<Plan> {
        self.plan_within(streams, u64::MAX)
    }

    /// The same, but gives up concurrency, as little as it can, until the arena has at most `bytes` bytes. Any limit that
    /// one stream meets is met.
    pub fn plan_within(self, streams: usize, bytes: u64) -> Result<Plan> {
        let options = PlanOptions { memory_limit: bytes, ..PlanOptions::new(streams) };
        if !self.core()?.needs_loop(1) {
            return self.plan_with(options);
        }
        // Fetching ahead takes a second buffer for the batch.
        let plan = |prefetches| self.adjusted(prefetches)?.0.plan_with(options);
        first_that_fits([true, false].into_iter().skip(usize::from(streams < 2)), plan)
    }

    /// Plans a graph that is adjusted already.
    pub(crate) fn plan_with(self, options: PlanOptions<'_>) -> Result<Plan> {
        let PlanOptions { streams, memory_limit, is_sunk, trace_points: points, effort } = options;
        // Pins would keep the planner from giving up streams for memory.
        let favoured = self.favoured_kernels(streams).filter(|_| memory_limit == u64::MAX);
        let graph = favoured.as_ref().map_or_else(|| self.core(), |kernels| self.core_with(kernels))?;
        let planner = Planner::new(graph, streams.min(StreamSet::LIMIT))
            .map(|planner| if is_sunk { planner.sunk() } else { planner })
            .and_then(|planner| points.map_or(Ok(planner), |points| planner.traced(points)))
            .map_err(|error| invalid!("{}", error.named(&self)))?;
        // A lowering reads only what it has written, which the unit tests hold it to.
        if self.is_handwritten || cfg!(test) {
            self.check_reads()?;
        }
        let groups: Vec<_> = self.adjacent.iter().map(Vec::as_slice).collect();
        let tuner = Tuner::new(planner).memory_limit(memory_limit).adjacent(&groups);
        let tuner = if effort == Effort::Quick && memory_limit == u64::MAX { tuner.effort(0) } else { tuner };
        let mut storage = zeroed(tuner.storage_bytes())?;
        let planned =
            tuner.plan(&mut storage, &mut zeroed(tuner.scratch_bytes())?).map_err(|error| match error {
                TuneError::DoesNotFit { smallest_bytes: smallest, .. } => {
                    Error::does_not_fit(error, smallest)
                }
                _ => invalid!("{}", error.named(&self)),
            })?;
        Ok(Plan {
            makespan: Some(planned.makespan()),
            lower_bound_bytes: Some(planned.lower_bound_bytes()),
            ..Tables::copy_of(self, planned.plan()).prove()?
        })
    }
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

impl Tables {
    fn copy_of(graph: KernelGraph, plan: core::Plan<'_>) -> Self {
        let (mut commands, mut stream_ends) = (Vec::new(), Vec::new());
        for stream in (0..plan.streams() as u32).map(StreamId::new) {
            commands.extend(plan.actions(stream).map(Command::new));
            stream_ends.push(commands.len() as u32);
        }
        Self {
            graph,
            commands,
            stream_ends,
            offsets: plan.offsets().to_vec(),
            arena_bytes: plan.arena_bytes(),
        }
    }

    fn prove(self) -> Result<Plan> {
        Ok(Plan { proof: Proof::try_new(self, Self::verify)?, makespan: None, lower_bound_bytes: None })
    }

    fn check_adjacent(&self) -> Result<()> {
        let (graph, names) = (self.graph.core()?, &self.graph.buffer_names.names);
        for pair in self.graph.adjacent.iter().flat_map(|group| group.windows(2)) {
            let (first, next) = (pair[0].index(), pair[1].index());
            let padded = graph.buffers()[first].bytes().next_multiple_of(graph.alignment());
            let (end, names) = (self.offsets[first].saturating_add(padded), [&names[first], &names[next]]);
            ensure!(
                self.offsets[next] == end,
                "{names:?} are to be adjacent, so the second must be at {end}"
            );
        }
        Ok(())
    }

    fn verify(&self) -> Result<Verified<'_>> {
        self.check_adjacent()?;
        let plan = core::Plan::new(&self.commands, &self.stream_ends, &self.offsets, self.arena_bytes);
        let verifier = Verifier::new(self.graph.core()?, plan.map_err(|error| invalid!("{error}"))?);
        let (mut seen, mut faults) = (HashSet::new(), Vec::new());
        let outcome = verifier.verify_indexed(&mut zeroed(verifier.indexed_scratch_bytes())?, |fault| {
            if faults.len() < FAULT_LIMIT && seen.insert(fault) {
                faults.push(fault.named(&self.graph).to_string());
            }
        });
        outcome.map_err(|error| {
            if let VerifyError::Unsafe(_) = error { Error::unsafe_plan(faults) } else { invalid!("{error}") }
        })
    }
}

impl Plan {
    /// The proof, with the commands and offsets, for [`anabranch_core`]'s executor.
    #[inline]
    pub fn verified(&self) -> Verified<'_> {
        *self.proof.borrow_dependent()
    }

    /// The graph that was planned.
    pub fn graph(&self) -> &KernelGraph {
        &self.proof.borrow_owner().graph
    }

    /// Whether it is a sunk loop, of which one launch runs many steps.
    pub fn is_loop(&self) -> bool {
        self.verified().plan().is_loop()
    }

    /// Whether it is a loop in which a stream fetches the next batch while stream 0 computes.
    pub fn prefetches(&self) -> bool {
        let plan = self.verified().plan();
        (1..plan.streams() as u32)
            .any(|stream| plan.actions(StreamId::new(stream)).any(|action| action == Action::EndOfSequence))
    }

    /// The number of kernels.
    pub fn kernels(&self) -> usize {
        self.verified().graph().kernels().len()
    }

    /// The number of streams in use, which may be below the limit.
    pub fn streams(&self) -> usize {
        self.verified().plan().streams()
    }

    /// The number of events.
    pub fn events(&self) -> usize {
        self.verified().plan().events()
    }

    /// The number of waits.
    pub fn waits(&self) -> usize {
        self.verified().plan().waits()
    }

    /// The size of the arena.
    pub fn arena_bytes(&self) -> u64 {
        self.verified().plan().arena_bytes()
    }

    /// A size below which no arena serves these streams and waits; `None` for a plan that was read.
    pub fn lower_bound_bytes(&self) -> Option<u64> {
        self.lower_bound_bytes
    }

    /// Whether the arena is proved to be the smallest for these streams and waits.
    pub fn is_optimal(&self) -> bool {
        self.lower_bound_bytes == Some(self.arena_bytes())
    }

    /// The predicted length of a run or step, in the unit of the kernels' costs; `None` for a plan that was read.
    pub fn makespan(&self) -> Option<u64> {
        self.makespan
    }

    /// Says in `error` which step of a loop it ended.
    pub(crate) fn in_step(&self, error: Error, step: u32) -> Error {
        if self.is_loop() { error.in_step(step) } else { error }
    }

    pub(crate) fn updates_state(&self, kernel: KernelId) -> bool {
        let graph = self.verified().graph();
        let mut writes = graph.accesses(kernel).iter().filter(|access| access.is_write());
        writes.any(|write| graph.buffers()[write.buffer().index()].kind() == BufferKind::Parameter)
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut summary = f.debug_struct("Plan");
        summary
            .field("kernels", &self.kernels())
            .field("streams", &self.streams())
            .field("arena_bytes", &self.arena_bytes());
        summary.finish_non_exhaustive()
    }
}
