//! What an executable and its forks have in common.

use std::sync::Arc;

use super::inputs::RunInputs;
use super::{CompileOptions, Input, Sink};
use crate::compile::{CachedPlan, PlanCache, PlanKind, Planning, SinkPorts, Source, halving};
use crate::device::Device;
use crate::error::{Context, Result, ensure};
use crate::frontend::{Bindings, Dim, Example, ModelInput};
use crate::lower::Port;
use crate::plan::first_that_fits;
use crate::targets::Target;
use crate::tensor::{DType, TensorType};

pub(super) struct Shared {
    pub device: Device,
    pub target: Target,
    pub options: CompileOptions,
    /// The most streams to compute on.
    pub streams: usize,
    /// `None` if there can be no further plan.
    pub source: Option<Source>,
    /// The inputs that a run with no feed gives, as the model declares them.
    pub inputs: Vec<ModelInput>,
    /// The names and types of the state.
    pub state: Vec<(Arc<str>, TensorType)>,
    /// What the sink's kernels use, if it adds any.
    pub sink_ports: Option<SinkPorts>,
    pub cache: PlanCache,
}

/// What an executable brings to the making of a plan.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub given: RunInputs<'a>,
    /// The inputs of its latest plan, unless that is a trial.
    pub latest: &'a [Port],
    /// How many streams it has or can get.
    pub stream_limit: usize,
    pub kind: PlanKind,
}

impl Shared {
    /// The sink, if it adds kernels, and what those use.
    pub fn attached_sink(&self) -> Option<(&Sink, &SinkPorts)> {
        self.options.sink.as_ref().zip(self.sink_ports.as_ref())
    }

    /// Whether `plan` is the one to run these inputs. A bare slice has the shape that it had in the `latest` plan, unless
    /// its length leaves only one.
    pub fn serves(&self, plan: &CachedPlan, given: RunInputs<'_>, latest: &[Port]) -> bool {
        let ports = &plan.compiled.inputs;
        let has_that_shape = |(position, port): (usize, &Port)| {
            given.get(position, &port.name).is_some_and(|input| input.shape().is_some())
                || self
                    .inputs
                    .get(position)
                    .is_some_and(|input| open_axes(input).is_some_and(|axes| axes <= 1))
                || latest.get(position).is_some_and(|latest| latest.ty == port.ty)
        };
        plan.kind.serves_runs() && given.fits(ports) && ports.iter().enumerate().all(has_that_shape)
    }

    /// A plan for the request, from the cache or else from the source, which there must be.
    pub fn plan_for(&self, request: Request<'_>) -> Result<Arc<CachedPlan>> {
        let Request { given, latest, stream_limit, kind } = request;
        let serves = |plan: &CachedPlan| self.serves(plan, given, latest);
        let is_wanted = |plan: &CachedPlan| {
            serves(plan)
                && plan.compiled.plan.streams() <= stream_limit
                && (kind == PlanKind::Quick || plan.kind == kind)
        };
        if let Some(plan) = self.cache.find(is_wanted) {
            return Ok(plan);
        }
        let source = self.source.as_ref().expect("only an executable with a source asks for plans");
        let program = source.specialize(&self.bindings(request)?)?;
        let compiled = first_that_fits(halving(self.streams.min(stream_limit)), |streams| {
            // More bands take less memory.
            let is_quick = kind == PlanKind::Quick && self.options.memory_limit == u64::MAX;
            let lower = if is_quick { Target::lower_quickly } else { Target::lower };
            let lowered = lower(&self.target, &program, streams)?;
            let types = lowered.state.iter().map(|port| &port.ty);
            ensure!(types.eq(self.state.iter().map(|(_, ty)| ty)), "the state would have other shapes");
            let planning = self.options.planning(&self.device, &self.target, streams, kind)?;
            Planning { stream_limit, ..planning }.plan(lowered)
        });
        drop(program);
        let replaces =
            |plan: &CachedPlan| (plan.kind, kind) == (PlanKind::Quick, PlanKind::Thorough) && serves(plan);
        Ok(self.cache.insert(compiled.context(|| "planning for these inputs")?, kind, is_wanted, replaces))
    }

    fn bindings<'a>(&'a self, Request { given, latest, .. }: Request<'a>) -> Result<Bindings<'a>> {
        given.check_names(self.inputs.iter().map(ModelInput::name))?;
        let mut examples: Vec<_> =
            self.state.iter().map(|(name, ty)| Example { name, ty: ty.clone(), bytes: None }).collect();
        for (position, declared) in self.inputs.iter().enumerate() {
            let input = given.get(position, declared.name()).expect("the names were checked");
            let latest = latest.iter().find(|port| *port.name == *declared.name());
            let ty = type_of(input, declared, latest.map(|port| &port.ty))?;
            examples.push(Example { name: declared.name(), ty, bytes: Some(input.bytes()) });
        }
        Ok(Bindings { examples, dims: &[] })
    }
}

/// The type of a run's input. A bare slice has its `latest` type if it can.
pub(super) fn type_of(
    input: Input<'_>,
    declared: &ModelInput,
    latest: Option<&TensorType>,
) -> Result<TensorType> {
    let ty = match (input.shape(), latest) {
        (Some(shape), _) => TensorType::new(input.dtype(), shape)?,
        (None, Some(latest)) if input.fits(latest) => latest.clone(),
        (None, _) => type_of_slice(declared, input.dtype(), input.elements())?,
    };
    input.check(declared.name(), &ty).map(|()| ty)
}

/// How many of the input's axes have no fixed length. `None` if even its rank is open.
pub(super) fn open_axes(input: &ModelInput) -> Option<usize> {
    Some(input.dims()?.iter().filter(|dim| matches!(dim, Dim::Symbol(_))).count())
}

/// The only type that a slice of so many elements can have as this input.
fn type_of_slice(input: &ModelInput, dtype: DType, elements: usize) -> Result<TensorType> {
    let (name, dims) = (input.name(), input.dims().unwrap_or_default());
    let length = |dim: &Dim, open: usize| if let &Dim::Fixed(len) = dim { len } else { open };
    let per_entry = dims.iter().map(|dim| length(dim, 1)).fold(1, usize::saturating_mul);
    ensure!(
        matches!(open_axes(input), Some(0 | 1)),
        "the buffer for {name:?} is {dtype} [{elements}], which does not tell the shape of {input}; give it one with Input::with_shape"
    );
    let open = elements.checked_div(per_entry).unwrap_or(0);
    let ty = TensorType::new(input.dtype(), dims.iter().map(|dim| length(dim, open)).collect::<Vec<_>>())?;
    ensure!(
        (ty.dtype(), ty.elements()) == (dtype, elements),
        "the buffer for {name:?} is {dtype} [{elements}], but the model takes {input}"
    );
    Ok(ty)
}
