//! From a model that is cut to an executable.

use std::sync::Arc;

use super::loops::LoopRunner;
use super::sunk_loop::SunkLoop;
use super::{Outline, Prelude};
use crate::compile::{PlanCache, Source};
use crate::device::Device;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::{Bindings, Dim, InputBinder, Model, ModelInput};
use crate::ir::Alias;
use crate::passes::Specializer;
use crate::passes::partition::{Partition, SegmentModel};
use crate::runtime::compile::Setup;
use crate::runtime::draws::Draws;
use crate::runtime::plans::Plans;
use crate::runtime::shared::Shared;
use crate::runtime::shrink::ShrinkPolicy;
use crate::runtime::trial::TRIALS;
use crate::runtime::{CompileOptions, Executable, Sink};
use crate::tensor::{Tensor, TensorType, Tensors};

impl Setup {
    /// The last segment is the executable's own model, and the rest is its prelude.
    pub(in crate::runtime) fn segmented(mut self, model: &Model, partition: Partition) -> Result<Executable> {
        let binder = InputBinder::new(model, &self.options.specializer.constants)?;
        let constants = std::mem::take(&mut self.options.specializer.constants);
        let (examples, sink) = (std::mem::take(&mut self.options.examples), self.options.sink.take());
        let aliases = self.options.aliases.clone();
        let is_given = |input: &&ModelInput| {
            constants.get(input.name()).is_none() && aliases.iter().all(|alias| alias.input != input.name())
        };
        let declared: Vec<_> = model.inputs().iter().filter(is_given).cloned().collect();
        check_outputs(model, &aliases, sink.as_ref())?;
        sink.iter().try_for_each(|sink| check_containers(sink, &self.device))?;

        let dims = self.options.dims.clone();
        let bindings = Bindings { dims: &dims, ..Bindings::from(&examples) };
        let start = first_state(&binder, &aliases, &bindings, &examples)?;
        let is_fixed = self.options.further_plans.take_if(|plans| *plans == 0).is_some();
        if is_fixed {
            binder.input_types(&bindings)?;
        }
        let inputs = first_inputs(&binder, &declared, &bindings)?;
        let is_real = |input: &ModelInput| matches!(binder.input_type(input.name(), &bindings), Ok(Some(_)));
        let has_real_inputs = declared.iter().all(is_real);

        let options = &mut self.options;
        options.stop = options.stop.take().or_else(|| sink.as_ref()?.stop.clone());
        let (sink_size, is_fed) = sink.as_ref().map_or((1, false), |sink| (sink.size, sink.feed.is_some()));
        let mut segments = Vec::new();
        for segment in partition.segments {
            segments.push(
                self.earlier_segment(segment, Vec::new()).map(|shared| Plans::new(shared, Draws::default())),
            );
        }
        let mut loops = Vec::new();
        for body in partition.bodies {
            let shared = body.and_then(|body| self.earlier_segment(body.step, body.aliases).ok());
            loops.push(LoopRunner::new(shared.map(|shared| SunkLoop::new(shared, Draws::default()))));
        }
        // A loop may never end, and a feed's examples are made up.
        let given: Tensors = declared
            .iter()
            .filter_map(|input| Some((input.name(), examples.get(input.name())?.clone())))
            .collect();
        let can_run = loops.is_empty() && !is_fed && given.len() == declared.len();
        let outline = Outline { stages: partition.stages, binder, inputs: declared, is_fixed, sink };
        let prelude = Prelude {
            outline: outline.into(),
            inputs,
            has_real_inputs,
            segments,
            loops,
            slots: Vec::new(),
            outputs: Vec::new(),
            shrink: ShrinkPolicy::new(),
        };

        let source = Source {
            specializer: Specializer::for_segment(partition.last, self.options.specializer.clone())?,
            aliases,
        };
        let first = self.empty_plan()?;
        let mut executable = self.executable(first, Some(source), start)?;
        (executable.prelude, executable.sink_size) = (Some(prelude.into()), sink_size);
        if can_run {
            executable.prepare_named(&given)?;
        }
        Ok(executable)
    }

    fn earlier_segment(&self, segment: SegmentModel, aliases: Vec<Alias>) -> Result<Arc<Shared>> {
        let specializer = Specializer::for_segment(segment, self.options.specializer.clone())?;
        let is_given = |input: &&ModelInput| aliases.iter().all(|alias| alias.input != input.name());
        let inputs = specializer.inputs().iter().filter(is_given).cloned().collect();
        let options =
            CompileOptions { aliases: Vec::new(), init: None, trace_points: None, ..self.options.clone() };
        Ok(Arc::new(Shared {
            device: self.device.clone(),
            target: self.target.clone(),
            cache: PlanCache::new(options.further_plans.map(|further| further.saturating_add(1))),
            options,
            streams: self.streams,
            source: Some(Source { specializer, aliases }),
            inputs,
            state: Vec::new(),
            sink_ports: None,
        }))
    }
}

/// Fails unless the pairs and the sink name outputs of the model.
fn check_outputs(model: &Model, aliases: &[Alias], sink: Option<&Sink>) -> Result<()> {
    let collected = sink.iter().flat_map(|sink| {
        let arrays = sink.arrays.iter().map(|(name, _)| name);
        arrays.chain(sink.queues.iter().flat_map(|(names, _)| names)).chain(&sink.until)
    });
    let outputs: Vec<_> = model.output_names().collect();
    for name in aliases.iter().map(|alias| &alias.output).chain(collected) {
        ensure!(
            outputs.contains(&name.as_str()),
            "there is no output {name:?} to use; there are {outputs:?}"
        );
    }
    Ok(())
}

fn check_containers(sink: &Sink, device: &Device) -> Result<()> {
    sink.check_distinct()?;
    sink.arrays.iter().try_for_each(|(_, array)| device.check_owns("array", array.device()))?;
    let queues = sink.queues.iter().map(|(names, queue)| (queue, names));
    for (queue, names) in queues.chain(sink.feed.iter().map(|(queue, names)| (queue, names))) {
        device.check_owns("queue", queue.device())?;
        let held = queue.types().len();
        ensure!(names.len() == held, "the queue's items have {held} tensor(s), for {names:?}");
    }
    Ok(())
}

/// Each piece's example, or else zeros.
fn first_state(
    binder: &InputBinder,
    aliases: &[Alias],
    bindings: &Bindings<'_>,
    examples: &Tensors,
) -> Result<Tensors> {
    let piece = |Alias { input, .. }: &Alias| {
        let ty = binder.input_type(input, bindings)?;
        let ty = ty.ok_or_else(|| {
            invalid!("{input:?} is state, so give its lengths or an example when compiling")
        })?;
        let value = examples.get(input).cloned().map_or_else(|| Tensor::zeros(&ty), Ok);
        Ok((input.clone(), value.context(|| format!("{input:?}"))?))
    };
    aliases.iter().map(piece).collect()
}

/// The types of the inputs, with made-up lengths where `bindings` have none. There are none if even a rank is open.
fn first_inputs(
    binder: &InputBinder,
    declared: &[ModelInput],
    bindings: &Bindings<'_>,
) -> Result<Arc<[(String, TensorType)]>> {
    let is_leading = |name: &str| {
        declared.iter().any(|input| matches!(input.dims(), Some([Dim::Symbol(first), ..]) if first == name))
    };
    let made_up = binder.unbound_dims(bindings)?.into_iter();
    let made_up = made_up.map(|name| (name.to_owned(), TRIALS[0][usize::from(!is_leading(name))]));
    let dims: Vec<_> = bindings.dims.iter().cloned().chain(made_up).collect();
    let bindings = Bindings { dims: &dims, ..bindings.clone() };
    let typed = |input: &ModelInput| {
        Ok(binder.input_type(input.name(), &bindings)?.map(|ty| (input.name().to_owned(), ty)))
    };
    Ok(declared.iter().map(typed).collect::<Result<Option<_>>>()?.unwrap_or_default())
}
