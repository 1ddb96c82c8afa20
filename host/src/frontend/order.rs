//! Puts the nodes of a graph in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::Node;
use crate::error::{Result, invalid};

/// Puts the nodes in an order that they can run in, as near to their own as possible.
pub(super) fn sort(nodes: &mut Vec<Node>) -> Result<()> {
    let order = sorted(nodes)?;
    let mut unsorted: Vec<_> = nodes.drain(..).map(Some).collect();
    nodes.extend(order.into_iter().filter_map(|node| unsorted[node].take()));
    Ok(())
}

fn sorted(nodes: &[Node]) -> Result<Vec<usize>> {
    let made =
        nodes.iter().enumerate().flat_map(|(at, node)| node.output_names().map(move |name| (name, at)));
    let (producers, count) = (HashMap::<_, _>::from_iter(made), nodes.len());
    let (mut sources, mut readers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    for (at, node) in nodes.iter().enumerate() {
        for &producer in node.input_names().filter_map(|name| producers.get(name)) {
            sources[at].push(producer);
            readers[producer].push(at);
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
        Some(node) => Err(invalid!("the graph has a cycle through {}", nodes[node].describe())),
        None => Ok(order),
    }
}
