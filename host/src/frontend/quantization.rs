//! What the levels of a model's inputs and outputs stand for. A TFLite file states it; in ONNX, the nodes beside them tell.

use std::collections::HashSet;

use super::{Model, Node};
use crate::ir::Affine;

/// Their outputs hold levels of their first inputs.
const MOVES: [&str; 10] = [
    "Clip",
    "Flatten",
    "Gather",
    "Identity",
    "MaxPool",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

impl Model {
    /// The scale and the zero point of a quantised input or output. A level `q` stands for `(q - zero_point) * scale`.
    pub fn quantization(&self, name: &str) -> Option<(f32, i32)> {
        self.port_quantization(name).map(|affine| (affine.scale, affine.zero_point))
    }

    pub(crate) fn port_quantization(&self, name: &str) -> Option<Affine> {
        match self.description.quantization.get(name) {
            Some(&stated) => Some(stated),
            None if self.inputs.iter().any(|input| input.name() == name) => self.as_read(name),
            None if self.output_names().any(|output| output == name) => self.as_written(name),
            None => None,
        }
    }

    /// What all the nodes that dequantise a value agree on.
    fn as_read(&self, name: &str) -> Option<Affine> {
        let (mut names, mut found) = (HashSet::from([name]), Vec::new());
        for node in &self.nodes {
            if !node.inputs.first().is_some_and(|first| names.contains(first.as_str())) {
                continue;
            }
            if MOVES.contains(&node.op_type.as_str()) {
                names.extend(node.output_names().take(1));
            } else if scale_positions(node).is_some_and(|(input, _)| input) {
                found.push(self.affine_at(node, 1)?);
            }
        }
        found.first().copied().filter(|first| found.iter().all(|other| other == first))
    }

    fn as_written<'a>(&'a self, mut name: &'a str) -> Option<Affine> {
        for node in self.nodes.iter().rev() {
            if node.outputs.first().is_some_and(|first| first == name) {
                if !MOVES.contains(&node.op_type.as_str()) {
                    return self.affine_at(node, scale_positions(node)?.1?);
                }
                name = node.inputs.first()?;
            }
        }
        None
    }

    /// The node's input at `position` as a single scale, with the zero point that may follow it.
    fn affine_at(&self, node: &Node, position: usize) -> Option<Affine> {
        let number = |name: &String| {
            let (_, weight) = self.weights.iter().find(|(own, _)| own == name)?;
            (weight.ty().elements() == 1).then(|| weight.values().to_f64()[0])
        };
        let zero_point =
            node.inputs.get(position + 1).filter(|name| !name.is_empty()).map_or(Some(0.0), number)?;
        Some(Affine { scale: number(node.inputs.get(position)?)? as f32, zero_point: zero_point as i32 })
    }
}

/// Whether a node's second input is the scale of its first, and which input is the scale of its output.
fn scale_positions(node: &Node) -> Option<(bool, Option<usize>)> {
    Some(match node.op_type.trim_start_matches("com.microsoft.") {
        "DequantizeLinear" => (true, None),
        "QuantizeLinear" => (false, Some(1)),
        "QLinearConcat" => (false, Some(0)),
        "QLinearAdd" | "QLinearConv" | "QLinearMatMul" | "QLinearMul" => (true, Some(6)),
        "QGemm" => (true, Some(7)),
        "QLinearAveragePool" | "QLinearGlobalAveragePool" | "QLinearReduceMean" => (true, Some(3)),
        "QLinearLeakyRelu" | "QLinearSigmoid" | "QLinearSoftmax" => (true, Some(3)),
        _ => return None,
    })
}
