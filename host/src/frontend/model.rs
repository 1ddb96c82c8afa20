//! A model as its author wrote it.

use std::collections::HashSet;
use std::sync::Arc;

use super::operators::Dialect;
use super::{Description, InputBinder, ModelInput, Node, Objective, Provenance, Subgraph, nested_nodes};
use crate::error::{Context, Result};
use crate::ir::{Constant, mark_live};
use crate::tensor::{DType, Tensor, Tensors};

/// A graph of ONNX or TFLite operators with its weights. It is tied to no device and, where it has symbolic
/// dimensions, to no shape.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) dialect: Dialect,
    pub(crate) inputs: Vec<ModelInput>,
    pub(crate) weights: Vec<(String, Constant)>,
    /// Each node comes after those whose outputs it reads.
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<(String, Option<DType>)>,
    /// In a training step, this makes the outputs; the nodes are only the forward pass.
    pub(crate) objective: Option<Arc<dyn Objective>>,
    pub(crate) provenance: Provenance,
    pub(crate) description: Arc<Description>,
}

impl Model {
    /// What a run must be given. Weights are not among them, even if the file lists them as inputs.
    pub fn inputs(&self) -> &[ModelInput] {
        &self.inputs
    }

    /// The names of the outputs.
    pub fn output_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.outputs.iter().map(|(name, _)| name.as_str())
    }

    /// Whether the model has a weight of this name.
    pub fn has_weight(&self, name: &str) -> bool {
        self.weights.iter().any(|(weight, _)| weight == name)
    }

    /// The files that its external data was read from.
    #[doc(hidden)]
    pub fn data_files(&self) -> &[std::path::PathBuf] {
        &self.description.data_files
    }

    /// `inputs`, each converted by [`Tensor::convert`] to the type that the model takes.
    pub fn convert_inputs(&self, inputs: &Tensors) -> Result<Tensors> {
        let binder = InputBinder::new(self, &Tensors::new())?;
        let convert = |(name, tensor): (&str, &Tensor)| {
            let converted =
                tensor.convert(binder.find(name)?.dtype()).context(|| format!("input {name:?}"))?;
            Ok((name.to_owned(), converted))
        };
        inputs.iter().map(convert).collect()
    }

    pub(crate) fn empty(dialect: Dialect) -> Self {
        Self {
            dialect,
            inputs: Vec::new(),
            weights: Vec::new(),
            nodes: Vec::new(),
            outputs: Vec::new(),
            objective: None,
            provenance: Provenance::default(),
            description: Arc::default(),
        }
    }

    pub(crate) fn first_float_output(&self) -> Option<&str> {
        // A model that was built in Rust declares no types, so there its last node has to tell.
        let is_float = |(name, declared): &&(String, Option<DType>)| match declared {
            Some(dtype) => *dtype == DType::F32,
            None => !self.nodes.iter().any(|node| node.outputs.contains(name) && node.is_discrete()),
        };
        self.outputs.iter().find(is_float).map(|(name, _)| name.as_str())
    }

    /// The values that the nodes must compute: the outputs, or in a training step, those that its objective reads.
    pub(crate) fn roots(&self) -> Vec<&str> {
        match &self.objective {
            Some(objective) => objective.sources(),
            None => self.output_names().collect(),
        }
    }

    /// `roots`, and every value that they depend on.
    pub(crate) fn live_values<'a>(&'a self, roots: impl IntoIterator<Item = &'a str>) -> HashSet<&'a str> {
        let mut live = HashSet::from_iter(roots);
        mark_live(&mut live, self.nodes.iter().map(|node| (node.output_names(), node.input_names())));
        live
    }

    /// Drops the nodes and weights that no [root](Self::roots) depends on.
    pub(crate) fn prune(&mut self) {
        let live: HashSet<_> = self.live_values(self.roots()).into_iter().map(str::to_owned).collect();
        self.nodes.retain(|node| node.output_names().any(|name| live.contains(name)));
        self.weights.retain(|(name, _)| live.contains(name));
    }

    /// At any depth.
    pub(crate) fn value_names(&self) -> HashSet<String> {
        let given =
            self.inputs.iter().map(|input| &input.name).chain(self.weights.iter().map(|(name, _)| name));
        let made = self.nodes.iter().flat_map(|node| &node.outputs);
        let within = nested_nodes(&self.nodes).flat_map(Node::subgraphs).flat_map(Subgraph::defined_names);
        given.chain(made).map(String::as_str).chain(within).map(str::to_owned).collect()
    }
}
