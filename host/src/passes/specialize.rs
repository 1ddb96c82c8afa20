//! Turns a model into a program for particular shapes.
//!
//! What depends on no shape is done once, by [`Specializer::new`]. Each new shape repeats only the shape rules, the
//! folding of shape arithmetic, and the passes over the program.

mod indexed;
#[cfg(test)]
mod tests;

pub(super) use indexed::{IndexedModel, Origins};

use super::partition::SegmentModel;
use super::{channels, decoder_idioms, epilogue, gates, idioms, quantized, simplify, weight_only};
use crate::error::{Error, Result, ensure, invalid};
use crate::frontend::{Bindings, Example, InputBinder, Model, ModelInput};
use crate::ir::{CacheUser, Constant, ConstantFolder, FoldCache, Function, Op, Program, Value};
use crate::limits;
use crate::tensor::{Tensor, TensorType, Tensors};

/// What holds for every shape of one compiled model.
#[derive(Clone, Debug, Default)]
pub(crate) struct SpecializerOptions {
    /// Inputs that become constants.
    pub constants: Tensors,
    /// The bytes that folding may make for one program.
    pub folding_limit: Option<u64>,
    pub fuses: bool,
    /// Whether what it fuses is to suit a microcontroller's kernels.
    pub is_for_chip: bool,
    /// Whether it may fuse into primitives that only the CPU has kernels for.
    pub is_for_cpu: bool,
    /// As [`Program::traced`].
    pub traced: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum SpecializeError {
    /// A shape depends on the values of an input, and the bindings lack them.
    NeedsValues(Error),
    Failed(Error),
}

impl From<Error> for SpecializeError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<SpecializeError> for Error {
    fn from(error: SpecializeError) -> Self {
        let (SpecializeError::NeedsValues(error) | SpecializeError::Failed(error)) = error;
        error
    }
}

/// A model that is ready to be specialised to any shapes, from any thread.
#[derive(Debug)]
pub(crate) struct Specializer {
    model: Model,
    binder: InputBinder,
    indexed: IndexedModel,
    folds: FoldCache,
    /// Each program starts with a clone, so that what was folded once counts towards its folding limit.
    folder: ConstantFolder,
    fuses: bool,
    is_for_chip: bool,
    is_for_cpu: bool,
    traced: Vec<String>,
    /// The positions of the inputs that are sure to be pinned.
    settings: Vec<usize>,
}

impl Specializer {
    pub fn new(mut model: Model, options: SpecializerOptions) -> Result<Self> {
        let SpecializerOptions { constants, folding_limit, fuses, is_for_chip, is_for_cpu, traced } = options;
        let binder = InputBinder::new(&model, &constants)?;
        model.inputs.retain(|input| constants.get(&input.name).is_none());
        model.weights.extend(constants.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone().into())));
        let weight_bytes = model.weights.iter().map(|(_, weight)| weight.ty().bytes() as u64).sum();
        let folding_limit = folding_limit.unwrap_or_else(|| limits::folded_bytes(weight_bytes));
        let folder = simplify::for_compiling(&mut model, ConstantFolder::new(folding_limit), fuses)?;
        let indexed = IndexedModel::new(&model);
        Ok(Self {
            model,
            binder,
            indexed,
            folds: FoldCache::default(),
            folder,
            fuses,
            is_for_chip,
            is_for_cpu,
            traced,
            settings: Vec::new(),
        })
    }

    /// For one segment of a model. The `options` have no constants, as those are among its weights by now.
    pub fn for_segment(
        SegmentModel { model, settings }: SegmentModel,
        options: SpecializerOptions,
    ) -> Result<Self> {
        let specializer = Self::new(model, options)?;
        Ok(Self { binder: specializer.binder.admitting_any_type(), settings, ..specializer })
    }

    /// The model's inputs, but for those that have become constants.
    pub fn inputs(&self) -> &[ModelInput] {
        &self.model.inputs
    }

    /// Every constant that it keeps alive. Several may share their [stored](Constant::stored) elements.
    pub fn constants(&self) -> Vec<Constant> {
        let weights = self.model.weights.iter().map(|(_, weight)| weight.clone());
        weights.chain(self.folds.constants()).collect()
    }

    /// The symbolic dimensions that `bindings` gives no length, in alphabetical order.
    pub fn unbound_dims(&self, bindings: &Bindings<'_>) -> Result<Vec<&str>> {
        self.binder.unbound_dims(bindings)
    }

    /// Whether an input has neither a declared rank nor an example.
    pub fn lacks_rank(&self, bindings: &Bindings<'_>) -> bool {
        let is_given =
            |input: &ModelInput| bindings.examples.iter().any(|example| example.name == input.name);
        self.inputs()
            .iter()
            .any(|input| input.dims().is_none() && !is_given(input) && !self.binder.is_label(input))
    }

    pub fn specialize(&self, bindings: &Bindings<'_>) -> Result<Program, SpecializeError> {
        let types = self.binder.input_types(bindings)?;
        let mut pinned = Vec::new();
        for &position in &self.settings {
            let example = bindings.example(self.inputs()[position].name());
            pinned.extend(example.map_or(Ok(None), Example::values)?.map(|values| (position, values)));
        }
        let cache = self.folds.begin_program();
        let mut program = self.empty_program(&cache, pinned);
        let result = self.build(&mut program, &cache, &types, bindings);
        // Even a program that failed has folded something.
        cache.finish(&program);
        if let Err(SpecializeError::Failed(_)) = result {
            self.binder.check_consistent(bindings)?;
        }
        result.map(|()| program)
    }

    fn empty_program(&self, cache: &CacheUser, pinned: Vec<(usize, Tensor)>) -> Program {
        let mut program = Program::new(self.folder.clone().with_cache(cache.clone()));
        program.pinned = pinned;
        program.is_fused = self.fuses;
        program.traced.clone_from(&self.traced);
        program
    }

    fn build(
        &self,
        program: &mut Program,
        cache: &CacheUser,
        types: &[TensorType],
        bindings: &Bindings<'_>,
    ) -> Result<(), SpecializeError> {
        let origins = loop {
            let error = match self.indexed.expand(&self.model.nodes, types, program) {
                Ok(origins) => break origins,
                Err(error) => error,
            };
            // If a shape depends on the values of an input, fix those to its example and start again. Only a training
            // step, which cannot be cut into segments, folds anything on the way from the one to the other.
            let can_pin = |&value: &Value| self.model.objective.is_some() || is_input_or_cast(program, value);
            let Some(missing) = program.missing.filter(can_pin) else { return Err(error.into()) };
            let pinned = pin_inputs(program, missing, bindings, &error)?;
            *program = self.empty_program(cache, pinned);
        };
        if self.model.objective.is_none() {
            self.check_output_types(program)?;
        }
        let fuses_for_cpu = self.fuses && self.is_for_cpu && self.model.objective.is_none();
        if fuses_for_cpu {
            channels::fuse(program)?;
        }
        if self.fuses {
            // This prunes too.
            idioms::fuse(program);
        } else {
            program.prune();
        }
        // An idiom has a cheaper gradient than its parts, but a fused product would hide what gradients need.
        if let Some(objective) = &self.model.objective {
            let describe = |value| match self.model.nodes.get(origins.node_of(value)) {
                Some(node) => node.describe(),
                None => "the loss".to_owned(),
            };
            let outputs = objective.append(program, bindings, &describe)?;
            program.outputs = self.model.output_names().map(str::to_owned).zip(outputs).collect();
            program.prune();
        }
        if self.fuses && self.is_for_chip {
            quantized::fuse_for_chip(program, epilogue::fuse)?;
        } else if self.fuses {
            quantized::fuse_around(program, epilogue::fuse)?;
            weight_only::fuse(program);
        }
        if fuses_for_cpu {
            decoder_idioms::fuse(program);
            gates::fold(program);
        }
        Ok(())
    }

    fn check_output_types(&self, program: &Program) -> Result<()> {
        for ((name, declared), &(_, value)) in self.model.outputs.iter().zip(&program.outputs) {
            let dtype = program.ty(value).dtype();
            ensure!(
                declared.is_none_or(|declared| declared == dtype),
                "output {name:?} is {dtype}, unlike its declaration"
            );
        }
        Ok(())
    }
}

/// A half-precision input is cast before any definition sees it.
fn is_input_or_cast(program: &Program, value: Value) -> bool {
    program.producer(value).map(|at| &program.instructions[at]).is_none_or(|inst| {
        matches!(inst.op, Op::Map(Function::Cast(_))) && program.producer(inst.inputs[0]).is_none()
    })
}

/// The program's pinned inputs, and those that `missing` depends on with the values of their examples. `error` says
/// which node needs it.
fn pin_inputs(
    program: &Program,
    missing: Value,
    bindings: &Bindings<'_>,
    error: &Error,
) -> Result<Vec<(usize, Tensor)>, SpecializeError> {
    let is_needed = program.live_values([missing]);
    let mut pinned = program.pinned.clone();
    for (position, (name, _)) in
        program.inputs.iter().enumerate().filter(|(_, (_, input))| is_needed[input.0])
    {
        let Some(values) = bindings.example(name).map_or(Ok(None), Example::values)? else {
            let error =
                invalid!("{error}; they depend on the input {name:?}, so give that input when compiling");
            return Err(SpecializeError::NeedsValues(error));
        };
        pinned.push((position, values));
    }
    if pinned.len() == program.pinned.len() {
        return Err(invalid!("{error}, and only a custom operator's kernel makes them").into());
    }
    Ok(pinned)
}
