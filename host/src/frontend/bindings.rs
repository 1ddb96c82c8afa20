//! Binds a model's symbolic dimensions.

use std::collections::{BTreeSet, HashMap};

use super::{Dim, Model, ModelInput};
use crate::error::{Context, Result, ensure, invalid};
use crate::limits;
use crate::passes::training::LABEL;
use crate::tensor::{DType, Tensor, TensorType, Tensors};

/// What the caller says about a model's inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bindings {
    pub dims: Vec<(String, usize)>,
    /// Inputs like those that will be run.
    pub examples: Tensors,
    /// Inputs that become constants.
    pub constants: Tensors,
    pub folding_limit: Option<u64>,
}

impl Bindings {
    /// The constant or the example for an input.
    pub(crate) fn given(&self, name: &str) -> Option<&Tensor> {
        self.constants.get(name).or(self.examples.get(name))
    }

    pub(crate) fn folding_limit(&self, model: &Model) -> u64 {
        let weights = model.weights.iter().map(|(_, weight)| weight.ty());
        let given = weights.chain(self.constants.iter().map(|(_, constant)| constant.ty()));
        self.folding_limit.unwrap_or_else(|| limits::folded_bytes(given.map(|ty| ty.bytes() as u64).sum()))
    }

    /// The type of each of the model's inputs.
    pub fn input_types(&self, model: &Model) -> Result<Vec<TensorType>> {
        let lengths = self.symbol_lengths(model)?;
        let unbound: BTreeSet<_> = symbols(model).filter(|symbol| !lengths.contains_key(symbol)).collect();
        let unbound = Vec::from_iter(unbound);
        ensure!(
            unbound.is_empty(),
            "the dimensions {unbound:?} are unbound: give their lengths, or the inputs"
        );
        let length = |dim: &Dim| match dim {
            Dim::Fixed(len) => *len,
            Dim::Symbol(symbol) => lengths[symbol.as_str()],
        };
        let input_type = |input: &ModelInput| {
            if let Some(tensor) = self.given(&input.name) {
                return Ok(tensor.ty().clone());
            }
            if model.objective.is_some() && input.name == LABEL {
                // The objective replaces this, once it knows the shape of the prediction.
                return TensorType::new(input.dtype, []);
            }
            let dims = input
                .dims()
                .ok_or_else(|| invalid!("the model states no shape for it, so give it when compiling"))?;
            TensorType::new(input.dtype, dims.iter().map(length).collect::<Vec<_>>())
        };
        model
            .inputs
            .iter()
            .map(|input| input_type(input).context(|| format!("input {:?}", input.name)))
            .collect()
    }

    fn symbol_lengths<'a>(&'a self, model: &'a Model) -> Result<HashMap<&'a str, usize>> {
        // Each symbol's length, and what said so.
        let mut lengths = HashMap::new();
        for (name, len) in &self.dims {
            ensure!(symbols(model).any(|symbol| symbol == name), "no input has a dimension named {name:?}");
            lengths.insert(name.as_str(), (*len, "the options".to_owned()));
        }
        let find = model.input_finder();
        for (name, tensor) in self.examples.iter().chain(self.constants.iter()) {
            let input = find(name)?;
            let is_soft_label = model.objective.is_some() && name == LABEL && tensor.dtype() == DType::F32;
            ensure!(
                is_soft_label || input.admits(tensor.ty()),
                "input {name:?} is {}, but the model takes {input}",
                tensor.ty()
            );
            for (dim, &len) in input.dims().unwrap_or_default().iter().zip(tensor.shape()) {
                let Dim::Symbol(symbol) = dim else { continue };
                let (bound, source) = lengths.entry(symbol).or_insert((len, format!("input {name:?}")));
                ensure!(
                    *bound == len,
                    "dimension {symbol:?} is {len} in input {name:?}, but {bound} in {source}"
                );
            }
        }
        Ok(lengths.into_iter().map(|(symbol, (len, _))| (symbol, len)).collect())
    }
}

fn symbols(model: &Model) -> impl Iterator<Item = &str> {
    let dims = model.inputs.iter().flat_map(|input| input.dims().unwrap_or_default());
    dims.filter_map(|dim| if let Dim::Symbol(symbol) = dim { Some(symbol.as_str()) } else { None })
}
