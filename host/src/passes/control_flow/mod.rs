//! Leaves If and Loop as a model's only control flow, and as few sequences and optionals as it can: those that remain
//! are held by the host, between segments.

mod appending;
mod carried;
mod containers;
mod scan;
mod sequence_map;
mod windows;
mod writer;

use std::collections::HashSet;

use crate::error::{Context, Result};
use crate::frontend::{Model, Names, Node, nested_nodes};
use writer::Writer;

/// The result may use operators that ONNX lacks, so it is for compiling and not for export.
pub(crate) fn normalize(model: &mut Model) -> Result<()> {
    if !model.nodes.iter().any(Node::is_control) {
        return Ok(());
    }
    let mut names = Names::of(model);
    let (opset, sequences) = (model.dialect.opset, sequence_map::find_sequences(&model.nodes));
    rewrite(&mut model.nodes, &mut names, &mut |node, writer| match builtin(&node) {
        "Scan" if opset < 9 => scan::batched_to_loops(&node, writer).context(|| node.describe()),
        "Scan" => scan::to_loop(&node, writer).context(|| node.describe()),
        "SequenceMap" => sequence_map::to_loop(&node, &sequences, writer).context(|| node.describe()),
        _ => writer.keep(node),
    })?;
    appending::to_scan_outputs(model, &mut names)?;
    containers::to_tensors(model, &mut names)?;
    let roots: Vec<_> = model.roots().into_iter().map(str::to_owned).collect();
    drop_unread_containers(&mut model.nodes, roots);
    carried::spare_copies(model, &mut names)?;
    windows::from_slices_in_loops(model, &mut names)?;
    debug_assert!(nested_nodes(&model.nodes).all(|node| !matches!(builtin(node), "Scan" | "SequenceMap")));
    model.link(&[])
}

/// The node's operator, or nothing if that is a user's.
fn builtin(node: &Node) -> &str {
    if node.custom.is_none() { &node.op_type } else { "" }
}

/// Replaces each node, at any depth, by what `replace` writes for it. A node's subgraphs go before it does.
fn rewrite(
    nodes: &mut Vec<Node>,
    names: &mut Names,
    replace: &mut dyn FnMut(Node, &mut Writer<'_>) -> Result<()>,
) -> Result<()> {
    for mut node in std::mem::take(nodes) {
        node.subgraphs_mut().try_for_each(|subgraph| rewrite(&mut subgraph.nodes, names, replace))?;
        replace(node, &mut Writer { nodes, names })?;
    }
    Ok(())
}

/// Drops the sequences and optionals that nothing reads any more, and the copies of them.
fn drop_unread_containers(nodes: &mut Vec<Node>, outputs: Vec<String>) {
    let mut read = HashSet::<_>::from_iter(outputs);
    for mut node in std::mem::take(nodes).into_iter().rev() {
        for subgraph in node.subgraphs_mut() {
            let outputs = subgraph.outputs.iter().map(|output| output.name.clone()).collect();
            drop_unread_containers(&mut subgraph.nodes, outputs);
        }
        node.find_captures();
        let may_go = (node.is_control() && node.subgraphs().next().is_none()) || builtin(&node) == "Identity";
        if !may_go || node.output_names().any(|name| read.contains(name)) {
            read.extend(node.input_names().map(str::to_owned));
            nodes.push(node);
        }
    }
    nodes.reverse();
}
