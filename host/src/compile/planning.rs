//! From a lowered program to a proved plan.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use anabranch_core::{KernelId, KernelRole, Origin, StreamId, StreamSet};

use super::pipelining::Streams;
use super::{CompiledPlan, TracePoints};
use crate::error::Result;
use crate::lower::{BufferSource, Closure, KernelOp, LoweredKernel};
use crate::plan::{Effort, KernelGraph, Plan, PlanOptions};
use crate::targets::{Lowered, Target};

/// The stream limits to lower for in turn, until a plan fits its memory limit. Fewer tiles and no prefetch take less.
pub(crate) fn halving(streams: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(streams), |&streams| (streams > 1).then_some(streams / 2))
}

/// What a plan must keep to.
#[derive(Clone, Copy)]
pub(crate) struct Planning<'a> {
    pub target: &'a Target,
    /// The most streams to compute on.
    pub streams: usize,
    /// The most in all. Collectives and fetches each get one beyond those that compute, if there is room.
    pub stream_limit: usize,
    pub event_limit: usize,
    pub in_flight_limit: u32,
    pub memory_limit: u64,
    pub effort: Effort,
    /// How many steps a launch is expected to run.
    pub steps: u32,
    pub trace_points: Option<&'a TracePoints>,
}

impl Planning<'_> {
    pub fn plan(self, mut program: Lowered) -> Result<CompiledPlan> {
        let stream_limit = self.stream_limit.min(StreamSet::LIMIT);
        let mut streams = self.streams;
        if !program.is_handwritten {
            let cost = program.kernels.iter().map(|kernel| kernel.cost).fold(0, u64::saturating_add);
            streams = streams.min(self.target.useful_streams(cost));
        }
        let has_collectives = program.kernels.iter().any(|kernel| kernel.is_collective);
        if has_collectives && streams < stream_limit {
            isolate_collectives(&mut program, streams);
            streams += 1;
        }
        let updated = updated_state(&program);
        let is_pure = matches!(self.target, Target::Cpu(_))
            && program.closures.iter().all(|closure| matches!(closure, Closure::DrawCounter))
            && !program.is_handwritten;

        let (plan, origins) = self.plan_program(&mut program, streams, stream_limit)?;

        // In a loop, a kernel that takes a fetched batch has no counterpart in the program.
        let mut ops: Vec<_> = program.kernels.into_iter().map(|kernel| Some(kernel.op)).collect();
        let staging = std::iter::repeat(BufferSource::Arena);
        let sources = program.buffers.into_iter().map(|buffer| buffer.source).chain(staging);
        Ok(CompiledPlan {
            ops: origins
                .into_iter()
                .map(|origin| origin.and_then(|kernel| ops[kernel].take()).unwrap_or(KernelOp::Copy))
                .collect(),
            sources: sources.take(plan.verified().graph().buffers().len()).collect(),
            plan: Arc::new(plan),
            inputs: program.inputs,
            outputs: program.outputs,
            state: program.state,
            closures: program.closures,
            updated,
            is_pure,
            host_check: OnceLock::new(),
            has_collectives,
        })
    }

    /// Also returns the position in the program of each of the plan's kernels.
    fn plan_program(
        self,
        program: &mut Lowered,
        computing: usize,
        stream_limit: usize,
    ) -> Result<(Plan, Vec<Option<usize>>)> {
        let in_order = (0..program.kernels.len()).map(Some);
        if self.steps <= 1 && program.kernels.iter().all(|kernel| kernel.role != KernelRole::Fetch) {
            let kernels = Vec::from_iter(program.kernels.iter().map(Some));
            return Ok((self.plan_graph(program.graph(), &kernels, computing, false)?, in_order.collect()));
        }
        let may_prefetch = self.streams > 1 && computing < stream_limit && may_run_ahead(program);
        let (mut graph, origins) = program.graph().adjusted(may_prefetch)?;
        let streams = Streams { computing, has_fetch_stream: origins.len() > program.kernels.len() };
        let position = |origin| if let Origin::Kernel(kernel) = origin { Some(kernel.index()) } else { None };
        let origins: Vec<_> = origins.into_iter().map(position).collect();
        let kernels =
            Vec::from_iter(origins.iter().map(|origin| origin.map(|kernel| &program.kernels[kernel])));
        // A loop that is planned for single steps, as a decoder's is, keeps its tiles where a step alone would have them.
        // A tile's favourite could be the stream that fetches, though.
        if self.steps <= 1 && !streams.has_fetch_stream {
            graph.favourites =
                kernels.iter().map(|kernel| kernel.and_then(|kernel| kernel.favourite)).collect();
        }
        let serial = self.plan_graph(graph, &kernels, streams.total(), true)?;
        Ok(match self.pipeline(program, streams, &serial)? {
            Some(pipelined) => (pipelined, in_order.collect()),
            None => (serial, origins),
        })
    }

    /// The options for a plan of `graph` on one stream. `spans` holds what the trace points borrow.
    pub(super) fn options<'s, K>(
        self,
        graph: &KernelGraph,
        kernels: &[Option<&LoweredKernel<K>>],
        spans: &'s mut Vec<[KernelId; 2]>,
    ) -> Result<PlanOptions<'s>> {
        let trace_points =
            self.trace_points.map(|points| points.locate(graph, kernels, spans)).transpose()?;
        Ok(PlanOptions {
            memory_limit: self.memory_limit,
            trace_points,
            effort: self.effort,
            ..PlanOptions::new(1)
        })
    }

    fn plan_graph<K>(
        self,
        mut graph: KernelGraph,
        kernels: &[Option<&LoweredKernel<K>>],
        mut streams: usize,
        is_sunk: bool,
    ) -> Result<Plan> {
        graph.pad_features(|bytes| self.target.padded(bytes));
        let mut spans = Vec::new();
        let options = self.options(&graph, kernels, &mut spans)?;
        let options = |streams| PlanOptions { streams, is_sunk, ..options };
        // Fewer streams need fewer events. Only a device with very few can run short, so only then is the graph copied.
        let fewest = graph.streams_needed();
        while streams > fewest && kernels.len() * streams > self.event_limit {
            let plan = graph.clone().plan_with(options(streams))?;
            if plan.events() <= self.event_limit {
                return Ok(plan);
            }
            streams = fewest.max(streams / 2);
        }
        graph.plan_with(options(streams))
    }
}

/// Gives the collectives the stream after those that compute. A fetch is left to find its own.
fn isolate_collectives(program: &mut Lowered, computing: usize) {
    let others = (0..computing as u32).map(StreamId::new).fold(StreamSet::NONE, StreamSet::with);
    let own = StreamSet::NONE.with(StreamId::new(computing as u32));
    for kernel in program.kernels.iter_mut().filter(|kernel| kernel.role == KernelRole::Step) {
        kernel.streams = if kernel.is_collective { own } else { others };
        kernel.favourite = None;
    }
}

/// Whether a batch that is fetched ahead of a failed step will serve the next launch, which may have other inputs,
/// outputs and state.
pub(super) fn may_run_ahead(program: &Lowered) -> bool {
    let fetches = program.kernels.iter().filter(|kernel| kernel.role == KernelRole::Fetch);
    fetches.flat_map(|fetch| &fetch.accesses).all(|access| {
        matches!(program.source(access.buffer()), BufferSource::Arena | BufferSource::Constant(_))
    })
}

fn updated_state(program: &Lowered) -> Vec<usize> {
    let accesses = program.kernels.iter().flat_map(|kernel| &kernel.accesses);
    let writes = accesses.filter(|access| access.is_write() && !access.region().is_empty());
    let written: HashSet<_> = writes
        .map(|write| write.buffer())
        .filter(|&buffer| *program.source(buffer) == BufferSource::State)
        .collect();
    (0..program.state.len()).filter(|&position| written.contains(&program.state[position].buffer)).collect()
}
