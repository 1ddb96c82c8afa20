//! The migration for checkpoints that have no `parameters` entry. Their weights were separated by a guess, and their tensors
//! have its names.

use std::collections::{HashMap, HashSet};

use super::sharing::{is_uniform, split_identities};
use super::{Kind, Provenance};
use crate::frontend::Model;
use crate::tensor::Tensors;

impl Model {
    /// The model as such a checkpoint has it: its parameters are the weights in `state`, with those values.
    pub(crate) fn with_guessed_parameters(&self, state: &Tensors) -> Self {
        let provenance = Provenance { is_from_file: true, is_restored: true, ..Provenance::default() };
        let mut model = Self { provenance, ..self.clone() };
        split_identities(&mut model);
        if model.dialect.is_from_pytorch && !model.repeats_a_layer() {
            model.split_uniform_weights();
        }
        let mut weights = std::mem::take(&mut model.weights);
        for (name, tensor) in &mut weights {
            let saved = state.get(name).filter(|saved| saved.ty() == tensor.ty());
            model
                .annotations_mut()
                .set_kind(name, if saved.is_some() { Kind::Parameter } else { Kind::Buffer });
            if let Some(saved) = saved {
                *tensor = saved.clone().into();
            }
        }
        Self { weights, ..model }
    }

    /// Each further use of a weight whose elements are all equal is `NAME.copy1`, `NAME.copy2` and so on.
    fn split_uniform_weights(&mut self) {
        let uniform = self
            .weights
            .iter()
            .filter(|(_, tensor)| tensor.ty().elements() > 1 && is_uniform(&tensor.values()));
        let mut uniform: HashMap<_, _> =
            uniform.map(|(name, tensor)| (name.clone(), (tensor.clone(), 0))).collect();
        let taken = self.value_names();
        for input in self.nodes.iter_mut().flat_map(|node| &mut node.inputs) {
            let Some((tensor, uses)) = uniform.get_mut(input) else { continue };
            let copy = format!("{input}.copy{uses}");
            if *uses > 0 && !taken.contains(&copy) {
                self.weights.push((copy.clone(), tensor.clone()));
                *input = copy;
            }
            *uses += 1;
        }
    }

    fn repeats_a_layer(&self) -> bool {
        let products =
            self.nodes.iter().filter(|node| matches!(&node.op_type[..], "Conv" | "Gemm" | "MatMul"));
        let mut seen = HashSet::new();
        products.filter_map(|node| node.inputs.get(1)).any(|name| !seen.insert(name) && self.has_weight(name))
    }
}
