//! Looks into a node without spelling it out.

use crate::frontend::Node;
use crate::frontend::operators::Attribute;

/// The name of an input, unless it is left out.
pub(crate) fn input(node: &Node, position: usize) -> Option<&str> {
    node.inputs.get(position).map(String::as_str).filter(|name| !name.is_empty())
}

/// The names of the outputs that are not left out.
pub(crate) fn outputs(node: &Node) -> impl Iterator<Item = &String> {
    node.outputs.iter().filter(|name| !name.is_empty())
}

/// An integer attribute, or `None` if it is of another kind.
pub(crate) fn integer(node: &Node, name: &str, default: i64) -> Option<i64> {
    match node.attribute_named(name) {
        None => Some(default),
        Some(&Attribute::Int(value)) => Some(value),
        Some(_) => None,
    }
}
