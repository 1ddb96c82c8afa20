//! Removes the nodes that only copy their input.

use std::collections::{HashMap, HashSet};

use super::use_counts;
use crate::frontend::onnx::facts::Facts;
use crate::frontend::onnx::node::{input, outputs};
use crate::frontend::{Model, Node};

pub(super) fn copies(model: &mut Model, facts: &Facts) {
    let use_counts = use_counts(model);
    let results: HashSet<_> = model.output_names().map(str::to_owned).collect();
    // The names that mean nothing outside the model, and so may change.
    let mut internal: HashSet<_> =
        model.nodes.iter().flat_map(outputs).filter(|&name| !results.contains(name)).cloned().collect();
    let (mut sources, mut result_names) = (HashMap::new(), HashMap::new());
    for mut node in std::mem::take(&mut model.nodes) {
        rename(&mut node.inputs, &sources);
        let is_only_first_used = node.outputs.iter().skip(1).all(|name| !use_counts.contains_key(name));
        let detaches = model.provenance.annotations.has_rule(&node);
        let Some(source) = copied(&node, facts).filter(|_| is_only_first_used && !detaches) else {
            model.nodes.push(node);
            continue;
        };
        let copy = &node.outputs[0];
        if !results.contains(copy) {
            sources.insert(copy.clone(), source.to_owned());
        } else if internal.remove(source) {
            result_names.insert(source.to_owned(), copy.clone());
        } else {
            // Both names must stay, and only a node can give a value a second one.
            model.nodes.push(Node::new("Identity", &[source], &[copy]).named(&node.name));
        }
    }
    for node in &mut model.nodes {
        rename(&mut node.inputs, &result_names);
        rename(&mut node.outputs, &result_names);
    }
    let rules = &mut model.annotations_mut().rules;
    for (old, new) in result_names {
        if let Some(moved) = rules.remove(&old) {
            rules.insert(new, moved);
        }
    }
}

/// The input that the node's first output is certain to equal.
fn copied<'a>(node: &'a Node, facts: &Facts) -> Option<&'a str> {
    let is_false = |name| facts.constant(name).is_some_and(|flag| flag.to_f64() == [0.0]);
    match node.op_type.as_str() {
        "Identity" => input(node, 0),
        "Dropout" if input(node, 2).is_none_or(is_false) => input(node, 0),
        _ => None,
    }
}

fn rename(names: &mut [String], new_names: &HashMap<String, String>) {
    for name in names {
        if let Some(new_name) = new_names.get(name) {
            name.clone_from(new_name);
        }
    }
}
