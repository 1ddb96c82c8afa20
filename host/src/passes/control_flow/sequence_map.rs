//! Makes a SequenceMap a Loop that appends to a sequence for each output.

use std::collections::HashSet;

use super::builtin;
use super::writer::{Body, Writer, call};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::Attribute;
use crate::frontend::{Node, SubgraphPort, ValueType};

/// `sequences` tells the inputs that are mapped from those that each iteration is given whole.
pub(super) fn to_loop(node: &Node, sequences: &HashSet<String>, writer: &mut Writer<'_>) -> Result<()> {
    let [(_, Attribute::Subgraph(mapped))] = &node.attributes[..] else {
        return Err(invalid!("its one attribute must be its body"));
    };
    let (given, taken) = (node.inputs.len(), mapped.inputs.len());
    ensure!(given == taken, "there are {given} inputs, and the body takes {taken}");
    ensure!(node.inputs.first().is_some_and(|name| sequences.contains(name)), "input 0 is not a sequence");
    let mapped_inputs = node.inputs.iter().filter(|&name| sequences.contains(name));
    let lengths = mapped_inputs.map(|name| writer.value(node, call("SequenceLength", &[name]))).collect();
    let count = writer.common_length(node, lengths);

    let (iteration, mut body, mut initial) = (writer.name(node, "iteration"), Body::default(), Vec::new());
    for (port, input) in mapped.inputs.iter().zip(&node.inputs) {
        let pick = match sequences.contains(input) {
            true => call("SequenceAt", &[input, &iteration]),
            false => call("Identity", &[input]),
        };
        writer.to(&mut body.nodes).define(node, &port.name, pick);
    }
    body.nodes.extend_from_slice(&mapped.nodes);
    for output in &mapped.outputs {
        let mut empty = call("SequenceEmpty", &[]);
        if let Some(dtype) = output.ty.dtype {
            empty = empty.attribute("dtype", i64::from(dtype.onnx()));
        }
        initial.push(writer.value(node, empty));
        let before = writer.name(node, "results");
        let after = writer.to(&mut body.nodes).value(node, call("SequenceInsert", &[&before, &output.name]));
        let ty = ValueType { is_sequence: true, dtype: output.ty.dtype, ..ValueType::default() };
        body.carried.push(SubgraphPort { name: before, ty: ty.clone() });
        body.outputs.push(SubgraphPort { name: after, ty });
    }
    writer.repeat(node, &count, &iteration, body, &initial, node.outputs.clone());
    Ok(())
}

/// The values, at any depth, that are sequences or optionals of them.
pub(super) fn find_sequences(nodes: &[Node]) -> HashSet<String> {
    let mut sequences = HashSet::new();
    add_sequences(nodes, &mut sequences);
    sequences
}

fn add_sequences(nodes: &[Node], sequences: &mut HashSet<String>) {
    for node in nodes {
        for subgraph in node.subgraphs() {
            if builtin(node) == "Loop" {
                pass_on(&node.inputs, subgraph.inputs.iter().map(|input| &input.name), sequences);
            }
            add_sequences(&subgraph.nodes, sequences);
            let results = subgraph.outputs.iter().skip(usize::from(builtin(node) == "Loop"));
            pass_on(results.map(|output| &output.name), &node.outputs, sequences);
        }
        let makes_sequences = match builtin(node) {
            "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert" => true,
            "SequenceMap" | "SplitToSequence" => true,
            "Identity" | "Optional" | "OptionalGetElement" => {
                node.input_names().any(|name| sequences.contains(name))
                    || matches!(node.attribute_named("type"), Some(Attribute::Type(ty)) if ty.is_sequence)
            }
            _ => false,
        };
        if makes_sequences {
            sequences.extend(node.output_names().map(str::to_owned));
        }
    }
}

/// Each of `targets` is a sequence if the source in its position is.
fn pass_on<'a>(
    sources: impl IntoIterator<Item = &'a String>,
    targets: impl IntoIterator<Item = &'a String>,
    sequences: &mut HashSet<String>,
) {
    for (source, target) in sources.into_iter().zip(targets) {
        if sequences.contains(source) && !target.is_empty() {
            sequences.insert(target.clone());
        }
    }
}
