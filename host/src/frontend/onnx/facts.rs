//! Works out what holds of each value whatever the lengths of the symbolic dimensions.

use std::collections::{HashMap, HashSet};

use super::{node, symbolic};
use crate::error::{Context, ErrorKind, Result, unsupported};
use crate::frontend::operators::Dialect;
use crate::frontend::{Dim, Model, Node};
use crate::ir::{ConstantFolder, Program};
use crate::tensor::{DType, Tensor, TensorType};

/// Folding makes no tensor of more elements than this, unless the node's own constants have as many.
const GROWTH_LIMIT: usize = 1 << 14;

/// The length of each axis, where it is known as a number or as one of the inputs' symbols.
pub(crate) type Lengths = Vec<Option<Dim>>;

#[derive(Clone)]
pub(crate) enum Fact {
    Constant(Tensor),
    Fixed(TensorType),
    Symbolic(DType, Lengths),
}

impl Fact {
    pub fn new(dtype: DType, lengths: Lengths) -> Self {
        let fixed = |len: &Option<Dim>| if let &Some(Dim::Fixed(len)) = len { Some(len) } else { None };
        let shape: Option<Vec<_>> = lengths.iter().map(fixed).collect();
        let ty = shape.and_then(|shape| TensorType::new(dtype, shape).ok());
        ty.map_or(Self::Symbolic(dtype, lengths), Self::Fixed)
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Constant(tensor) => tensor.dtype(),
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
            Self::Constant(tensor) => Some(tensor.shape()),
            Self::Fixed(ty) => Some(ty.shape()),
            Self::Symbolic(..) => None,
        }
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Self::Constant(tensor) = self { Some(tensor) } else { None }
    }
}

/// The facts by the names of the values. A value of which not even the rank is certain has none.
pub(crate) struct Facts {
    pub dialect: Dialect,
    values: HashMap<String, Fact>,
}

impl Facts {
    pub fn of(model: &Model) -> Result<Self> {
        if model.objective.is_some() {
            return Err(unsupported!(
                "a training step has no form in ONNX; export the model with its trained weights"
            ));
        }
        if let Some(node) = model.nodes.iter().find(|node| node.custom.is_some()) {
            return Err(unsupported!(
                "{} is a custom operator, and only ONNX's own can be exported",
                node.describe()
            ));
        }
        let mut facts = Self { dialect: model.dialect, values: HashMap::new() };
        for input in &model.inputs {
            let fact =
                input.dims().map(|dims| Fact::new(input.dtype(), dims.iter().cloned().map(Some).collect()));
            facts.values.extend(fact.map(|fact| (input.name().to_owned(), fact)));
        }
        for (name, tensor) in &model.weights {
            facts.add_constant(name, &tensor.values());
        }
        for node in &model.nodes {
            let made = facts.of_outputs(node).context(|| node.describe())?;
            facts.values.extend(node.outputs.iter().cloned().zip(made).filter(|(name, _)| !name.is_empty()));
        }
        Ok(facts)
    }

    pub fn get(&self, name: &str) -> Option<&Fact> {
        self.values.get(name)
    }

    pub fn constant(&self, name: &str) -> Option<&Tensor> {
        self.get(name)?.constant()
    }

    pub fn input(&self, node: &Node, position: usize) -> Option<&Fact> {
        self.get(node::input(node, position)?)
    }

    pub fn add_constant(&mut self, name: &str, tensor: &Tensor) {
        self.values.insert(name.to_owned(), Fact::Constant(tensor.clone()));
    }

    /// The first output that `node` would have with these inputs in place of its own, if it folds.
    pub fn evaluate(&self, node: &Node, inputs: &[&Tensor]) -> Option<Tensor> {
        let inputs: Vec<_> = inputs.iter().map(|&tensor| Some(Fact::Constant(tensor.clone()))).collect();
        self.expand(node, &inputs).ok()??.first()?.constant().cloned()
    }

    /// The facts of the leading outputs, as far as there are any.
    fn of_outputs(&self, node: &Node) -> Result<Vec<Fact>> {
        let inputs: Vec<_> = (0..node.inputs.len()).map(|at| self.input(node, at).cloned()).collect();
        if let ("Shape" | "Size", [Some(Fact::Symbolic(dtype, lengths))]) =
            (node.op_type.as_str(), &inputs[..])
        {
            // The type of the result follows from the rank alone, so any lengths will do to find it.
            let stand_in = Fact::Fixed(TensorType::new(*dtype, vec![1; lengths.len()])?);
            let made = self.expand(node, &[Some(stand_in)])?.unwrap_or_default();
            let constants = made.iter().filter_map(Fact::constant);
            return Ok(constants.map(|tensor| Fact::Fixed(tensor.ty().clone())).collect());
        }
        let is_fixed = |(name, fact): (&String, &Option<Fact>)| {
            name.is_empty() || fact.as_ref().is_some_and(|fact| fact.shape().is_some())
        };
        if node.inputs.iter().zip(&inputs).all(is_fixed)
            && let Some(made) = self.expand(node, &inputs)?
        {
            return Ok(made);
        }
        Ok(symbolic::of_outputs(node, self))
    }

    /// Spells out a node whose inputs have fixed shapes, unless the catalog cannot tell what it makes.
    fn expand(&self, node: &Node, inputs: &[Option<Fact>]) -> Result<Option<Vec<Fact>>> {
        let (name, mut counted) = ("".into(), HashSet::new());
        let constants = node.inputs.iter().zip(inputs).filter(|(name, _)| counted.insert(*name));
        let elements: usize =
            constants.filter_map(|(_, fact)| Some(fact.as_ref()?.constant()?.ty().elements())).sum();
        let mut program =
            Program::new(ConstantFolder::new(u64::MAX).leaving_large(elements.max(GROWTH_LIMIT)));
        let add = |fact: &Option<Fact>| match fact {
            Some(Fact::Constant(tensor)) => Some(program.add_constant(&name, tensor.clone())),
            Some(Fact::Fixed(ty)) => Some(program.add_variable(&name, ty.clone())),
            _ => None,
        };
        let values: Vec<_> = inputs.iter().map(add).collect();
        let made = node.expand(&mut program, self.dialect, &values);
        let fact = |value| {
            program
                .known(value)
                .cloned()
                .map_or_else(|| Fact::Fixed(program.ty(value).clone()), Fact::Constant)
        };
        match made {
            Ok(made) => Ok(Some(made.into_iter().map(fact).collect())),
            Err(error) if program.missing.is_some() || error.kind() == ErrorKind::Unsupported => Ok(None),
            Err(error) => Err(error),
        }
    }
}
