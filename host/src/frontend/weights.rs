//! Reads and replaces a model's weights.

use std::collections::HashMap;

use super::{Model, ModelInput};
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, Tensors};

impl Model {
    /// The weights, by name. Exporters store equal parameters once, and a shared one several times; here each has one
    /// weight again, as far as the file tells.
    pub fn weights(&self) -> Tensors {
        self.restored().weights.into_iter().map(|(name, weight)| (name, weight.values())).collect()
    }

    /// The model with some of its [`weights`](Self::weights) replaced by others of the same name and type.
    pub fn with_weights(&self, weights: &Tensors) -> Result<Self> {
        let mut model = self.restored();
        let mut own: HashMap<_, _> =
            model.weights.iter_mut().map(|(name, tensor)| (&name[..], tensor)).collect();
        for (name, new) in weights.iter() {
            let old = own.remove(name).ok_or_else(|| invalid!("the model has no weight {name:?}"))?;
            ensure!(new.ty() == old.ty(), "weight {name:?} is {}, not {}", old.ty(), new.ty());
            *old = new.clone().into();
        }
        Ok(model)
    }

    /// Makes a weight an input, and returns its values.
    pub(crate) fn release_weight(&mut self, name: &str) -> Option<Tensor> {
        let (name, weight) = self.weights.remove(self.weights.iter().position(|(other, _)| other == name)?);
        self.inputs.push(ModelInput::fixed(&name, weight.ty()));
        Some(weight.values())
    }
}
