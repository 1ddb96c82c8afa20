//! Which nodes read each of a model's values.

use foldhash::{HashMap, HashMapExt};

use crate::frontend::Model;

/// For each value that is used, the position of the node that reads it, if that is its only use.
pub(super) struct Uses<'a>(HashMap<&'a str, Option<usize>>);

impl<'a> Uses<'a> {
    pub fn of(model: &'a Model) -> Self {
        let mut readers = HashMap::with_capacity(model.nodes.len() + model.weights.len());
        for (at, node) in model.nodes.iter().enumerate() {
            for name in node.input_names() {
                readers.entry(name).and_modify(|reader| *reader = None).or_insert(Some(at));
            }
        }
        readers.extend(model.roots().into_iter().map(|root| (root, None)));
        Self(readers)
    }

    pub fn is_used(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The position of the node that reads `name`, if it does so once, and nothing else uses the value.
    pub fn only_reader(&self, name: &str) -> Option<usize> {
        *self.0.get(name)?
    }
}
