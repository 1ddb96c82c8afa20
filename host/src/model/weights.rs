//! Reads and replaces a model's weights.

use std::collections::{HashMap, HashSet};

use super::{Dim, Model, ModelInput};
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, Tensors};

impl Model {
    /// The weights, by name. PyTorch's exporters store parameters that happen to be equal only once, and here
    /// they are apart again: an `Identity` of a weight counts as a weight, as does each `NAME.copyN`.
    pub fn weights(&self) -> Tensors {
        self.untied().weights.into_iter().collect()
    }

    /// The model with some of its [`weights`](Self::weights) replaced by others of the same name and type.
    pub fn with_weights(&self, weights: &Tensors) -> Result<Self> {
        let mut model = self.untied();
        let mut own: HashMap<_, _> =
            model.weights.iter_mut().map(|(name, tensor)| (&name[..], tensor)).collect();
        for (name, new) in weights.iter() {
            let old = own.remove(name).ok_or_else(|| invalid!("the model has no weight {name:?}"))?;
            ensure!(new.ty() == old.ty(), "weight {name:?} is {}, not {}", old.ty(), new.ty());
            *old = new.clone();
        }
        Ok(model)
    }

    /// Makes a weight an input, and returns its values.
    pub(crate) fn release_weight(&mut self, name: &str) -> Option<Tensor> {
        let (name, tensor) = self.weights.remove(self.weights.iter().position(|(other, _)| other == name)?);
        let dims = Some(tensor.shape().iter().copied().map(Dim::Fixed).collect());
        self.inputs.push(ModelInput { name, dtype: tensor.dtype(), dims });
        Some(tensor)
    }

    /// The model with a weight of its own for each parameter that an exporter merged with another.
    pub(super) fn untied(&self) -> Self {
        let mut model = self.clone();
        model.untie_identities();
        if model.dialect.is_from_pytorch && !model.repeats_a_layer() {
            model.untie_fills();
        }
        model
    }

    /// The older exporter keeps each parameter's name, as an `Identity` of the one that it stores.
    fn untie_identities(&mut self) {
        let originals: HashMap<_, _> = self.weights.iter().cloned().collect();
        self.nodes.retain(|node| {
            let ("Identity", [input], [output]) = (&node.op_type[..], &node.inputs[..], &node.outputs[..])
            else {
                return true;
            };
            self.weights.extend(originals.get(input).map(|tensor| (output.clone(), tensor.clone())));
            !originals.contains_key(input)
        });
    }

    /// The newer one leaves no trace, except that fresh biases and scales hold one value throughout.
    fn untie_fills(&mut self) {
        let fills = self.weights.iter().filter(|(_, tensor)| is_fill(tensor));
        let mut fills: HashMap<_, _> =
            fills.map(|(name, tensor)| (name.clone(), (tensor.clone(), 0))).collect();
        let taken = self.value_names();
        for input in self.nodes.iter_mut().flat_map(|node| &mut node.inputs) {
            let Some((tensor, uses)) = fills.get_mut(input) else { continue };
            let copy = format!("{input}.copy{uses}");
            if *uses > 0 && !taken.contains(&copy) {
                self.weights.push((copy.clone(), tensor.clone()));
                *input = copy;
            }
            *uses += 1;
        }
    }

    /// Whether two products have the same weights, so that other sharing is probably meant as well.
    fn repeats_a_layer(&self) -> bool {
        let products =
            self.nodes.iter().filter(|node| matches!(&node.op_type[..], "Conv" | "Gemm" | "MatMul"));
        let mut seen = HashSet::new();
        products.filter_map(|node| node.inputs.get(1)).any(|name| !seen.insert(name) && self.has_weight(name))
    }
}

/// Whether it has several floats, all equal.
fn is_fill(tensor: &Tensor) -> bool {
    matches!(tensor.values::<f32>(), Ok([first, rest @ ..]) if !rest.is_empty() && rest.iter().all(|value| value == first))
}

#[cfg(test)]
mod tests {
    use crate::ops::catalog::Dialect;
    use crate::{DType, ModelBuilder, Node, Tensor};

    #[test]
    fn a_bias_of_zeros_from_pytorch_is_shared_only_if_its_layer_is() {
        let names = |is_from_pytorch, second_matrix| {
            let matrix = || Tensor::from_fn([2, 2], |at| at as f32).unwrap();
            let model = ModelBuilder::in_dialect(Dialect { opset: 20, is_from_pytorch })
                .input("x", DType::F32, [1, 2])
                .weight("v", matrix())
                .weight("w", matrix())
                .weight("b", Tensor::vector(vec![0f32; 2]).unwrap())
                .node(Node::new("Gemm", &["x", "v", "b"], &["h"]))
                .node(Node::new("Gemm", &["h", second_matrix, "b"], &["y"]));
            let model = model.output("y").build().unwrap().untied();
            (model.weights.len(), model.nodes[1].inputs[2].clone())
        };
        assert_eq!(names(true, "w"), (4, "b.copy1".to_owned()));
        assert_eq!(names(true, "v"), (3, "b".to_owned()));
        assert_eq!(names(false, "w"), (3, "b".to_owned()));
    }
}
