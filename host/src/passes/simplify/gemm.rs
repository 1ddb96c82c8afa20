//! Makes a MatMul and an Add one Gemm. Only an export needs this, since compiling puts any addend in an epilogue.

use super::Uses;
use crate::frontend::onnx::facts::{Facts, fixed_length};
use crate::frontend::{Model, Node};
use crate::ir::broadcast_shapes;
use crate::tensor::DType;

/// Each Gemm takes its Add's place, where all that it reads is ready, and leaves the MatMul dead.
pub(super) fn fuse(model: &mut Model, facts: &Facts) {
    let uses = Uses::of(model);
    let annotations = &model.provenance.annotations;
    let fused = |matmul: &Node| {
        let at = uses.only_reader(matmul.outputs.first()?)?;
        let add = &model.nodes[at];
        if annotations.has_rule(matmul) || annotations.has_rule(add) {
            return None;
        }
        Some((at, gemm(matmul, add, facts)?))
    };
    let gemms: Vec<_> = model.nodes.iter().filter_map(fused).collect();
    for (at, gemm) in gemms {
        model.nodes[at] = gemm;
    }
}

fn gemm(matmul: &Node, add: &Node, facts: &Facts) -> Option<Node> {
    let ("MatMul", [a, b], [product]) = (matmul.op_type.as_str(), &matmul.inputs[..], &matmul.outputs[..])
    else {
        return None;
    };
    let ("Add", [first, second], [sum]) = (add.op_type.as_str(), &add.inputs[..], &add.outputs[..]) else {
        return None;
    };
    let addend = if first == product { second } else { first };
    let left = facts.get(a)?;
    let ([rows, _], [_, columns]) = (&left.lengths()[..], &facts.get(b)?.lengths()[..]) else { return None };
    // Add may enlarge the product, and Gemm may not. Only 1 is certain to fit a length that varies.
    let shape = [rows, columns].map(|length| fixed_length(length).unwrap_or(1));
    let fits = broadcast_shapes(facts.get(addend)?.shape()?, &shape).is_ok_and(|both| both[..] == shape);
    // Few runtimes have a Gemm of integers, and an old Add may broadcast in a way of its own.
    (fits && add.attributes.is_empty() && left.dtype() == DType::F32)
        .then(|| Node::new("Gemm", &[a, b, addend], &[sum]).named(&matmul.name))
}
