//! What to train, and how.

use std::collections::BTreeSet;
use std::fmt;

use super::{Loss, Optimizer};
use crate::error::{Result, invalid};
use crate::frontend::Model;

/// The choices behind [`Model::training_step`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Recipe {
    loss: Loss,
    optimizer: Optimizer,
    output: Option<String>,
    frozen: BTreeSet<String>,
    trained: BTreeSet<String>,
}

impl Recipe {
    /// Trains every parameter, on the model's first float32 output.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self { loss, optimizer, output: None, frozen: BTreeSet::new(), trained: BTreeSet::new() }
    }

    /// Keeps the weights that match as they are. A pattern is a name, or has `*`, `?` and `[...]` as in a shell.
    pub fn freeze(mut self, pattern: &str) -> Self {
        self.frozen.insert(pattern.to_owned());
        self
    }

    /// Also trains the weights that match: those of which the file does not tell, or those that a less specific pattern
    /// freezes. Buffers train only if the pattern matches nothing else.
    pub fn train(mut self, pattern: &str) -> Self {
        self.trained.insert(pattern.to_owned());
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

    /// Each pattern, and whether it freezes.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&str, bool)> {
        let frozen = self.frozen.iter().map(|pattern| (&pattern[..], true));
        frozen.chain(self.trained.iter().map(|pattern| (&pattern[..], false)))
    }

    pub(crate) fn prediction_of<'a>(&self, model: &'a Model) -> Result<&'a str> {
        let names = || model.output_names().collect::<Vec<_>>();
        match &self.output {
            Some(wanted) => model
                .output_names()
                .find(|name| name == wanted)
                .ok_or_else(|| invalid!("the model has no output {wanted:?}; it gives {:?}", names())),
            None => model.first_float_output().ok_or_else(|| {
                invalid!("none of the outputs {:?} is float32, so there is nothing to train", names())
            }),
        }
    }
}

/// Every choice, in a form that stays the same from version to version, as in
/// `cross-entropy, sgd(lr=0.1, momentum=0.9), output "y", frozen "w"`.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.loss, self.optimizer)?;
        self.output.iter().try_for_each(|name| write!(f, ", output \"{name}\""))?;
        self.frozen.iter().try_for_each(|pattern| write!(f, ", frozen \"{pattern}\""))?;
        self.trained.iter().try_for_each(|pattern| write!(f, ", trained \"{pattern}\""))
    }
}
