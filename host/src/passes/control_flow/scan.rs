//! Makes a Scan a Loop whose body picks each slice by the iteration's number.

use std::sync::Arc;

use super::writer::{Body, Writer, call};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::operators::{AttributeReader, internal};
use crate::frontend::{Node, Subgraph, SubgraphPort};

/// A Scan's body, and the operands that fit it.
struct Scan<'a> {
    node: &'a Node,
    body: Arc<Subgraph>,
    states: Vec<String>,
    scanned: Vec<String>,
    input_ways: Vec<Way>,
    output_ways: Vec<Way>,
}

/// How a tensor is scanned.
#[derive(Clone, Copy, Default, PartialEq)]
struct Way {
    axis: i64,
    is_reversed: bool,
}

pub(super) fn to_loop(node: &Node, writer: &mut Writer<'_>) -> Result<()> {
    let scan = Scan::read(
        node,
        &node.inputs,
        ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"].map(Some),
    )?;
    let lengths =
        scan.scanned.iter().zip(&scan.input_ways).map(|(x, way)| writer.length(node, x, way.axis)).collect();
    let count = writer.common_length(node, lengths);
    scan.write(writer, &count, None, node.outputs.clone());
    Ok(())
}

/// Opset 8's form, whose operands all have a batch axis first. Its first input may give each item a length of its own.
pub(super) fn batched_to_loops(node: &Node, writer: &mut Writer<'_>) -> Result<()> {
    let (item_lengths, operands) = node.inputs.split_first().ok_or_else(|| invalid!("it has no inputs"))?;
    let item_lengths = Some(item_lengths).filter(|name| !name.is_empty());
    let mut scan = Scan::read(node, operands, [None, Some("directions"), None, None])?;
    let sizes = operands.iter().chain(item_lengths).map(|x| writer.length(node, x, 0)).collect();
    let batch_size = writer.common_length(node, sizes);
    let lengths = scan.scanned.iter().map(|x| writer.length(node, x, 1)).collect();
    let longest = writer.common_length(node, lengths);

    let (item, mut body) = (writer.name(node, "item"), Body::default());
    let mut inner = writer.to(&mut body.nodes);
    let mut pick = |batch: &String| inner.value(node, call("Gather", &[batch, &item]));
    scan.states.iter_mut().chain(&mut scan.scanned).for_each(|operand| *operand = pick(operand));
    let own_length = item_lengths.map(pick);
    let outputs: Vec<_> = scan.body.outputs.iter().map(|_| inner.name(node, "output")).collect();
    body.outputs = outputs.iter().map(|name| SubgraphPort::untyped(name)).collect();
    match own_length {
        Some(length) => scan.write(&mut inner, &length, Some(&longest), outputs),
        None => scan.write(&mut inner, &longest, None, outputs),
    }
    writer.repeat(node, &batch_size, &item, body, &[], node.outputs.clone());
    Ok(())
}

impl<'a> Scan<'a> {
    /// `lists` names the attributes, where the opset has them, for the inputs' axes and directions, and then the outputs'.
    fn read(node: &'a Node, operands: &[String], lists: [Option<&str>; 4]) -> Result<Self> {
        let mut attributes = AttributeReader::new(&node.attributes);
        let missing = |name| invalid!("attribute {name:?} is missing");
        let body: Arc<Subgraph> = attributes.take("body")?.ok_or_else(|| missing("body"))?;
        let scanned: i64 = attributes.take("num_scan_inputs")?.ok_or_else(|| missing("num_scan_inputs"))?;
        let (given, taken, made) = (operands.len(), body.inputs.len(), body.outputs.len());
        ensure!(
            (1..=given as i64).contains(&scanned),
            "num_scan_inputs is {scanned}, and there are {given} inputs"
        );
        ensure!(operands.iter().all(|name| !name.is_empty()), "an input is missing");
        ensure!(given == taken, "there are {given} inputs, and the body takes {taken}");
        let (states, scanned) = operands.split_at(given - scanned as usize);
        let needed = states.len().max(node.outputs.len());
        ensure!(made >= needed, "the body has {made} outputs, where {needed} are needed");
        let input_ways = ways(&mut attributes, lists[0], lists[1], scanned.len())?;
        let output_ways = ways(&mut attributes, lists[2], lists[3], made - states.len())?;
        if let Some(name) = attributes.first_unread() {
            return Err(unsupported!("attribute {name:?} is not supported at this opset"));
        }
        Ok(Self { node, body, states: states.to_vec(), scanned: scanned.to_vec(), input_ways, output_ways })
    }

    /// Writes a Loop over the first `count` slices. Zeros bring each scan output to the length `padded_to`.
    fn write(&self, writer: &mut Writer<'_>, count: &str, padded_to: Option<&str>, mut outputs: Vec<String>) {
        let mut arrangers = Vec::new();
        for (output, &way) in outputs.iter_mut().skip(self.states.len()).zip(&self.output_ways) {
            if !output.is_empty() && (way != Way::default() || padded_to.is_some()) {
                let name = std::mem::replace(output, writer.name(self.node, "stacked"));
                let arrange = call(internal::ARRANGE_STACK, &[output, padded_to.unwrap_or_default()]);
                arrangers.push((
                    name,
                    arrange.attribute("axis", way.axis).attribute("reverse", i64::from(way.is_reversed)),
                ));
            }
        }
        let iteration = writer.name(self.node, "iteration");
        let body = self.loop_body(writer, count, &iteration);
        writer.repeat(self.node, count, &iteration, body, &self.states, outputs);
        arrangers.into_iter().for_each(|(name, arrange)| writer.define(self.node, &name, arrange));
    }

    fn loop_body(&self, writer: &mut Writer<'_>, count: &str, iteration: &str) -> Body {
        let (node, mut nodes) = (self.node, Vec::new());
        let (carried, slices) = self.body.inputs.split_at(self.states.len());
        let mut inner = writer.to(&mut nodes);
        for ((slice, x), way) in slices.iter().zip(&self.scanned).zip(&self.input_ways) {
            let mut index = iteration.to_owned();
            if way.is_reversed {
                let one = inner.integer(node, 1);
                let last = inner.value(node, call("Sub", &[count, &one]));
                index = inner.value(node, call("Sub", &[&last, iteration]));
            }
            inner.define(node, &slice.name, call("Gather", &[x, &index]).attribute("axis", way.axis));
        }
        nodes.extend_from_slice(&self.body.nodes);
        Body { carried: carried.to_vec(), nodes, outputs: self.body.outputs.clone() }
    }
}

fn ways(
    attributes: &mut AttributeReader<'_>,
    axes: Option<&str>,
    directions: Option<&str>,
    count: usize,
) -> Result<Vec<Way>> {
    let mut list = |name: Option<&str>| {
        let given: Option<Vec<i64>> = name.map_or(Ok(None), |name| attributes.take(name))?;
        let list = given.unwrap_or_else(|| vec![0; count]);
        ensure!(
            list.len() == count,
            "{} has {} entries, for {count} tensors",
            name.unwrap_or_default(),
            list.len()
        );
        Ok(list)
    };
    let (axes, directions) = (list(axes)?, list(directions)?);
    ensure!(directions.iter().all(|direction| matches!(direction, 0 | 1)), "a direction is neither 0 nor 1");
    Ok(axes
        .into_iter()
        .zip(directions)
        .map(|(axis, direction)| Way { axis, is_reversed: direction == 1 })
        .collect())
}
