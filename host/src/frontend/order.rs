//! Joins a model's nodes by the names of their values, and puts them in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::Model;
use crate::error::{Result, ensure, invalid};

/// For each value, the node that makes it, if one does.
fn producers(model: &Model) -> Result<HashMap<&str, Option<usize>>> {
    let given =
        model.inputs.iter().map(|input| &input.name).chain(model.weights.iter().map(|(name, _)| name));
    let made = model
        .nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.outputs.iter().map(move |name| (name, Some(at))));
    let mut producers = HashMap::new();
    for (name, producer) in given.map(|name| (name, None)).chain(made).filter(|(name, _)| !name.is_empty()) {
        ensure!(producers.insert(name.as_str(), producer).is_none(), "the value {name:?} is defined twice");
    }
    for name in model.output_names() {
        ensure!(producers.contains_key(name), "nothing produces the output {name:?}");
    }
    Ok(producers)
}

/// The nodes in an order that they can run in, as near to their own as possible.
pub(super) fn sorted(model: &Model) -> Result<Vec<usize>> {
    let (producers, count) = (producers(model)?, model.nodes.len());
    let (mut sources, mut readers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for (at, node) in model.nodes.iter().enumerate() {
        for name in node.input_names() {
            let producer = producers
                .get(name)
                .ok_or_else(|| invalid!("{} reads {name:?}, which nothing produces", node.describe()))?;
            if let &Some(producer) = producer {
                sources[at].push(producer);
                readers[producer].push(at);
            }
        }
    }
    let mut unmet: Vec<_> = sources.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..count).filter(|&node| unmet[node] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for &reader in &readers[node] {
            unmet[reader] -= 1;
            ready.extend((unmet[reader] == 0).then_some(Reverse(reader)));
        }
    }
    // Walking back through blocked nodes for long enough ends on the cycle, and not merely after it.
    let blocked = |node: &usize| unmet[*node] > 0;
    let walk =
        std::iter::successors((0..count).find(blocked), |&node| sources[node].iter().copied().find(blocked));
    match walk.take(count + 1).last() {
        Some(node) => Err(invalid!("the graph has a cycle through {}", model.nodes[node].describe())),
        None => Ok(order),
    }
}
