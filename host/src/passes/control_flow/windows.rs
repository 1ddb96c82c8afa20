//! Rewrites a slice that moves from iteration to iteration, such as `x[i:i + 1]`, so that only its length is a setting.
//! Otherwise each place would cost a plan.

use std::collections::HashMap;

use super::writer::{Writer, call};
use super::{builtin, rewrite};
use crate::error::Result;
use crate::frontend::operators::{Attribute, internal};
use crate::frontend::{Model, Names, Node, nested_nodes};
use crate::tensor::Tensor;

pub(super) fn from_slices_in_loops(model: &mut Model, names: &mut Names) -> Result<()> {
    let constants = find_constants(model);
    let mut replace = |node: Node, writer: &mut Writer<'_>| {
        if is_moving_slice(&node, &constants) { write_window(&node, writer) } else { writer.keep(node) }
    };
    let mut graphs = vec![&mut model.nodes];
    while let Some(nodes) = graphs.pop() {
        for node in nodes {
            if builtin(node) == "Loop" {
                node.subgraphs_mut().try_for_each(|body| rewrite(&mut body.nodes, names, &mut replace))?;
            } else {
                graphs.extend(node.subgraphs_mut().map(|branch| &mut branch.nodes));
            }
        }
    }
    Ok(())
}

/// The values that are plainly constant, each with whether all its elements are 1.
fn find_constants(model: &Model) -> HashMap<String, bool> {
    let is_ones = |tensor: &Tensor| tensor.iter_f64().all(|element| element == 1.0);
    let weights =
        model.weights.iter().map(|(name, weight)| (name.clone(), weight.as_literal().is_some_and(is_ones)));
    let mut constants: HashMap<_, _> = weights.collect();
    for node in nested_nodes(&model.nodes) {
        let is_ones = match (builtin(node), &node.attributes[..]) {
            ("Constant", [(_, Attribute::Tensor(tensor))]) => Some(is_ones(tensor)),
            ("Constant", [(_, Attribute::Ints(list))]) => Some(list.iter().all(|&element| element == 1)),
            ("Cast" | "Identity" | "Reshape" | "Unsqueeze", _) => {
                node.inputs.first().and_then(|input| constants.get(input)).copied()
            }
            _ => None,
        };
        constants.extend(node.outputs.first().cloned().zip(is_ones));
    }
    constants
}

/// Whether it is a Slice whose starts are computed, and whose steps are all 1.
fn is_moving_slice(node: &Node, constants: &HashMap<String, bool>) -> bool {
    let steps = node.inputs.get(4).filter(|steps| !steps.is_empty());
    builtin(node) == "Slice"
        && (3..=5).contains(&node.inputs.len())
        && (node.attributes.is_empty() && node.outputs.len() == 1)
        && !constants.contains_key(&node.inputs[1])
        && steps.is_none_or(|steps| constants.get(steps) == Some(&true))
}

fn write_window(slice: &Node, writer: &mut Writer<'_>) -> Result<()> {
    let [x, starts, ends, axes] =
        [0, 1, 2, 3].map(|input| slice.inputs.get(input).map_or("", String::as_str));
    let shape = writer.value(slice, call("Shape", &[x]));
    let [firsts, lengths] = ["firsts", "lengths"].map(|role| writer.name(slice, role));
    let bounds = Node::new(internal::WINDOW_BOUNDS, &[&shape, starts, ends, axes], &[&firsts, &lengths]);
    writer.keep(bounds.named(slice.label()))?;
    writer.define(slice, &slice.outputs[0], call(internal::WINDOW, &[x, &firsts, &lengths, axes]));
    Ok(())
}
