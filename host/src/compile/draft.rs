//! A kernel graph with its code, on the way from lowering to loading.

use anabranch_core::{Access, BufferId, BufferKind, KernelId, Origin, Region, StreamId, StreamSet};

use crate::device::Device;
use crate::error::{Result, ensure};
use crate::frontend::{Bindings, Model};
use crate::lower::{Code, Home, Routine};
use crate::plan::{KernelGraph, Plan};
use crate::runtime::CompileOptions;
use crate::runtime::fetches::may_run_ahead;
use crate::runtime::signature::{Signature, position_in};
use crate::tensor::TensorType;

/// A copy's speed, for its cost.
const BYTES_PER_NANOSECOND: u64 = 16;

pub(crate) struct Draft {
    pub graph: KernelGraph,
    pub code: Code,
    pub signature: Signature,
    /// The most streams to compute on.
    pub streams: usize,
    /// How many of those the work is worth.
    pub useful_streams: usize,
    /// The node that ends a training step's backward pass.
    pub backward_end: Option<String>,
    /// The nodes that talk to other ranks.
    pub collectives: Vec<String>,
}

pub(crate) fn whole(ty: &TensorType) -> Region {
    Region::new(0, ty.bytes() as u64)
}

pub(crate) fn copy_cost<'a>(types: impl IntoIterator<Item = &'a TensorType>) -> u64 {
    1 + types.into_iter().map(|ty| ty.bytes() as u64).sum::<u64>() / BYTES_PER_NANOSECOND
}

/// The stream limits to lower for in turn, until a plan fits its memory limit. Fewer tiles and no prefetch take less.
pub(crate) fn halving(streams: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(streams), |&streams| (streams > 1).then_some(streams / 2))
}

impl Draft {
    pub fn new(graph: KernelGraph, code: Code) -> Self {
        Self {
            graph,
            code,
            signature: Signature::default(),
            streams: 1,
            useful_streams: usize::MAX,
            backward_end: None,
            collectives: Vec::new(),
        }
    }

    pub fn lower(
        model: &Model,
        bindings: &Bindings,
        options: &CompileOptions,
        device: &Device,
        streams: usize,
    ) -> Result<Self> {
        let program = model.specialize(bindings, !options.skips_fusion)?;
        let (graph, code) = device.driver()?.lower(&program, streams, options.tuning)?;
        let typed = |values: &[(String, _)]| {
            values.iter().map(|(name, value)| (name.clone(), program.ty(*value).clone())).collect()
        };
        let pinned =
            program.pinned.iter().map(|(position, values)| (&program.inputs[*position].0, values.clone()));
        let signature = Signature {
            inputs: typed(&program.inputs),
            outputs: typed(&program.outputs),
            pinned: pinned.collect(),
        };
        let backward_end = program.backward_end.map(|value| program.name(value).to_owned());
        let useful_streams = device.driver()?.useful_streams(graph.total_cost());
        Ok(Self {
            graph,
            code,
            signature,
            streams,
            useful_streams,
            backward_end,
            collectives: program.collectives,
        })
    }

    /// Takes an input away from the caller, and makes its buffer one of `kind`.
    pub fn claim_input(&mut self, name: &str, kind: BufferKind) -> Result<(BufferId, TensorType)> {
        let position = position_in(&self.signature.inputs, "input", name)?;
        ensure!(
            self.signature.pinned.get(name).is_none(),
            "a shape depends on the values of {name:?}, so they cannot change from step to step"
        );
        let buffer = self.code.inputs.remove(position);
        self.set_kind(buffer, kind);
        Ok((buffer, self.signature.inputs.remove(position).1))
    }

    pub fn output(&self, name: &str) -> Result<(BufferId, TensorType)> {
        let position = position_in(&self.signature.outputs, "output", name)?;
        Ok((self.code.outputs[position], self.signature.outputs[position].1.clone()))
    }

    pub fn add_kernel(
        &mut self,
        name: &str,
        cost: u64,
        accesses: impl IntoIterator<Item = Access>,
        routine: Routine,
    ) {
        self.graph.add_kernel(name, cost, StreamSet::ALL, accesses);
        self.code.routines.push(routine);
    }

    /// Kernels with equal keys keep their order.
    pub fn sort_kernels<K: Ord>(&mut self, key: impl Fn(usize) -> K) -> Result<()> {
        let mut order: Vec<_> = (0..self.graph.kernels() as u32).map(KernelId::new).collect();
        order.sort_by_key(|kernel| key(kernel.index()));
        self.graph = self.graph.reordered(&order)?;
        self.follow(order.into_iter().map(Origin::Kernel));
        Ok(())
    }

    /// Plans a loop if `steps` steps need one. Its fetches may have a stream beyond those that compute.
    pub fn plan(
        mut self,
        device: &Device,
        steps: u32,
        options: &CompileOptions,
    ) -> Result<(Plan, Code, Signature)> {
        let (is_sunk, mut streams) =
            (self.graph.core()?.needs_loop(steps), self.streams.min(self.useful_streams));
        if !self.collectives.is_empty() && streams < device.available_streams().min(StreamSet::LIMIT) {
            self.reserve_for_collectives(streams);
            streams += 1;
        }
        if is_sunk {
            let has_spare_stream =
                self.streams > 1 && streams < device.available_streams().min(StreamSet::LIMIT);
            let may_prefetch = has_spare_stream && may_run_ahead(self.graph.core()?);
            let (graph, origins) = self.graph.adjusted(may_prefetch)?;
            streams += usize::from(graph.kernels() > self.graph.kernels());
            self.code.homes.resize_with(graph.core()?.buffers().len(), || Home::Arena);
            self.graph = graph;
            self.follow(origins.into_iter());
        }
        let driver = device.driver()?;
        self.graph.pad_features(|bytes| driver.padded(bytes));
        let mut spans = Vec::new();
        let points = options
            .trace_points
            .as_ref()
            .map(|points| points.locate(&self.graph, self.backward_end.as_deref(), &mut spans))
            .transpose()?;
        let plan_options = |streams| crate::plan::PlanOptions {
            memory_limit: options.memory_limit,
            is_sunk,
            trace_points: points,
            ..crate::plan::PlanOptions::new(streams)
        };
        // Fewer streams need fewer events. Only a device with very few can run short, so only then is the graph copied.
        let (fewest, events) = (self.graph.streams_needed(), driver.event_limit());
        while streams > fewest && self.graph.kernels() * streams > events {
            let plan = self.graph.clone().plan_with(plan_options(streams))?;
            if plan.events() <= events {
                return Ok((plan, self.code, self.signature));
            }
            streams = fewest.max(streams / 2);
        }
        Ok((self.graph.plan_with(plan_options(streams))?, self.code, self.signature))
    }

    /// Gives the collectives the stream after those that compute.
    fn reserve_for_collectives(&mut self, computing: usize) {
        let others = (0..computing as u32).map(StreamId::new).fold(StreamSet::NONE, StreamSet::with);
        let own = StreamSet::NONE.with(StreamId::new(computing as u32));
        for (routine, kernel) in self.code.routines.iter().zip((0..).map(KernelId::new)) {
            // A device may name the copy of an operand after the node too.
            let node = self.graph.kernel_name(kernel).and_then(|name| name.split('#').next());
            let is_collective = matches!(routine, Routine::General(_))
                && self.collectives.iter().any(|name| Some(&name[..]) == node);
            self.graph.pin(kernel, if is_collective { own } else { others });
        }
    }

    pub fn set_kind(&mut self, buffer: BufferId, kind: BufferKind) {
        self.graph.set_kind(buffer, kind);
        self.code.homes[buffer.index()] =
            if kind == BufferKind::Feature { Home::Arena } else { Home::Caller };
    }

    /// Puts the routines where their kernels have gone.
    fn follow(&mut self, origins: impl Iterator<Item = Origin>) {
        let mut old: Vec<_> = self.code.routines.drain(..).map(Some).collect();
        self.code.routines.extend(origins.map(|origin| match origin {
            Origin::Kernel(kernel) => old[kernel.index()].take().expect("each kernel goes to one place"),
            _ => Routine::Copy,
        }));
    }
}
