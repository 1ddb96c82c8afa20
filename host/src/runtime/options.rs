//! What to compile a model for.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anabranch_core::StreamSet;

use super::Sink;
use crate::compile::{PlanKind, Planning, TracePoints};
use crate::device::{BackendOptions, Device};
use crate::error::{Result, ensure};
use crate::frontend::Model;
use crate::ir::Alias;
use crate::passes::SpecializerOptions;
use crate::plan::Effort;
use crate::targets::Target;
use crate::tensor::{Tensor, Tensors};

/// Options for [`Model::compile`](crate::Model::compile).
#[derive(Clone, Debug)]
#[must_use]
pub struct CompileOptions {
    pub(super) device: Option<Device>,
    pub(super) streams: Option<usize>,
    pub(super) memory_limit: u64,
    pub(super) dims: Vec<(String, usize)>,
    pub(super) examples: Tensors,
    pub(super) specializer: SpecializerOptions,
    pub(super) aliases: Vec<Alias>,
    pub(super) init: Option<Model>,
    pub(super) sink: Option<Sink>,
    pub(super) stop: Option<Arc<AtomicBool>>,
    pub(super) trace_points: Option<TracePoints>,
    /// `None` leaves it to the cache.
    pub(super) further_plans: Option<usize>,
    pub(super) shares_features: bool,
    pub(super) shares_state: bool,
    pub(super) backend: BackendOptions,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl CompileOptions {
    /// The best device, with its default number of streams.
    pub fn new() -> Self {
        Self {
            device: None,
            streams: None,
            memory_limit: u64::MAX,
            dims: Vec::new(),
            examples: Tensors::new(),
            specializer: SpecializerOptions { fuses: true, ..SpecializerOptions::default() },
            aliases: Vec::new(),
            init: None,
            sink: None,
            stop: None,
            trace_points: None,
            further_plans: None,
            shares_features: false,
            shares_state: false,
            backend: BackendOptions::default(),
        }
    }

    /// Runs on this device.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Uses at most this many streams, and never over 64 or what the device has left. On the CPU that is also the limit on threads.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: Some(streams), ..self }
    }

    /// Gives up concurrency, as little as it can, until each plan's arena has at most this many bytes. Weights, inputs,
    /// outputs and state are not in the arena.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Refuses a model whose folding would make more bytes of constants than this, or take over four operations for each
    /// of them. The default is 2 GiB plus four times the weights.
    pub fn folding_limit(mut self, bytes: u64) -> Self {
        self.specializer.folding_limit = Some(bytes);
        self
    }

    /// Binds a symbolic dimension for the first plan.
    pub fn dim(mut self, name: &str, len: usize) -> Self {
        self.dims.push((name.to_owned(), len));
        self
    }

    /// Binds symbolic dimensions from inputs like those that will be run. If a shape depends on an input's
    /// values, as with a `Reshape` whose target is an input, the plan is for these same values.
    pub fn inputs(mut self, examples: &Tensors) -> Self {
        self.examples = examples.clone();
        self
    }

    /// Makes an input a constant, so that whatever depends only on it is folded. Runs no longer take it.
    pub fn constant(mut self, name: &str, tensor: Tensor) -> Self {
        self.specializer.constants.insert(name, tensor);
        self
    }

    /// Whether operators are fused, as they are by default. Fusion can change results by rounding.
    pub fn fusion(mut self, is_on: bool) -> Self {
        self.specializer.fuses = is_on;
        self
    }

    /// Makes `output` update `input` in place at the end of each run or step, so that the two are a piece of the
    /// executable's state. `input` may also be a weight. It starts as its example, or else as the weight or as
    /// zeros. Runs neither take nor give it.
    pub fn pair(mut self, input: &str, output: &str) -> Self {
        self.aliases.push(Alias { input: input.to_owned(), output: output.to_owned() });
        self
    }

    /// Sets pieces of state from the outputs of the same names of `model`, before they are first used and after a
    /// [`reset`](crate::Executable::reset). If it has an input, that is the sink size as an int64 scalar, and it
    /// runs again whenever that has changed.
    pub fn init(self, model: Model) -> Self {
        Self { init: Some(model), ..self }
    }

    /// Makes one [`launch`](crate::Executable::launch) run many steps.
    pub fn sink(self, sink: Sink) -> Self {
        Self { sink: Some(sink), ..self }
    }

    /// Makes a run fail with [`Stopped`](crate::ErrorKind::Stopped) if `flag` is set when a `Loop` or a `Scan` of the
    /// model is about to iterate. The default is the [sink's flag](Sink::stop_when), if it has one.
    pub fn stop_when(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: Some(flag), ..self }
    }

    /// Puts trace points in the plan, for a [`Trace`](crate::Trace) to show.
    pub fn trace_points(mut self, points: TracePoints) -> Self {
        self.specializer.traced = points.names().cloned().collect();
        Self { trace_points: Some(points), ..self }
    }

    /// Keeps up to this many plans for other shapes beside the latest, all on one copy of the weights. The default is
    /// as many as fit in 16 MiB. With 0, inputs of other shapes are refused.
    pub fn plan_cache(self, plans: usize) -> Self {
        Self { further_plans: Some(plans), ..self }
    }

    /// Gives the executable no memory for features, so that it runs only on loan from a
    /// [`FeatureRegion`](crate::FeatureRegion).
    pub fn shared_features(self, is_on: bool) -> Self {
        Self { shares_features: is_on, ..self }
    }

    /// Lets an accelerator round the factors of matrix products and convolutions: CUDA to TF32, and Ascend to HF32 or,
    /// on chips without that, to fp16. By default they stay fp32.
    pub fn tf32(mut self, is_on: bool) -> Self {
        self.backend.allows_tf32 = is_on;
        self
    }

    /// Whether an accelerator repeats a sunk loop's step by itself where it can, or the host launches each. By default
    /// CUDA does, with a WHILE node, and Ascend, whose stream switch has yet to run on hardware, does not.
    pub fn device_loop(mut self, is_on: bool) -> Self {
        self.backend.uses_device_loop = Some(is_on);
        self
    }

    /// Makes these the pairs, and gives the executable no memory for them: it runs only while it is
    /// [lent](super::SharedState::lend) its state. The model must be one plan.
    pub(crate) fn sharing_state(self, aliases: Vec<Alias>) -> Self {
        Self { aliases, shares_state: true, ..self }
    }

    /// The same options, with room for at least one further plan.
    pub(crate) fn with_plan_cache(self) -> Self {
        Self { further_plans: self.further_plans.map(|plans| plans.max(1)), ..self }
    }

    /// The same options with the device chosen, and that device.
    pub(crate) fn on_device(&self) -> Result<(Self, Device)> {
        let device = self.device.clone().map_or_else(|| Device::open("auto"), Ok)?;
        Ok((self.clone().device(device.clone()), device))
    }

    pub(super) fn sink_size(&self) -> u32 {
        self.sink.as_ref().map_or(1, |sink| sink.size)
    }

    /// How to make a plan of this kind, on at most `streams` streams that compute.
    pub(super) fn planning<'a>(
        &'a self,
        device: &Device,
        target: &'a Target,
        streams: usize,
        kind: PlanKind,
    ) -> Result<Planning<'a>> {
        // Where a sink adds kernels, only the plan that has them is launched.
        let is_launched = kind == PlanKind::Attached || !self.sink.as_ref().is_some_and(Sink::adds_kernels);
        let properties = device.backend()?.properties();
        Ok(Planning {
            target,
            streams,
            stream_limit: device.available_streams(),
            event_limit: properties.event_limit,
            in_flight_limit: properties.in_flight_limit,
            memory_limit: self.memory_limit,
            effort: if matches!(kind, PlanKind::Trial | PlanKind::Quick) {
                Effort::Quick
            } else {
                Effort::Thorough
            },
            steps: if is_launched { self.sink_size() } else { 1 },
            trace_points: self.trace_points.as_ref(),
        })
    }

    /// The most streams to compute on, given that pins need `pinned`.
    pub(crate) fn stream_limit(&self, device: &Device, pinned: usize) -> Result<usize> {
        let wanted = self.streams.unwrap_or_else(|| device.default_streams().max(pinned));
        ensure!(wanted > 0, "a plan needs at least one stream");
        Ok(wanted.min(device.available_streams()).clamp(1, StreamSet::LIMIT))
    }
}
