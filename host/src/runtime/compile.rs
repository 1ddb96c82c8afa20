//! From a model and its options to an executable.

use std::collections::HashSet;
use std::sync::Arc;

use super::draws::Draws;
use super::launch::check_sink_size;
use super::plans::Plans;
use super::shared::{Shared, open_axes};
use super::state::State;
use super::{CompileOptions, Executable, Sink};
use crate::compile::{CompiledPlan, PlanCache, PlanKind, SinkPorts, Source, halving};
use crate::device::{Device, Reservation};
use crate::error::{Context, Result, ensure};
use crate::frontend::{Bindings, Model};
use crate::passes::partition::{Partition, split_counting_nodes};
use crate::passes::{SpecializeError, Specializer, control_flow};
use crate::plan::first_that_fits;
use crate::targets::{Lowered, Target, name_operators};
use crate::tensor::{Tensor, Tensors};

/// An executable's first plan.
pub(super) struct FirstPlan {
    pub compiled: CompiledPlan,
    pub kind: PlanKind,
    pub sink_ports: Option<SinkPorts>,
}

/// The options, with what follows from them.
#[derive(Clone)]
pub(super) struct Setup {
    pub options: CompileOptions,
    pub device: Device,
    pub target: Target,
    pub streams: usize,
}

impl Model {
    /// Folds and fuses, packs the weights, cuts the operators into kernels, then plans and verifies those. It
    /// needs no example: inputs of any shape get their plan when they are first run.
    pub fn compile(&self, options: &CompileOptions) -> Result<Executable> {
        self.executable(options).map_err(|error| name_operators(error, self))
    }

    fn executable(&self, options: &CompileOptions) -> Result<Executable> {
        let (mut setup, mut model) = (Setup::new(options, 1)?, self.clone());
        let options = &mut setup.options;
        let examples = &mut options.examples;
        for alias in &options.aliases {
            if let Some(weight) =
                model.release_weight(&alias.input).filter(|_| examples.get(&alias.input).is_none())
            {
                examples.insert(&alias.input, weight);
            }
        }
        if let Some((queue, names)) = options.sink.as_ref().and_then(|sink| sink.feed.as_ref()) {
            for (name, ty) in names.iter().zip(queue.types()) {
                examples.insert(name, Tensor::zeros(ty)?);
            }
        }
        control_flow::normalize(&mut model)?;
        // A training step is always one plan, as is a model that borrows its state.
        if model.objective.is_some() || options.shares_state {
            return setup.whole(model);
        }
        split_counting_nodes(&mut model);
        let Some(partition) = Partition::of(&model, &options.specializer.constants, &options.aliases)? else {
            return setup.whole(model);
        };
        if partition.stages.list.is_empty() {
            // Only dead nodes needed a cut.
            model.prune();
            return setup.whole(model);
        }
        // A sink is better off with one plan, which it can have if the only cuts are at branches that can be predicated.
        if setup.attached_sink().is_some()
            && partition.bodies.is_empty()
            && let Ok(executable) = setup.clone().whole(model.clone())
        {
            return Ok(executable);
        }
        setup.target.clone().check_model(&model, setup.segmented(&model, partition))
    }
}

impl Setup {
    /// Kernels are pinned to `pinned_streams` streams.
    pub fn new(options: &CompileOptions, pinned_streams: usize) -> Result<Self> {
        let (mut options, device) = options.on_device()?;
        check_sink_size(options.sink_size())?;
        let streams = options.stream_limit(&device, pinned_streams)?;
        let target = device.backend()?.target(options.backend)?;
        options.specializer.is_for_cpu = matches!(target, Target::Cpu(_));
        Ok(Self { options, device, target, streams })
    }

    /// The sink, if it adds kernels.
    pub fn attached_sink(&self) -> Option<&Sink> {
        self.options.sink.as_ref().filter(|sink| sink.adds_kernels())
    }

    /// An executable that runs the model as one plan.
    fn whole(mut self, model: Model) -> Result<Executable> {
        let specializer = Specializer::new(model, std::mem::take(&mut self.options.specializer))?;
        let source = Source { specializer, aliases: self.options.aliases.clone() };
        let first = self.first_plan_of(&source)?;

        let can_vary = first.kind != PlanKind::Thorough
            || source.specializer.inputs().iter().any(|input| open_axes(input) != Some(0))
            || first.compiled.inputs.iter().any(|input| input.pinned.is_some());
        let source = (can_vary && self.options.further_plans != Some(0)).then_some(source);
        self.executable(first, source, Tensors::new())
    }

    fn first_plan_of(&self, source: &Source) -> Result<FirstPlan> {
        let CompileOptions { dims, examples, .. } = &self.options;
        let bindings = Bindings { dims, ..Bindings::from(examples) };
        let error = match source.specialize(&bindings) {
            Ok(program) => {
                return first_that_fits(halving(self.streams), |streams| {
                    self.first_plan(self.target.lower(&program, streams)?, streams, PlanKind::Thorough)
                });
            }
            Err(error) => error,
        };
        let is_open = matches!(error, SpecializeError::NeedsValues(_))
            || !source.specializer.unbound_dims(&bindings)?.is_empty()
            || source.specializer.lacks_rank(&bindings);
        let trial = if is_open { self.trial(source, &bindings)? } else { None };
        trial.ok_or(error.into())
    }

    /// The plan is of this `kind`, unless a sink is attached to it.
    pub fn first_plan(&self, mut program: Lowered, streams: usize, kind: PlanKind) -> Result<FirstPlan> {
        let sink_ports = self.attached_sink().map(|sink| sink.attach(&mut program)).transpose()?;
        let kind = if sink_ports.is_some() { PlanKind::Attached } else { kind };
        let compiled = self.options.planning(&self.device, &self.target, streams, kind)?.plan(program)?;
        Ok(FirstPlan { compiled, kind, sink_ports })
    }

    /// `start` has the first values of the state's leading pieces. The others start as their examples, or as zeros.
    pub fn executable(
        self,
        first: FirstPlan,
        source: Option<Source>,
        mut start: Tensors,
    ) -> Result<Executable> {
        let Self { mut options, device, target, streams } = self;
        let (examples, mut borrowed) = (std::mem::take(&mut options.examples), Vec::new());
        for port in first.compiled.state.iter().skip(start.len()) {
            let (name, ty) = (&*port.name, &port.ty);
            if options.shares_state {
                borrowed.push((port.name.clone(), ty.clone()));
                continue;
            }
            let value = match examples.get(name) {
                Some(example) => example.clone(),
                None => Tensor::zeros(ty).context(|| format!("{name:?}"))?,
            };
            ensure!(value.ty() == ty, "{name:?} is {ty}, and cannot start as {}", value.ty());
            start.insert(name, value);
        }
        let state = State::new(&device, &start, options.init.take())?;
        let owned = start.iter().map(|(name, value)| (name.into(), value.ty().clone()));
        let types: Vec<(Arc<str>, _)> = owned.chain(borrowed).collect();

        let names: HashSet<_> = types.iter().map(|(name, _)| &**name).collect();
        let inputs = source.iter().flat_map(|source| source.specializer.inputs());
        let inputs = inputs.filter(|input| !names.contains(input.name())).cloned().collect();
        let cache = PlanCache::new(options.further_plans.map(|further| further.saturating_add(1)));
        let plan = cache.insert(first.compiled, first.kind, |_| false, |_| false);
        let sink_size = options.sink_size();
        let mut streams_held = Reservation::new(&device);
        let sink_ports = first.sink_ports;
        let shared =
            Shared { device, target, options, streams, source, inputs, state: types, sink_ports, cache };
        let mut plans = Plans::new(Arc::new(shared), Draws::default());
        plans.load(&mut streams_held, plan)?;
        Executable::new(plans, None, streams_held, state, sink_size)
    }
}
