//! From a model and its options to an executable.

use std::sync::Arc;

use super::launch::check_sink_size;
use super::plans::Plans;
use super::shared::{Shared, open_axes};
use super::state::State;
use super::{CompileOptions, Executable};
use crate::compile::{CompiledPlan, PlanCache, PlanKind, SinkPorts, Source, halving};
use crate::device::Device;
use crate::error::{Context, Result, ensure};
use crate::frontend::{Bindings, Model};
use crate::passes::Specializer;
use crate::plan::first_that_fits;
use crate::targets::{Lowered, Target};
use crate::tensor::{Tensor, Tensors};

/// An executable's first plan.
pub(super) struct FirstPlan {
    compiled: CompiledPlan,
    kind: PlanKind,
    sink_ports: Option<SinkPorts>,
}

/// The options, with what follows from them.
pub(super) struct Setup {
    pub options: CompileOptions,
    device: Device,
    target: Target,
    pub streams: usize,
}

impl Model {
    /// Folds and fuses, packs the weights, cuts the operators into kernels, then plans and verifies those.
    pub fn compile(&self, options: &CompileOptions) -> Result<Executable> {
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
        let specializer = Specializer::new(model, std::mem::take(&mut options.specializer))?;
        let source = Source { specializer, aliases: options.aliases.clone() };
        let program =
            source.specialize(&Bindings { dims: &options.dims, ..Bindings::from(&options.examples) })?;
        let first = first_that_fits(halving(setup.streams), |streams| {
            setup.first_plan(setup.target.lower(&program, streams)?, streams)
        })?;

        let can_vary = self.inputs().iter().any(|input| open_axes(input) != Some(0))
            || !program.pinned.is_empty()
            || first.kind == PlanKind::Attached;
        let source = (can_vary && setup.options.further_plans != Some(0)).then_some(source);
        setup.executable(first, source, Tensors::new())
    }
}

impl Setup {
    /// Kernels are pinned to `pinned_streams` streams.
    pub fn new(options: &CompileOptions, pinned_streams: usize) -> Result<Self> {
        let (options, device) = options.on_device()?;
        check_sink_size(options.sink_size())?;
        let streams = options.stream_limit(&device, pinned_streams)?;
        let target = device.driver()?.target(options.tuning)?;
        Ok(Self { options, device, target, streams })
    }

    pub fn first_plan(&self, mut program: Lowered, streams: usize) -> Result<FirstPlan> {
        let sink = self.options.sink.as_ref().filter(|sink| sink.adds_kernels());
        let sink_ports = sink.map(|sink| sink.attach(&mut program)).transpose()?;
        let kind = if sink.is_some() { PlanKind::Attached } else { PlanKind::Thorough };
        let compiled = self.options.planning(&self.device, &self.target, streams, kind)?.plan(program)?;
        Ok(FirstPlan { compiled, kind, sink_ports })
    }

    /// `start` has the first values of the state, but for that of the options' pairs.
    pub fn executable(
        self,
        first: FirstPlan,
        source: Option<Source>,
        mut start: Tensors,
    ) -> Result<Executable> {
        let Self { mut options, device, target, streams } = self;
        let examples = std::mem::take(&mut options.examples);
        for port in &first.compiled.state[start.len()..] {
            let (name, ty) = (&*port.name, &port.ty);
            let value = match examples.get(name) {
                Some(example) => example.clone(),
                None => Tensor::zeros(ty).context(|| format!("{name:?}"))?,
            };
            ensure!(value.ty() == ty, "{name:?} is {ty}, and cannot start as {}", value.ty());
            start.insert(name, value);
        }
        let state = State::new(&device, &start, options.init.take())?;

        let inputs = source.iter().flat_map(|source| source.specializer.inputs());
        let inputs = inputs.filter(|input| start.get(input.name()).is_none()).cloned().collect();
        let cache = PlanCache::new(options.further_plans.map(|further| further.saturating_add(1)));
        let plan = cache.insert(first.compiled, first.kind, |_| false);
        let sink_size = options.sink_size();
        let shared =
            Shared { device, target, options, streams, source, inputs, sink_ports: first.sink_ports, cache };
        Executable::new(Plans::new(Arc::new(shared), plan)?, state, sink_size)
    }
}
