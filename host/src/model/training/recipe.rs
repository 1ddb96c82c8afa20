//! What to train, and how.

use std::collections::BTreeSet;
use std::fmt;

use super::{Loss, Optimizer};
use crate::error::{Result, ensure, invalid};
use crate::model::Model;
use crate::tensor::DType;

/// The choices behind [`Model::training_step`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Recipe {
    loss: Loss,
    optimizer: Optimizer,
    output: Option<String>,
    frozen: BTreeSet<String>,
}

impl Recipe {
    /// Trains every parameter, on the model's first float32 output.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self { loss, optimizer, output: None, frozen: BTreeSet::new() }
    }

    /// Keeps this weight as it is.
    pub fn freeze(mut self, name: &str) -> Self {
        self.frozen.insert(name.to_owned());
        self
    }

    /// Compares this output with the label.
    pub fn prediction(self, name: &str) -> Self {
        Self { output: Some(name.to_owned()), ..self }
    }

    /// What is minimised.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// What minimises it.
    pub fn optimizer(&self) -> Optimizer {
        self.optimizer
    }

    pub(super) fn is_frozen(&self, name: &str) -> bool {
        self.frozen.contains(name)
    }

    pub(super) fn check_frozen(&self, model: &Model) -> Result<()> {
        for name in &self.frozen {
            ensure!(
                model.has_weight(name),
                "cannot freeze {name:?}: the model has no weight of that name; its first are {:?}",
                model.weights.iter().map(|(name, _)| name).take(20).collect::<Vec<_>>()
            );
        }
        Ok(())
    }

    pub(crate) fn prediction_of<'a>(&self, model: &'a Model) -> Result<&'a str> {
        let names = || model.output_names().collect::<Vec<_>>();
        if let Some(wanted) = &self.output {
            let found = model.output_names().find(|name| name == wanted);
            return found
                .ok_or_else(|| invalid!("the model has no output {wanted:?}; it gives {:?}", names()));
        }
        // A model that was built in Rust declares no types, so there its last node has to tell.
        let is_float = |(name, declared): &&(String, Option<DType>)| match declared {
            Some(dtype) => *dtype == DType::F32,
            None => !model.nodes.iter().any(|node| node.outputs.contains(name) && node.is_discrete()),
        };
        let found = model.outputs.iter().find(is_float).map(|(name, _)| name.as_str());
        found.ok_or_else(|| {
            invalid!("none of the outputs {:?} is float32, so there is nothing to train", names())
        })
    }
}

/// Every choice, in a form that stays the same from version to version, as in
/// `cross-entropy, sgd(lr=0.1, momentum=0.9), output "y", frozen "w"`.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.loss, self.optimizer)?;
        self.output.iter().try_for_each(|name| write!(f, ", output \"{name}\""))?;
        self.frozen.iter().try_for_each(|name| write!(f, ", frozen \"{name}\""))
    }
}
