//! From a model and its options to an executable.

use super::features::{Features, Tenant};
use super::launch::check_sink_size;
use super::plans::Plans;
use super::state::State;
use super::{CompileOptions, Executable};
use crate::compile::draft::{Draft, halving};
use crate::device::Device;
use crate::error::{Context, Result, ensure};
use crate::frontend::{Dim, Model};
use crate::plan::first_that_fits;
use crate::tensor::{Tensor, Tensors};

impl Model {
    /// Fixes the shapes, folds and fuses, cuts the operators into kernels, then plans and verifies those.
    pub fn compile(&self, options: &CompileOptions) -> Result<Executable> {
        let ((mut options, device), mut model) = (options.on_device()?, self.clone());
        let examples = &mut options.bindings.examples;
        for (input, _) in &options.pairs {
            if let Some(weight) = model.release_weight(input).filter(|_| examples.get(input).is_none()) {
                examples.insert(input, weight);
            }
        }
        if let Some((queue, names)) = options.sink.as_ref().and_then(|sink| sink.feed.as_ref()) {
            for (name, ty) in names.iter().zip(queue.types()) {
                examples.insert(name, Tensor::zeros(ty)?);
            }
        }
        let streams = options.stream_limit(&device, 1)?;
        if options.memory_limit == u64::MAX {
            return model.compile_for(streams, options, device);
        }
        first_that_fits(halving(streams), |streams| {
            model.clone().compile_for(streams, options.clone(), device.clone())
        })
    }

    fn compile_for(self, streams: usize, options: CompileOptions, device: Device) -> Result<Executable> {
        let draft = Draft::lower(&self, &options.bindings, &options, &device, streams)?;
        let is_fixed = |dims: &[Dim]| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
        let can_vary = !self.inputs().iter().all(|input| input.dims().is_some_and(is_fixed))
            || !draft.signature.pinned.is_empty()
            || options.sink.as_ref().is_some_and(|sink| sink.adds_kernels());
        let model = (can_vary && options.further_plans > 0).then_some(self);
        Executable::new(device, draft, Tensors::new(), model, options)
    }
}

impl Executable {
    /// `start` has the values of the parameters that the draft has already.
    pub(super) fn new(
        device: Device,
        draft: Draft,
        mut start: Tensors,
        model: Option<Model>,
        mut options: CompileOptions,
    ) -> Result<Self> {
        let sink_size = check_sink_size(options.sink.as_ref().map_or(1, |sink| sink.size))?;
        let (examples, init) = (std::mem::take(&mut options.bindings.examples), options.init.take());
        let (plans, types) = Plans::new(device.clone(), draft, model, options)?;
        for ((name, _), ty) in plans.options.pairs.iter().zip(types) {
            let value = examples.get(name).map_or_else(|| Tensor::zeros(&ty), |example| Ok(example.clone()));
            let value = value.context(|| format!("{name:?}"))?;
            ensure!(*value.ty() == ty, "{name:?} is {ty}, and cannot start as {}", value.ty());
            start.insert(name, value);
        }
        let mut features = None;
        if !plans.options.shares_features {
            features.insert(Features::new()).reserve(&device, plans.latest().plan.arena_bytes())?;
        }
        let state = State::new(&device, &start, init)?;
        Ok(Self { plans, state, features, tenant: Tenant::new(), sink_size, tracer: None })
    }
}
