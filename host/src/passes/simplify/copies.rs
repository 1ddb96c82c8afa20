//! Removes the nodes that only copy their input.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use super::Uses;
use crate::frontend::onnx::facts::{Fact, Facts, output_types};
use crate::frontend::{Model, Node, rename};
use crate::tensor::Tensor;

pub(super) fn remove(model: &mut Model, facts: &Facts) {
    let copies = find(model, facts);
    if copies.is_empty() {
        return;
    }
    let roots: HashSet<_> = model.roots().into_iter().map(str::to_owned).collect();
    // The names that mean nothing outside the model, and so may change.
    let made = model.nodes.iter().flat_map(Node::output_names);
    let mut internal: HashSet<_> = made.filter(|&name| !roots.contains(name)).map(str::to_owned).collect();
    // For each copy that has gone, the value that it copied.
    let mut sources = HashMap::new();
    // For each value that a root copied, the name of that root, which the value takes.
    let mut root_names = HashMap::new();
    for (at, mut node) in std::mem::take(&mut model.nodes).into_iter().enumerate() {
        node.rename_reads(&sources);
        if !copies.contains(&at) {
            model.nodes.push(node);
            continue;
        }
        let (source, copy) = (&node.inputs[0], &node.outputs[0]);
        if !roots.contains(copy) {
            sources.insert(copy.clone(), source.clone());
        } else if internal.remove(source) {
            root_names.insert(source.clone(), copy.clone());
        } else {
            // Both names must stay, and only a node can give a value a second one.
            model.nodes.push(Node::new("Identity", &[source], &[copy]).named(&node.name));
        }
    }
    for node in &mut model.nodes {
        if node.output_names().any(|name| root_names.contains_key(name)) {
            // Messages go on calling the node what its author would.
            node.name = node.label().to_owned();
        }
        node.rename_reads(&root_names);
        rename(&mut node.outputs, &root_names);
    }
    let rules = &mut model.annotations_mut().rules;
    for (old, new) in root_names {
        if let Some(moved) = rules.remove(&old) {
            rules.insert(new, moved);
        }
    }
}

/// The positions of the nodes that do nothing but give their first input another name.
fn find(model: &Model, facts: &Facts) -> HashSet<usize> {
    let uses = LazyCell::new(|| Uses::of(model));
    let is_copy = |node: &Node| {
        matches!(node.op_type.as_str(), "Identity" | "Dropout")
            && node.custom.is_none()
            && !model.provenance.annotations.has_rule(node)
            && node.outputs.split_first().is_some_and(|(copy, further)| {
                !copy.is_empty() && !further.iter().any(|name| uses.is_used(name))
            })
            && !may_drop(node, facts)
            && is_valid(node, model, facts)
    };
    (0..model.nodes.len()).filter(|&at| is_copy(&model.nodes[at])).collect()
}

/// Whether the node is a Dropout that may be in training mode with a ratio above zero.
fn may_drop(node: &Node, facts: &Facts) -> bool {
    let is_zero =
        |name: &str| facts.constant(name).is_some_and(|constant| constant.values().iter_f64().eq([0.0]));
    matches!(&node.inputs[..], [_, ratio, mode] if !mode.is_empty() && !is_zero(mode) && !is_zero(ratio))
}

/// Whether the operator's definition accepts the node whatever a run gives it.
fn is_valid(node: &Node, model: &Model, facts: &Facts) -> bool {
    let input = |name: &String| match facts.constant(name) {
        _ if name.is_empty() => None,
        Some(constant) => Some(Fact::Constant(constant.clone())),
        None => Some(Fact::Fixed(Tensor::scalar(0f32).ty().clone())),
    };
    output_types(model.dialect, node, &Vec::from_iter(node.inputs.iter().map(input))).is_some()
}
