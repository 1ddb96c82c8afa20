//! Tensors by name.

use super::Tensor;

/// Named tensors, in the order they were added: a model's inputs or outputs, or an `.npz` file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensors {
    entries: Vec<(String, Tensor)>,
}

impl Tensors {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, and returns the one that had its name before.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        let name = name.into();
        if let Some((_, old)) = self.entries.iter_mut().find(|(other, _)| *other == name) {
            return Some(std::mem::replace(old, tensor));
        }
        self.entries.push((name, tensor));
        None
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|&(other, _)| other == name).map(|(_, tensor)| tensor)
    }

    /// The names and tensors.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.entries.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub(crate) fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.entries.iter_mut().map(|(_, tensor)| tensor)
    }
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for Tensors {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(entries: I) -> Self {
        let mut tensors = Self::new();
        for (name, tensor) in entries {
            tensors.insert(name, tensor);
        }
        tensors
    }
}

impl<S: Into<String>, const N: usize> From<[(S, Tensor); N]> for Tensors {
    fn from(entries: [(S, Tensor); N]) -> Self {
        entries.into_iter().collect()
    }
}
