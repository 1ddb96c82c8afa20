//! What the module does in training that its nodes, which are those of inference, do not show.

use std::collections::{BTreeMap, HashSet};

use super::fx::{Argument, FxCall, operator_in};
use super::graph::FxGraph;
use crate::frontend::parameters::NodeRule;
use crate::frontend::{Model, Node};
use crate::ir::mark_live;

/// The rules of each node, and the first outputs of the nodes whose gradient in PyTorch no rule gives. `merged` are the
/// calls that stand for others too.
pub(super) fn of(
    model: &Model,
    graph: &FxGraph<'_>,
    merged: &HashSet<&str>,
) -> (BTreeMap<String, Vec<NodeRule>>, HashSet<String>) {
    let (mut all, mut placed) = (BTreeMap::new(), HashSet::new());
    let nodes = || {
        model
            .nodes
            .iter()
            .filter(|node| !node.is_discrete())
            .filter_map(|node| Some((node, graph.call_of(node)?)))
    };
    for (node, call) in nodes() {
        let detached = (0..node.inputs.len()).filter(|&position| is_detached(graph, call, node, position));
        let mut rules: Vec<_> =
            detached.map(|input| NodeRule::Detach { op_type: node.op_type.clone(), input }).collect();
        placed.extend((!rules.is_empty() && !merged.contains(call.name)).then_some(call.name));
        match &node.op_type[..] {
            "Gather" if call.operator == "embedding" => {
                let index = call.arguments.get(2).and_then(|index| index.parse().ok());
                rules.extend(index.filter(|&index| index >= 0).map(NodeRule::PaddingIndex));
            }
            "BatchNormalization" if call.is_batch_norm() && call.arguments.get(5) == Some(&"True") => {
                rules.push(NodeRule::BatchStatistics);
            }
            _ => (),
        }
        if !rules.is_empty() {
            all.insert(node.outputs[0].clone(), rules);
        }
    }
    let is_unplaced = |call: &FxCall<'_>| {
        let scales_by_frequency = call.operator == "embedding" && call.arguments.get(3) == Some(&"True");
        let takes_detach = call.references.iter().any(|name| is_dropped_detach(graph, name));
        scales_by_frequency || (takes_detach && !placed.contains(call.name))
    };
    (all, nodes().filter(|(_, call)| is_unplaced(call)).map(|(node, _)| node.outputs[0].clone()).collect())
}

/// `values`, and the floats that any of them is computed from.
pub(super) fn ancestors<'a>(model: &'a Model, values: &'a HashSet<String>) -> HashSet<&'a str> {
    let mut found: HashSet<_> = values.iter().map(String::as_str).collect();
    let nodes = model.nodes.iter().filter(|node| !node.is_discrete());
    mark_live(&mut found, nodes.map(|node| (node.output_names(), node.input_names())));
    found
}

fn is_dropped_detach(graph: &FxGraph<'_>, name: &str) -> bool {
    operator_in(name) == "detach" && graph.is_removed(name)
}

/// A `detach` is an Identity, which the optimiser drops. Its name stays among the arguments of the calls that follow it.
fn is_detached(graph: &FxGraph<'_>, call: &FxCall<'_>, node: &Node, position: usize) -> bool {
    let is_detach = |name: &str| is_dropped_detach(graph, name);
    let producer = graph.call_producing(&node.inputs[position]).map(|producer| producer.name);
    match call.argument(node, position) {
        _ if call.operator == "detach" => true,
        _ if producer == Some(call.name) => false,
        Argument::Reference(name) => is_detach(name),
        // The input comes from a call that this one does not take, so through one that is gone.
        _ => {
            let mut removed = call.references.iter().filter(|name| graph.is_removed(name)).peekable();
            producer.is_some_and(|producer| !call.references.contains(&producer))
                && removed.peek().is_some()
                && removed.all(|name| is_detach(name))
        }
    }
}
