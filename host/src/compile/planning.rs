//! From a lowered program to a proved plan.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use anabranch_core::{KernelRole, Origin, StreamId, StreamSet};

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

        let mut graph = program.graph();
        let is_sunk = self.steps > 1 || program.kernels.iter().any(|kernel| kernel.role == KernelRole::Fetch);
        let may_prefetch = self.streams > 1 && streams < stream_limit && may_run_ahead(&program);
        // In a loop, a kernel that takes a fetched batch has no counterpart in the program.
        let mut kernels: Vec<_> = program.kernels.into_iter().map(Some).collect();
        if is_sunk {
            let origins;
            (graph, origins) = graph.adjusted(may_prefetch)?;
            streams += usize::from(origins.len() > kernels.len());
            let moved = |origin| {
                if let Origin::Kernel(kernel) = origin { kernels[kernel.index()].take() } else { None }
            };
            kernels = origins.into_iter().map(moved).collect();
        }
        graph.pad_features(|bytes| self.target.padded(bytes));
        let plan = self.plan_graph(graph, &kernels, streams, is_sunk)?;

        let staging = std::iter::repeat(BufferSource::Arena);
        let sources = program.buffers.into_iter().map(|buffer| buffer.source).chain(staging);
        Ok(CompiledPlan {
            ops: kernels
                .into_iter()
                .map(|kernel| kernel.map_or(KernelOp::Copy, |kernel| kernel.op))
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

    fn plan_graph<K>(
        self,
        graph: KernelGraph,
        kernels: &[Option<LoweredKernel<K>>],
        mut streams: usize,
        is_sunk: bool,
    ) -> Result<Plan> {
        let mut spans = Vec::new();
        let trace_points =
            self.trace_points.map(|points| points.locate(&graph, kernels, &mut spans)).transpose()?;
        let Self { memory_limit, effort, .. } = self;
        let options = |streams| PlanOptions { streams, memory_limit, is_sunk, trace_points, effort };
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
fn may_run_ahead(program: &Lowered) -> bool {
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
