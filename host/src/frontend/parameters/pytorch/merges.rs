//! Finds where the optimiser has kept one of two computations, because their weights were equal and their input the same.

use std::collections::{HashMap, HashSet};

use super::fx::operator_in;
use super::graph::FxGraph;
use super::stored::Stored;
use crate::frontend::Model;

#[derive(Default)]
pub(super) struct Merges<'a> {
    /// The modules on both sides of each.
    pub modules: HashSet<&'a str>,
    /// The calls whose results also stand for others'.
    pub kept_calls: HashSet<&'a str>,
}

/// After a merge, a call takes a result of some operator that is gone, and its node reads another result of that operator.
pub(super) fn find<'a>(model: &Model, graph: &FxGraph<'a>) -> Merges<'a> {
    let is_parameter =
        |stored: Stored| stored.source().is_some_and(|source| graph.placeholders[source].is_parameter);
    let parameters =
        model.weights.iter().filter(|(name, tensor)| is_parameter(Stored::new(name, tensor, graph)));
    let mut trained: HashSet<_> = parameters.map(|(name, _)| name).collect();
    let mut merges = Merges::default();
    for node in model.nodes.iter().filter(|node| !node.is_discrete()) {
        let inputs: Vec<_> = node.inputs.iter().filter(|input| trained.contains(input)).collect();
        if inputs.is_empty() {
            continue;
        }
        trained.extend(node.outputs.iter().filter(|name| !name.is_empty()));
        let Some(call) = graph.call_of(node) else { continue };
        let removed = call.references.iter().filter(|name| graph.is_removed(name));
        let removed: HashSet<_> = removed.map(|name| operator_in(name)).collect();
        let producers: Vec<_> = inputs.into_iter().filter_map(|input| graph.call_producing(input)).collect();
        let mut unread: HashMap<_, isize> = HashMap::new();
        call.references.iter().for_each(|&name| *unread.entry(name).or_default() += 1);
        for producer in producers.into_iter().filter(|producer| producer.name != call.name) {
            // The node reads this result more often than the call takes it.
            let left = unread.entry(producer.name).or_default();
            *left -= 1;
            if *left < 0 && removed.contains(operator_in(producer.name)) {
                merges.modules.extend([producer.module(), call.module()]);
                merges.kept_calls.insert(producer.name);
            }
        }
    }
    merges
}
