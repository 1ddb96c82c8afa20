//! Liveness analysis: the one walk behind dead-code removal, for a model's nodes and a program's instructions alike.

use std::collections::HashSet;

use super::Value;

/// A set of the values of some graph.
pub(crate) trait ValueSet<V> {
    fn contains(&self, value: V) -> bool;
    fn insert(&mut self, value: V);
}

/// A model's values, by name. The empty name stands for an operand that is left out, and is in no set.
impl<'a> ValueSet<&'a str> for HashSet<&'a str> {
    fn contains(&self, name: &str) -> bool {
        HashSet::contains(self, name)
    }

    fn insert(&mut self, name: &'a str) {
        if !name.is_empty() {
            HashSet::insert(self, name);
        }
    }
}

/// A program's values, with a flag for each.
impl ValueSet<Value> for Vec<bool> {
    fn contains(&self, value: Value) -> bool {
        self[value.0]
    }

    fn insert(&mut self, value: Value) {
        self[value.0] = true;
    }
}

/// Adds to `live` every value that those in it depend on. `operations` gives the outputs and the inputs of each
/// operation, in an order that they can run in.
pub(crate) fn mark_live<V>(
    live: &mut impl ValueSet<V>,
    operations: impl DoubleEndedIterator<Item = (impl IntoIterator<Item = V>, impl IntoIterator<Item = V>)>,
) {
    for (outputs, inputs) in operations.rev() {
        if outputs.into_iter().any(|output| live.contains(output)) {
            inputs.into_iter().for_each(|input| live.insert(input));
        }
    }
}
