//! Runs the stages that come before the last segment of a model that is [cut](crate::passes::partition).

mod compile;
mod loops;
mod sequence;
mod stages;
mod stepped_launch;
mod sunk_loop;
mod values;

use std::sync::Arc;

use loops::LoopRunner;
use stages::StageRunner;
use values::Datum;
pub(super) use values::Values;

use super::draws::Draws;
use super::inputs::RunInputs;
use super::plans::Plans;
use super::shared::{Shared, type_of};
use super::shrink::ShrinkPolicy;
use super::{Executable, Sink};
use crate::compile::{CachedPlan, CompiledPlan};
use crate::device::{Launch, Reservation};
use crate::error::Result;
use crate::frontend::{Bindings, Example, InputBinder, ModelInput};
use crate::passes::partition::Stages;
use crate::tensor::TensorType;

/// What forks share of a model that is cut, beside its segments.
struct Outline {
    stages: Stages,
    binder: InputBinder,
    /// What a run gives.
    inputs: Vec<ModelInput>,
    /// Whether inputs of other shapes are refused.
    is_fixed: bool,
    /// The host does this sink's work, between steps.
    sink: Option<Sink>,
}

pub(super) struct Prelude {
    outline: Arc<Outline>,
    /// The names and types of the latest run's inputs, or at first, made-up ones.
    pub inputs: Arc<[(String, TensorType)]>,
    /// Whether a run or the options gave those.
    has_real_inputs: bool,
    /// A segment whose constants cannot be folded keeps that error until it is to run, which it may never be.
    segments: Vec<Result<Plans>>,
    loops: Vec<LoopRunner>,
    slots: Vec<Datum>,
    /// Holds a segment's outputs while it writes them.
    outputs: Vec<Datum>,
    shrink: ShrinkPolicy,
}

impl Prelude {
    pub fn fork(&self, streams: &mut Reservation) -> Result<Self> {
        let fork = |segment: &Result<Plans>| match segment {
            Ok(plans) => plans.fork(streams).map(Ok),
            Err(error) => Ok(Err(error.clone())),
        };
        Ok(Self {
            outline: Arc::clone(&self.outline),
            inputs: Arc::clone(&self.inputs),
            has_real_inputs: self.has_real_inputs,
            segments: self.segments.iter().map(fork).collect::<Result<_>>()?,
            loops: self.loops.iter().map(LoopRunner::fork).collect(),
            slots: Vec::new(),
            outputs: Vec::new(),
            shrink: ShrinkPolicy::new(),
        })
    }

    /// What forks share of each segment and sunk loop.
    pub fn shared(&self) -> impl Iterator<Item = &Shared> {
        let loops = self.loops.iter().filter_map(|runner| Some(&*runner.sunk.as_ref()?.shared));
        self.segments.iter().flatten().map(|plans| &*plans.shared).chain(loops)
    }

    /// The latest plan of each that has had one.
    pub fn used(&self) -> impl Iterator<Item = &CompiledPlan> {
        let loops = self.loops.iter().filter_map(|runner| runner.sunk.as_ref()?.latest());
        self.segments.iter().flatten().rev().filter_map(Plans::used).chain(loops)
    }

    pub fn held(&self) -> impl Iterator<Item = Arc<CachedPlan>> {
        let loops =
            self.loops.iter().flat_map(|runner| &runner.sunk).flat_map(|sunk| sunk.shared.cache.plans());
        self.segments.iter().flatten().flat_map(Plans::held).chain(loops)
    }

    /// The bytes of the values between segments.
    pub fn held_bytes(&self) -> u64 {
        self.slots.iter().map(Datum::held_bytes).sum::<u64>()
            + self.loops.iter().map(LoopRunner::held_bytes).sum::<u64>()
    }

    pub fn staging_bytes(&self) -> u64 {
        self.segments.iter().flatten().map(Plans::staging_bytes).sum()
    }

    pub fn draws(&mut self) -> impl Iterator<Item = &mut Draws> {
        let loops = self.loops.iter_mut().filter_map(|runner| Some(&mut runner.sunk.as_mut()?.draws));
        self.segments.iter_mut().flatten().map(|plans| &mut plans.draws).chain(loops)
    }

    /// Checks a run's inputs against the model's declarations, and notes their types.
    fn bind(&mut self, given: RunInputs<'_>, state: &[(Arc<str>, TensorType)]) -> Result<()> {
        let outline = &*self.outline;
        given.check_names(outline.inputs.iter().map(ModelInput::name))?;
        let input = |position, name: &str| given.get(position, name).expect("the names were checked");
        let latest = if self.has_real_inputs { &*self.inputs } else { &[] };
        if self.has_real_inputs && latest.iter().enumerate().all(|(at, (name, ty))| input(at, name).fits(ty))
        {
            return Ok(());
        }
        let mut inputs = Vec::new();
        for (position, declared) in outline.inputs.iter().enumerate() {
            let (name, latest) = (declared.name(), latest.get(position).map(|(_, ty)| ty));
            latest.filter(|_| outline.is_fixed).map_or(Ok(()), |ty| input(position, name).check(name, ty))?;
            inputs.push((name.to_owned(), type_of(input(position, name), declared, latest)?));
        }
        let types =
            inputs.iter().map(|(name, ty)| (&**name, ty)).chain(state.iter().map(|(name, ty)| (&**name, ty)));
        let examples = types.map(|(name, ty)| Example { name, ty: ty.clone(), bytes: None }).collect();
        outline.binder.input_types(&Bindings { dims: &[], examples })?;
        (self.inputs, self.has_real_inputs) = (inputs.into(), true);
        Ok(())
    }

    /// The slots for a run. They are new once many runs in a row have needed far less than they hold.
    fn take_slots(&mut self) -> Vec<Datum> {
        let used = self.slots.iter().map(Datum::used_bytes).sum::<u64>()
            + self.loops.iter().map(LoopRunner::used_bytes).sum::<u64>();
        if self.shrink.note(used, self.held_bytes()).is_some() {
            self.slots.clear();
            self.loops.iter_mut().for_each(LoopRunner::release);
        }
        self.slots.resize_with(self.outline.stages.slots, Datum::default);
        std::mem::take(&mut self.slots)
    }
}

impl Executable {
    /// Runs the prelude, if there is one, and then calls `finish` with the inputs of the last segment.
    #[inline]
    pub(super) fn after_prelude<T>(
        &mut self,
        given: RunInputs<'_>,
        shuffle: Option<u64>,
        finish: impl FnOnce(&mut Self, RunInputs<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(prelude) = &mut self.prelude else { return finish(self, given) };
        prelude.bind(given, &self.plans.shared.state)?;
        let (outline, inputs) = (Arc::clone(&prelude.outline), Arc::clone(&prelude.inputs));
        let mut values = Values { given, inputs: &inputs, slots: prelude.take_slots() };
        let outcome = self
            .run_stages(&outline.stages, &mut values, shuffle)
            .and_then(|()| finish(self, values.as_inputs(&outline.stages.last_inputs)?));
        if let Some(prelude) = &mut self.prelude {
            prelude.slots = values.slots;
        }
        outcome
    }

    fn run_stages(&mut self, stages: &Stages, values: &mut Values<'_>, shuffle: Option<u64>) -> Result<()> {
        let shared = &*self.plans.shared;
        let features = self.features.as_mut().ok_or_else(super::only_on_loan)?;
        self.state.prepare(&shared.device, self.sink_size)?;
        for (tensor, slot) in self.state.tensors.iter().zip(&stages.state) {
            if let &Some(slot) = slot {
                tensor.read_into(values.slots[slot].reuse_for(tensor.ty())?.bytes_mut())?;
            }
        }
        let Prelude { segments, loops, outputs, .. } =
            self.prelude.as_deref_mut().expect("stages are a prelude's");
        let mut runner = StageRunner {
            values,
            segments,
            loops,
            outputs,
            resources: stages::Resources {
                device: &shared.device,
                streams: &mut self.streams,
                features,
                user: self.id,
                launch: Launch { steps: 1, shuffle, before_update: None, tracer: self.tracer.clone() },
                stop: shared.options.stop.as_deref(),
            },
        };
        runner.run(&stages.list).inspect_err(|_| self.results.made_in = None)
    }
}
