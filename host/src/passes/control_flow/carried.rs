//! Rewrites the values that a Loop would otherwise copy in every iteration: those that it only passes on, as
//! TensorFlow's exports carry their constants, and those that it only grows, as `torch.cat` does.

use std::collections::HashMap;

use super::writer::{Writer, call};
use super::{builtin, rewrite};
use crate::error::Result;
use crate::frontend::{Model, Names, Node, Subgraph, SubgraphPort};

/// The nodes' captures must be right.
pub(super) fn spare_copies(model: &mut Model, names: &mut Names) -> Result<()> {
    rewrite(&mut model.nodes, names, &mut |mut node, writer| {
        node.find_captures();
        let fits = |body: &Subgraph| {
            body.inputs.len() == node.inputs.len()
                && (2..=body.outputs.len() + 1).contains(&body.inputs.len())
                && node.outputs.len() < body.outputs.len()
                && node.inputs[2..].iter().all(|first| !first.is_empty())
        };
        if builtin(&node) != "Loop" || !node.subgraphs().next().is_some_and(fits) {
            return writer.keep(node);
        }
        node.outputs.resize(node.outputs.len().max(node.inputs.len() - 2), String::new());
        capture_invariants(&mut node, writer);
        let joins = grow_sequences(&mut node, writer);
        node.find_captures();
        writer.keep(node)?;
        joins.into_iter().try_for_each(|join| writer.keep(join))
    })
}

fn body_of(node: &mut Node) -> &mut Subgraph {
    node.subgraphs_mut().next().expect("the Loop was checked")
}

/// For each carried value, whether the body gives it back as it came.
fn find_invariants(body: &Subgraph) -> Vec<bool> {
    let mut originals = HashMap::<&str, &str>::new();
    for node in &body.nodes {
        if let ("Identity", [input], [output]) = (builtin(node), &node.inputs[..], &node.outputs[..]) {
            originals.insert(output, originals.get(input.as_str()).unwrap_or(&input.as_str()));
        }
    }
    let is_passed_on = |(input, output): (&SubgraphPort, &SubgraphPort)| {
        *originals.get(output.name.as_str()).unwrap_or(&output.name.as_str()) == input.name
    };
    body.inputs[2..].iter().zip(&body.outputs[1..]).map(is_passed_on).collect()
}

/// Makes the body read each invariant from around it, and the Loop's output a copy of that.
fn capture_invariants(node: &mut Node, writer: &mut Writer<'_>) {
    let is_invariant = find_invariants(body_of(node));
    let firsts = take_marked(&mut node.inputs, 2, &is_invariant);
    for (first, last) in firsts.iter().zip(take_marked(&mut node.outputs, 0, &is_invariant)) {
        if !last.is_empty() {
            writer.define(node, &last, call("Identity", &[first]));
        }
    }
    let body = body_of(node);
    take_marked(&mut body.outputs, 1, &is_invariant);
    let inputs = take_marked(&mut body.inputs, 2, &is_invariant);
    body.rename_reads(&inputs.into_iter().map(|input| input.name).zip(firsts).collect());
}

/// Takes the marked ones out of a list in which the carried values start at `first`.
fn take_marked<T>(list: &mut Vec<T>, first: usize, marks: &[bool]) -> Vec<T> {
    let mut marks = marks.iter();
    list.extract_if(first.., |_| marks.next() == Some(&true)).collect()
}

/// Turns each value that the body only concatenates to into a sequence of the parts. Returns the nodes that join those
/// after the Loop.
fn grow_sequences(node: &mut Node, writer: &mut Writer<'_>) -> Vec<Node> {
    let mut joins = Vec::new();
    for (carried, position) in find_growths(body_of(node)) {
        let body = body_of(node);
        let concat = &mut body.nodes[position];
        concat.op_type = "SequenceInsert".to_owned();
        let attributes = std::mem::take(&mut concat.attributes);
        body.inputs[2 + carried].ty.is_sequence = true;
        body.outputs[1 + carried].ty.is_sequence = true;

        node.inputs[2 + carried] =
            writer.value(node, call("SequenceConstruct", &[&node.inputs[2 + carried]]));
        let parts = writer.name(node, "parts");
        let join = Node { attributes, ..call("ConcatFromSequence", &[&parts]).named(node.label()) };
        let joined = std::mem::replace(&mut node.outputs[carried], parts);
        joins.extend((!joined.is_empty()).then(|| Node { outputs: vec![joined], ..join }));
    }
    joins
}

/// The position of each such value among the carried ones, and that of its Concat among the nodes.
fn find_growths(body: &Subgraph) -> Vec<(usize, usize)> {
    let mut reads = HashMap::<&str, usize>::new();
    let outputs = body.outputs.iter().map(|output| output.name.as_str());
    body.nodes
        .iter()
        .flat_map(Node::input_names)
        .chain(outputs)
        .for_each(|name| *reads.entry(name).or_default() += 1);
    let mut concats = HashMap::new();
    for (position, node) in body.nodes.iter().enumerate() {
        if let ("Concat", [before, _], [after], [(attribute, _)]) =
            (builtin(node), &node.inputs[..], &node.outputs[..], &node.attributes[..])
            && attribute == "axis"
            && [before, after].iter().all(|name| reads.get(name.as_str()) == Some(&1))
        {
            concats.insert([before, after], position);
        }
    }
    let ends = body.inputs[2..].iter().zip(&body.outputs[1..]).enumerate();
    ends.filter_map(|(carried, (input, output))| Some((carried, *concats.get(&[&input.name, &output.name])?)))
        .collect()
}
