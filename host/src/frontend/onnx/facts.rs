//! Works out what holds of each value whatever the lengths of the symbolic dimensions: its elements, its shape, or
//! some of its lengths. All of it comes from spelling nodes out in the IR, as compiling does.

use std::sync::Arc;

use foldhash::HashMap;

use super::trials;
use crate::error::{Context, ErrorKind, Result};
use crate::frontend::operators::Dialect;
use crate::frontend::{Dim, Model, Node};
use crate::ir::{Constant, ConstantFolder, Program};
use crate::tensor::{DType, TensorType};

/// An export folds no tensor of more elements than this, unless the node's own constants have as many.
const GROWTH_LIMIT: usize = 1 << 14;

/// The bytes of tables that a node may fill in when only its types are wanted.
const TABLE_BYTES: u64 = 1 << 20;

/// The length of each axis, where it is known as a number or as one of the inputs' symbols.
pub(crate) type Lengths = Vec<Option<Dim>>;

#[derive(Clone)]
pub(crate) enum Fact {
    Constant(Constant),
    Fixed(TensorType),
    Symbolic(DType, Lengths),
}

impl Fact {
    pub(super) fn new(dtype: DType, lengths: Lengths) -> Self {
        let shape: Option<Vec<_>> = lengths.iter().map(fixed_length).collect();
        match shape.and_then(|shape| TensorType::new(dtype, shape).ok()) {
            Some(ty) => Self::Fixed(ty),
            None => Self::Symbolic(dtype, lengths),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Constant(constant) => constant.ty().dtype(),
            Self::Fixed(ty) => ty.dtype(),
            Self::Symbolic(dtype, _) => *dtype,
        }
    }

    pub fn lengths(&self) -> Lengths {
        match self {
            Self::Symbolic(_, lengths) => lengths.clone(),
            _ => self.shape().into_iter().flatten().map(|&len| Some(len.into())).collect(),
        }
    }

    pub fn shape(&self) -> Option<&[usize]> {
        match self {
            Self::Constant(constant) => Some(constant.ty().shape()),
            Self::Fixed(ty) => Some(ty.shape()),
            Self::Symbolic(..) => None,
        }
    }

    pub fn constant(&self) -> Option<&Constant> {
        if let Self::Constant(constant) = self { Some(constant) } else { None }
    }
}

pub(crate) fn fixed_length(length: &Option<Dim>) -> Option<usize> {
    if let Some(Dim::Fixed(len)) = length { Some(*len) } else { None }
}

/// The facts by the names of the values. A value of which not even the rank is certain has none.
pub(crate) struct Facts(HashMap<String, Fact>);

impl Facts {
    /// All that can be told. Fails if a node's fixed shapes do not match.
    pub fn of(model: &Model) -> Result<Self> {
        let inputs = model.inputs.iter().filter_map(|input| {
            let lengths = input.dims()?.iter().cloned().map(Some).collect();
            Some((input.name().to_owned(), Fact::new(input.dtype(), lengths)))
        });
        Self(inputs.collect()).propagate(model, |node, inputs| {
            if inputs.iter().flatten().all(|input| input.shape().is_some()) {
                let folder = ConstantFolder::new(u64::MAX).leaving_large(growth_limit(inputs));
                if let Some(outputs) = expand(&mut Program::new(folder), model.dialect, node, inputs)? {
                    let unless_widened = |output| unless_widened(output, node, inputs);
                    return Ok(Some(outputs.into_iter().map(unless_widened).collect()));
                }
            }
            Ok(trials::outputs(model.dialect, node, inputs))
        })
    }

    /// Only the values that depend on nothing but weights. They are folded in `program`, and within its limits.
    pub fn of_weights(model: &Model, program: &mut Program) -> Result<Self> {
        Self(HashMap::default()).propagate(model, |node, inputs| expand(program, model.dialect, node, inputs))
    }

    pub fn get(&self, name: &str) -> Option<&Fact> {
        self.0.get(name)
    }

    pub fn constant(&self, name: &str) -> Option<&Constant> {
        self.get(name)?.constant()
    }

    /// Adds the weights, and then what `infer` tells of the outputs of each node whose inputs all have facts.
    fn propagate(
        mut self,
        model: &Model,
        mut infer: impl FnMut(&Node, &[Option<Fact>]) -> Result<Option<Vec<Fact>>>,
    ) -> Result<Self> {
        let weights = model.weights.iter();
        self.0.extend(weights.map(|(name, weight)| (name.clone(), Fact::Constant(weight.clone()))));
        for node in &model.nodes {
            let is_opaque = node.custom.is_some() || node.is_control();
            if is_opaque || !node.input_names().all(|name| self.0.contains_key(name)) {
                continue;
            }
            let inputs = node.inputs.iter().map(|name| self.get(name).filter(|_| !name.is_empty()).cloned());
            let outputs = infer(node, &Vec::from_iter(inputs)).context(|| node.describe())?;
            self.0.extend(node.outputs.iter().cloned().zip(outputs.into_iter().flatten()));
        }
        Ok(self)
    }
}

/// Forgets the elements of a weight that has been dequantised, or cast to a wider type, so that it stays as it is stored.
fn unless_widened(output: Fact, node: &Node, inputs: &[Option<Fact>]) -> Fact {
    let (Some(made), Some(Some(Fact::Constant(stored)))) =
        (output.constant().map(Constant::ty), inputs.first())
    else {
        return output;
    };
    let is_large_cast = node.op_type.starts_with("Cast")
        && made.elements() > GROWTH_LIMIT
        && made.bytes() > stored.ty().bytes();
    if is_large_cast || node.op_type.ends_with("DequantizeLinear") {
        Fact::Fixed(made.clone())
    } else {
        output
    }
}

/// How many elements folding may make of a node with these inputs.
fn growth_limit(inputs: &[Option<Fact>]) -> usize {
    let constants = inputs.iter().flatten().filter_map(Fact::constant);
    let distinct: HashMap<_, _> =
        constants.map(|constant| (constant.id(), constant.ty().elements())).collect();
    distinct.values().sum::<usize>().max(GROWTH_LIMIT)
}

/// The types of the outputs, if the node is valid with these inputs, whose shapes are fixed. Nothing is folded.
pub(crate) fn output_types(
    dialect: Dialect,
    node: &Node,
    inputs: &[Option<Fact>],
) -> Option<Vec<TensorType>> {
    let mut program = Program::new(ConstantFolder::new(TABLE_BYTES).leaving_large(0));
    let outputs = expand(&mut program, dialect, node, inputs).ok()??;
    outputs.iter().map(|output| TensorType::new(output.dtype(), output.shape()?).ok()).collect()
}

/// Spells out a node whose inputs have fixed shapes, and returns the facts of its outputs. There are none if the node
/// is unsupported, or if its shapes depend on values that only a run has.
fn expand(
    program: &mut Program,
    dialect: Dialect,
    node: &Node,
    inputs: &[Option<Fact>],
) -> Result<Option<Vec<Fact>>> {
    let name = Arc::default();
    let add_input = |input: &Option<Fact>| match input.as_ref()? {
        Fact::Constant(constant) => Some(program.add_constant(&name, constant.clone())),
        Fact::Fixed(ty) => Some(program.add_variable(&name, ty.clone())),
        Fact::Symbolic(..) => unreachable!("the shapes are fixed"),
    };
    let inputs: Vec<_> = inputs.iter().map(add_input).collect();
    let outputs = match node.expand(program, dialect, &inputs) {
        Ok(outputs) => outputs,
        Err(error) if program.missing.take().is_some() || error.kind() == ErrorKind::Unsupported => {
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    let fact = |output| match program.constant(output) {
        Some(constant) => Fact::Constant(constant.clone()),
        None => Fact::Fixed(program.ty(output).clone()),
    };
    Ok(Some(outputs.into_iter().map(fact).collect()))
}
