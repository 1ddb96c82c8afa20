//! Splits each node that counts something in its data, such as NonZero, into a half that counts and a half whose shapes
//! depend on the count. The model can then be cut between nodes.

use crate::frontend::operators::Half;
use crate::frontend::{Model, Names, Node, nested_nodes};

pub(crate) fn split_counting_nodes(model: &mut Model) {
    if nested_nodes(&model.nodes).any(counts) {
        let mut names = Names::of(model);
        split(&mut model.nodes, &mut names);
    }
}

fn counts(node: &Node) -> bool {
    node.half.is_none() && node.definition().is_some_and(|definition| definition.cuts)
}

fn split(nodes: &mut Vec<Node>, names: &mut Names) {
    for mut node in std::mem::take(nodes) {
        node.subgraphs_mut().for_each(|subgraph| split(&mut subgraph.nodes, names));
        if counts(&node) {
            let name = node.label().to_owned();
            let between = Vec::from(["count", "found"].map(|part| names.fresh(format!("{name} {part}"))));
            nodes.push(Node { name, outputs: between.clone(), half: Some(Half::First), ..node.clone() });
            node.inputs.extend(between);
            node.half = Some(Half::Second);
        }
        nodes.push(node);
    }
}
