//! Tensors by name.

use indexmap::IndexMap;

use super::Tensor;

/// Named tensors, in the order they were added: a model's inputs or outputs, or an `.npz` file. Equality ignores the order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensors(IndexMap<String, Tensor>);

impl Tensors {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, and returns the one that had its name before.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        self.0.insert(name.into(), tensor)
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
    }

    /// The tensor of this name, to change.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Tensor> {
        self.0.get_mut(name)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names and tensors.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub(crate) fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.0.values_mut()
    }
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for Tensors {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect())
    }
}

impl<S: Into<String>, const N: usize> From<[(S, Tensor); N]> for Tensors {
    fn from(entries: [(S, Tensor); N]) -> Self {
        entries.into_iter().collect()
    }
}
