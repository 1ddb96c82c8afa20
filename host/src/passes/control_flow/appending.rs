//! Makes a scan output of a sequence that a Loop fills and that is then only stacked, which is how PyTorch exports
//! `torch.stack` of a list.

use std::collections::{HashMap, HashSet};

use super::writer::call;
use super::{builtin, rewrite};
use crate::error::Result;
use crate::frontend::operators::{Attribute, internal};
use crate::frontend::{Model, Names, Node, Subgraph, SubgraphPort, nested_nodes};

pub(super) fn to_scan_outputs(model: &mut Model, names: &mut Names) -> Result<()> {
    let mut finder = Finder::of(model);
    rewrite(&mut model.nodes, names, &mut |mut node, writer| {
        if builtin(&node) == "Loop" {
            finder.convert(&mut node);
        }
        match stacking(&node) {
            Some((sequence, axis)) if finder.converted.contains(sequence) => {
                let arrange = call(internal::ARRANGE_STACK, &[sequence]).attribute("axis", axis);
                writer.keep(Node { outputs: node.outputs.clone(), ..arrange.named(&node.name) })
            }
            _ => writer.keep(node),
        }
    })
}

/// The sequence and the axis of a ConcatFromSequence that makes a new axis.
fn stacking(node: &Node) -> Option<(&str, i64)> {
    let [axis, new_axis] = ["axis", "new_axis"].map(|name| node.attribute_named(name));
    match (builtin(node), &node.inputs[..], axis?, new_axis?) {
        ("ConcatFromSequence", [sequence], &Attribute::Int(axis), Attribute::Int(1)) => {
            Some((sequence, axis))
        }
        _ => None,
    }
}

#[derive(Default)]
struct Finder {
    /// How many times each value is read, at any depth, other than to stack it.
    reads: HashMap<String, usize>,
    stacked: HashSet<String>,
    empty_sequences: HashSet<String>,
    /// The outputs of Loops that were sequences, and are now tensors.
    converted: HashSet<String>,
}

impl Finder {
    fn of(model: &Model) -> Self {
        let (mut finder, mut read) = (Self::default(), model.roots());
        for node in nested_nodes(&model.nodes) {
            match stacking(node) {
                Some((sequence, _)) => _ = finder.stacked.insert(sequence.to_owned()),
                None => read.extend(node.inputs.iter().map(String::as_str)),
            }
            read.extend(
                node.subgraphs().flat_map(|subgraph| &subgraph.outputs).map(|output| output.name.as_str()),
            );
            if builtin(node) == "SequenceEmpty" {
                finder.empty_sequences.extend(node.output_names().map(str::to_owned));
            }
        }
        read.into_iter().for_each(|name| *finder.reads.entry(name.to_owned()).or_default() += 1);
        finder
    }

    /// Moves each such sequence from the Loop's carried values to the end of its scan outputs.
    fn convert(&mut self, node: &mut Node) {
        let Some(body) = node.subgraphs().next() else { return };
        let (inputs, outputs) = (body.inputs.len(), body.outputs.len());
        if inputs != node.inputs.len() || inputs > outputs + 1 || node.outputs.len() >= outputs {
            return;
        }
        let elements = self.appended_elements(node, body);
        if elements.is_empty() {
            return;
        }
        node.outputs.resize(outputs - 1, String::new());
        let stacks = take_carried(&mut node.outputs, 0, &elements);
        take_carried(&mut node.inputs, 2, &elements);
        node.outputs.extend_from_slice(&stacks);
        self.converted.extend(stacks);
        let body = node.subgraphs_mut().next().expect("it had a body above");
        take_carried(&mut body.inputs, 2, &elements);
        let appended: HashSet<_> =
            take_carried(&mut body.outputs, 1, &elements).into_iter().map(|port| port.name).collect();
        body.nodes.retain(|node| !node.output_names().any(|name| appended.contains(name)));
        body.outputs.extend(elements.iter().map(|(_, element)| SubgraphPort::untyped(element)));
    }

    /// In order, the position of each such sequence among the carried values, and what an iteration appends to it.
    fn appended_elements(&self, node: &Node, body: &Subgraph) -> Vec<(usize, String)> {
        let appends =
            body.nodes.iter().filter_map(|node| match (builtin(node), &node.inputs[..], &node.outputs[..]) {
                ("SequenceInsert", [before, element], [after]) => Some(([before, after], element)),
                _ => None,
            });
        let appends: HashMap<_, _> = appends.collect();
        let is_read_once = |name: &String| self.reads.get(name) == Some(&1) && !self.stacked.contains(name);
        let element = |at: usize| {
            let (ends, result) =
                ([&body.inputs[2 + at].name, &body.outputs[1 + at].name], node.outputs.get(at)?);
            let is_only_stacked = self.stacked.contains(result) && !self.reads.contains_key(result);
            let is_filled =
                self.empty_sequences.contains(&node.inputs[2 + at]) && ends.into_iter().all(is_read_once);
            appends.get(&ends).filter(|_| is_filled && is_only_stacked).map(|&element| (at, element.clone()))
        };
        (0..node.inputs.len().saturating_sub(2)).filter_map(element).collect()
    }
}

/// Takes the carried values at the positions in `chosen` out of a list in which they start at `first`.
fn take_carried<T>(list: &mut Vec<T>, first: usize, chosen: &[(usize, String)]) -> Vec<T> {
    let mut positions = 0..;
    let is_chosen = |at| chosen.binary_search_by_key(&at, |&(at, _)| at).is_ok();
    list.extract_if(first.., |_| positions.next().is_some_and(is_chosen)).collect()
}
