//! Binds a model's symbolic dimensions, to give each input a type.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use super::{Dim, Model, ModelInput};
use crate::error::{Context, Result, ensure, invalid};
use crate::tensor::{DType, Shape, Tensor, TensorType, Tensors};

/// What the caller says about a model's inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bindings<'a> {
    /// The lengths of symbolic dimensions.
    pub dims: &'a [(String, usize)],
    pub examples: Vec<Example<'a>>,
}

/// An input like the one that will be run.
#[derive(Clone, Debug)]
pub(crate) struct Example<'a> {
    pub name: &'a str,
    pub ty: TensorType,
    /// The elements, if they are at hand. They are read only if a shape depends on them.
    pub bytes: Option<&'a [u8]>,
}

impl<'a> From<&'a Tensors> for Bindings<'a> {
    fn from(tensors: &'a Tensors) -> Self {
        let example = |(name, tensor): (_, &'a Tensor)| Example {
            name,
            ty: tensor.ty().clone(),
            bytes: Some(tensor.bytes()),
        };
        Self { dims: &[], examples: tensors.iter().map(example).collect() }
    }
}

impl Bindings<'_> {
    pub fn example(&self, name: &str) -> Option<&Example<'_>> {
        self.examples.iter().find(|example| example.name == name)
    }
}

impl Example<'_> {
    /// A copy of the elements, if they are at hand.
    pub fn values(&self) -> Result<Option<Tensor>> {
        self.bytes.map(|bytes| Tensor::from_bytes(&self.ty, bytes)).transpose()
    }
}

/// Checks [`Bindings`] against the inputs that a model declares.
#[derive(Debug)]
pub(crate) struct InputBinder {
    inputs: Vec<ModelInput>,
    positions: HashMap<String, usize>,
    /// The types of the inputs that have become constants, by position. They still bind their dimensions.
    constants: BTreeMap<usize, TensorType>,
    /// To tell a caller who gives one as an input.
    weight_names: HashSet<String>,
    /// In a training step, the name of the label.
    label: Option<String>,
    admits_any_type: bool,
}

/// The length of each symbolic dimension so far, and what gave it.
type Lengths<'a> = BTreeMap<&'a str, (usize, Source<'a>)>;

#[derive(Clone, Copy)]
enum Source<'a> {
    Options,
    Input(&'a str),
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Options => f.write_str("the options"),
            Self::Input(name) => write!(f, "input {name:?}"),
        }
    }
}

impl InputBinder {
    pub fn new(model: &Model, constants: &Tensors) -> Result<Self> {
        let mut binder = Self {
            inputs: model.inputs.clone(),
            positions: model.inputs.iter().map(|input| input.name.clone()).zip(0..).collect(),
            constants: BTreeMap::new(),
            weight_names: model.weights.iter().map(|(name, _)| name.clone()).collect(),
            label: model.objective.as_ref().map(|objective| objective.label().to_owned()),
            admits_any_type: false,
        };
        for (name, tensor) in constants.iter() {
            binder.constants.insert(binder.position(name)?, tensor.ty().clone());
        }
        binder.lengths(&Bindings::default())?;
        Ok(binder)
    }

    /// For a segment, whose inputs have no declarations.
    pub fn admitting_any_type(self) -> Self {
        Self { admits_any_type: true, ..self }
    }

    /// The input of this name.
    pub fn find(&self, name: &str) -> Result<&ModelInput> {
        Ok(&self.inputs[self.position(name)?])
    }

    /// The symbolic dimensions that `bindings` gives no length, in alphabetical order.
    pub fn unbound_dims(&self, bindings: &Bindings<'_>) -> Result<Vec<&str>> {
        Ok(self.missing_from(&self.lengths(bindings)?))
    }

    /// The type of each input that is not a constant.
    pub fn input_types(&self, bindings: &Bindings<'_>) -> Result<Vec<TensorType>> {
        let lengths = self.lengths(bindings)?;
        let unbound = self.missing_from(&lengths);
        ensure!(
            unbound.is_empty(),
            "the dimensions {unbound:?} are unbound: give their lengths, or the inputs"
        );
        let mut given = vec![None; self.inputs.len()];
        for example in &bindings.examples {
            given[self.position(example.name)?] = Some(&example.ty);
        }
        let mut types = Vec::new();
        for (position, input) in self.inputs.iter().enumerate() {
            match given[position] {
                _ if self.constants.contains_key(&position) => (),
                Some(ty) => types.push(ty.clone()),
                None => {
                    types.push(self.declared_type(input, &lengths).context(|| Source::Input(&input.name))?)
                }
            }
        }
        Ok(types)
    }

    /// The type of one input, if `bindings` give all of its dimensions.
    pub fn input_type(&self, name: &str, bindings: &Bindings<'_>) -> Result<Option<TensorType>> {
        let (input, lengths) = (self.find(name)?, self.lengths(bindings)?);
        let is_bound =
            |dim: &Dim| !matches!(dim, Dim::Symbol(symbol) if !lengths.contains_key(symbol.as_str()));
        match bindings.example(name) {
            Some(example) => Ok(Some(example.ty.clone())),
            None if !input.dims().is_some_and(|dims| dims.iter().all(is_bound)) => Ok(None),
            None => self.declared_type(input, &lengths).context(|| Source::Input(name)).map(Some),
        }
    }

    fn position(&self, name: &str) -> Result<usize> {
        if let Some(&position) = self.positions.get(name) {
            return Ok(position);
        }
        ensure!(
            !self.weight_names.contains(name),
            "{name:?} is a weight of the model, and cannot be given as an input"
        );
        let names: Vec<_> = self.inputs.iter().map(ModelInput::name).collect();
        Err(invalid!("the model has no input {name:?}; it takes {names:?}"))
    }

    pub fn is_label(&self, input: &ModelInput) -> bool {
        self.label.as_ref() == Some(&input.name)
    }

    fn declared_type(&self, input: &ModelInput, lengths: &Lengths<'_>) -> Result<TensorType> {
        if self.is_label(input) {
            // The objective replaces this, once it knows the shape of the prediction.
            return TensorType::new(input.dtype, []);
        }
        let dims = input
            .dims()
            .ok_or_else(|| invalid!("the model states no shape for it, so give it when compiling"))?;
        let length = |dim: &Dim| match dim {
            Dim::Fixed(len) => *len,
            Dim::Symbol(symbol) => lengths[symbol.as_str()].0,
        };
        TensorType::new(input.dtype, dims.iter().map(length).collect::<Shape>())
    }

    /// Fails if two inputs give one symbol different lengths, which explains why a model's shapes do not match.
    pub fn check_consistent(&self, bindings: &Bindings<'_>) -> Result<()> {
        self.bind_all(bindings, true).map(drop)
    }

    fn lengths<'a>(&'a self, bindings: &Bindings<'a>) -> Result<Lengths<'a>> {
        self.bind_all(bindings, false)
    }

    fn bind_all<'a>(&'a self, bindings: &Bindings<'a>, is_strict: bool) -> Result<Lengths<'a>> {
        let mut lengths = Lengths::new();
        for (name, len) in bindings.dims {
            ensure!(self.symbols().any(|symbol| symbol == name), "no input has a dimension named {name:?}");
            lengths.insert(name, (*len, Source::Options));
        }
        for example in &bindings.examples {
            self.bind(self.find(example.name)?, &example.ty, &mut lengths, is_strict)?;
        }
        for (&position, ty) in &self.constants {
            self.bind(&self.inputs[position], ty, &mut lengths, is_strict)?;
        }
        Ok(lengths)
    }

    fn bind<'a>(
        &self,
        input: &'a ModelInput,
        ty: &TensorType,
        lengths: &mut Lengths<'a>,
        is_strict: bool,
    ) -> Result<()> {
        let name = input.name();
        let is_soft_label = self.is_label(input) && ty.dtype() == DType::F32;
        ensure!(
            self.admits_any_type || is_soft_label || input.admits(ty),
            "input {name:?} is {ty}, but the model takes {input}"
        );
        for (dim, &len) in input.dims().unwrap_or_default().iter().zip(ty.shape()) {
            let Dim::Symbol(symbol) = dim else { continue };
            let (bound, source) = *lengths.entry(symbol).or_insert((len, Source::Input(name)));
            // Exporters give unrelated axes one name. A 1 is still refused, since it would broadcast unnoticed.
            let may_differ = !is_strict && matches!(source, Source::Input(_)) && bound != 1 && len != 1;
            ensure!(
                bound == len || may_differ,
                "dimension {symbol:?} is {len} in input {name:?}, but {bound} in {source}"
            );
        }
        Ok(())
    }

    fn symbols(&self) -> impl Iterator<Item = &str> {
        let dims = self.inputs.iter().flat_map(|input| input.dims().unwrap_or_default());
        dims.filter_map(|dim| if let Dim::Symbol(symbol) = dim { Some(symbol.as_str()) } else { None })
    }

    fn missing_from(&self, lengths: &Lengths<'_>) -> Vec<&str> {
        let missing: BTreeSet<_> = self.symbols().filter(|symbol| !lengths.contains_key(symbol)).collect();
        Vec::from_iter(missing)
    }
}
