//! Turns a model into a program for particular shapes.
//!
//! What depends on no shape is done once, by [`Specializer::new`]. Each new shape repeats only the shape rules, the
//! folding of shape arithmetic, and the passes over the program.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{epilogue, idioms, simplify};
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::frontend::operators::Operator;
use crate::frontend::{Bindings, Example, InputBinder, Model, ModelInput, Node};
use crate::ir::{CacheUser, Constant, ConstantFolder, FoldCache, Program, Value};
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
///
/// The model's values are numbered in the order that they are made: inputs, weights, and then each node's outputs.
#[derive(Debug)]
pub(crate) struct Specializer {
    model: Model,
    binder: InputBinder,
    /// The names of the inputs, and then of the weights.
    names: Vec<Arc<str>>,
    /// One for each of the model's nodes.
    nodes: Vec<ResolvedNode>,
    /// The model's [roots](Model::roots), with their numbers.
    roots: Vec<(String, usize)>,
    folds: FoldCache,
    /// It has spent on the weights what every program must count towards the folding limit.
    folder: ConstantFolder,
    fuses: bool,
}

#[derive(Debug)]
struct ResolvedNode {
    operator: Operator,
    /// The numbers of its inputs.
    inputs: SmallVec<[Option<u32>; 4]>,
}

impl Specializer {
    pub fn new(mut model: Model, options: SpecializerOptions) -> Result<Self> {
        let SpecializerOptions { constants, folding_limit, fuses } = options;
        let binder = InputBinder::new(&model, &constants)?;
        model.inputs.retain(|input| constants.get(&input.name).is_none());
        model.weights.extend(constants.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone().into())));
        let weight_bytes = model.weights.iter().map(|(_, weight)| weight.ty().bytes() as u64).sum();
        let folding_limit = folding_limit.unwrap_or_else(|| limits::folded_bytes(weight_bytes));
        let folder = simplify::for_compiling(&mut model, ConstantFolder::new(folding_limit), fuses)?;

        let given =
            model.inputs.iter().map(ModelInput::name).chain(model.weights.iter().map(|(name, _)| &name[..]));
        let made = model.nodes.iter().flat_map(|node| &node.outputs[..node.output_count()]);
        let numbers: HashMap<_, _> = given.clone().chain(made.map(String::as_str)).zip(0u32..).collect();
        let number_of = |name: &String| (!name.is_empty()).then(|| numbers[name.as_str()]);
        let nodes = model.nodes.iter().map(|node| ResolvedNode {
            operator: Operator::of(node, model.dialect),
            inputs: node.inputs.iter().map(number_of).collect(),
        });
        Ok(Self {
            binder,
            names: given.map(Arc::from).collect(),
            nodes: nodes.collect(),
            roots: model.roots().into_iter().map(|name| (name.to_owned(), numbers[name] as usize)).collect(),
            model,
            folds: FoldCache::default(),
            folder,
            fuses,
        })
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

    pub fn specialize(&self, bindings: &Bindings<'_>) -> Result<Program, SpecializeError> {
        let types = self.binder.input_types(bindings)?;
        let cache = self.folds.begin_program();
        let mut program = self.empty_program(&cache, Vec::new());
        let result = self.build(&mut program, &cache, &types, bindings);
        // Even a program that failed has folded something.
        cache.finish(&program);
        result.map(|()| program)
    }

    fn empty_program(&self, cache: &CacheUser, pinned: Vec<(usize, Tensor)>) -> Program {
        let mut program = Program::new(self.folder.clone().with_cache(cache.clone()));
        program.reserve(self.names.len(), self.nodes.len());
        program.pinned = pinned;
        program.is_fused = self.fuses;
        program
    }

    fn build(
        &self,
        program: &mut Program,
        cache: &CacheUser,
        types: &[TensorType],
        bindings: &Bindings<'_>,
    ) -> Result<(), SpecializeError> {
        let node_starts = loop {
            let error = match self.expand(program, types) {
                Ok(node_starts) => break node_starts,
                Err(error) => error,
            };
            // If a shape depends on the values of some inputs, fix those to their examples and start again.
            let Some(missing) = program.missing else { return Err(error.into()) };
            let pinned = pin_inputs(program, missing, bindings, &error)?;
            *program = self.empty_program(cache, pinned);
        };
        program.prune();
        if self.fuses {
            idioms::fuse(program);
        }
        // An idiom has a cheaper gradient than its parts, but a fused product would hide what gradients need.
        if let Some(objective) = &self.model.objective {
            let describe = |value| self.describe_origin(&node_starts, value);
            let outputs = objective.append(program, bindings, &describe)?;
            program.outputs = self.model.output_names().map(str::to_owned).zip(outputs).collect();
            program.prune();
        }
        if self.fuses {
            epilogue::fuse(program)?;
        }
        Ok(())
    }

    /// Spells out every node, and makes the roots the program's outputs. Returns the first value that each node
    /// could have added, and then the first after them all.
    fn expand(&self, program: &mut Program, types: &[TensorType]) -> Result<Vec<Value>> {
        let (input_names, weight_names) = self.names.split_at(types.len());
        let mut values = Vec::with_capacity(self.names.len() + self.nodes.len());
        for (name, ty) in input_names.iter().zip(types) {
            let input = program.add_variable(name, ty.clone());
            program.inputs.push((name.to_string(), input));
            values.push(input);
        }
        for (position, tensor) in program.pinned.clone() {
            values[position] = program.add_constant(&input_names[position], tensor);
        }
        for (name, (_, weight)) in weight_names.iter().zip(&self.model.weights) {
            values.push(program.add_constant(name, weight.clone()));
        }

        let mut node_starts = Vec::with_capacity(self.nodes.len() + 1);
        let mut inputs = Vec::new();
        for (node, resolved) in self.model.nodes.iter().zip(&self.nodes) {
            node_starts.push(Value(program.value_count()));
            inputs.clear();
            inputs.extend(resolved.inputs.iter().map(|input| input.map(|number| values[number as usize])));
            resolved.operator.expand(node, program, &inputs, &mut values).context(|| node.describe())?;
        }
        node_starts.push(Value(program.value_count()));

        program.outputs = self.roots.iter().map(|(name, number)| (name.clone(), values[*number])).collect();
        if self.model.objective.is_none() {
            self.check_output_types(program)?;
        }
        Ok(node_starts)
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

    /// Describes the node that made `value`, which is the output of an instruction.
    fn describe_origin(&self, node_starts: &[Value], value: Value) -> String {
        let position = node_starts.partition_point(|&start| start <= value) - 1;
        self.model.nodes.get(position).map_or_else(|| "the loss".to_owned(), Node::describe)
    }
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
