//! Models that are each meant for one kernel: that they get it, and agree with the reference on each instruction set.

use super::{lower, model, random};
use crate::device::Device;
use crate::kernels::{InstructionSet, Simd};
use crate::lower::KernelOp;
use crate::targets::TargetKernel;
use crate::targets::random_models::Case;
use crate::{Node, Tensor};

/// `expected` names the kernels for two streams in order, without repeats.
#[track_caller]
fn check(
    shape: &[usize],
    weights: &[(&str, &[usize])],
    nodes: impl IntoIterator<Item = Node>,
    expected: &[&str],
) {
    let tensors: Vec<Tensor> =
        weights.iter().zip(1..).map(|((_, shape), seed)| random(shape, seed, |_| 0.4)).collect();
    let weights: Vec<_> = weights.iter().map(|&(name, _)| name).zip(&tensors).collect();
    let model = model(shape.to_vec(), &weights, nodes);
    let name = |op: &KernelOp<TargetKernel>| match op {
        KernelOp::Target(TargetKernel::Cpu(_, kernel)) => {
            format!("{kernel:?}").chars().take_while(char::is_ascii_alphabetic).collect()
        }
        _ => "Copy".to_owned(),
    };
    let mut names: Vec<_> =
        lower(&model, shape, InstructionSet::Avx2).kernels.iter().map(|kernel| name(&kernel.op)).collect();
    names.dedup();
    assert_eq!(names, expected);

    let case = Case::of(0, model, [("x", random(shape, 0, |_| 1.0))].into());
    for (simd, streams) in Simd::available().zip([3, 2, 1]) {
        case.assert_agrees(Device::cpu_with(simd), streams);
    }
}

fn swapped(input: &str, output: &str) -> Node {
    Node::new("Transpose", &[input], &[output]).attribute("perm", [0, 2, 1])
}

#[test]
fn a_normalisation_of_columns_and_what_follows_it_take_one_pass() {
    let nodes = [
        swapped("x", "channels"),
        Node::new("InstanceNormalization", &["channels", "scale", "bias"], &["normal"]),
        Node::new("Sin", &["normal"], &["sine"]),
        Node::new("Mul", &["sine", "sine"], &["square"]),
        Node::new("Add", &["normal", "square"], &["snake"]),
        swapped("snake", "y"),
    ];
    check(&[2, 300, 37], &[("scale", &[37]), ("bias", &[37])], nodes, &["Column", "Formula"]);
}

#[test]
fn attention_stores_no_scores() {
    let nodes = [
        swapped("x", "keys"),
        Node::new("MatMul", &["x", "keys"], &["scores"]),
        Node::new("Add", &["scores", "mask"], &["masked"]),
        Node::new("Softmax", &["masked"], &["weights"]),
        Node::new("MatMul", &["weights", "x"], &["y"]),
    ];
    check(&[3, 149, 5], &[("mask", &[149, 149])], nodes, &["Attention"]);
}

#[test]
fn a_stride_that_divides_its_kernel_needs_no_overlapping_sums() {
    let nodes = [
        swapped("x", "channels"),
        Node::new("ConvTranspose", &["channels", "filters"], &["wide"])
            .attribute("strides", [4])
            .attribute("pads", [2, 3]),
        Node::new("Conv", &["wide", "filter"], &["y"]).attribute("pads", [3, 3]),
    ];
    check(&[2, 150, 6], &[("filters", &[6, 19, 8]), ("filter", &[1, 19, 7])], nodes, &["Gemm", "DotConv"]);
}

#[test]
fn recurrent_layers_loop_inside_a_kernel() {
    for (op_type, gates) in [("LSTM", 4), ("GRU", 3), ("RNN", 1)] {
        for batch in [1, 2, 5, 13] {
            let layer = Node::new(op_type, &["x", "w", "r"], &["y"]).attribute("direction", "reverse");
            let weights: [(_, &[_]); 2] = [("w", &[1, gates * 37, 3]), ("r", &[1, gates * 37, 37])];
            check(
                &[4, batch, 3],
                &weights,
                [layer],
                &["Gemm", "Recurrence", if batch == 1 { "Copy" } else { "Elementwise" }],
            );
        }
    }
}

#[test]
fn outer_axes_are_searched_and_transposed_in_blocks() {
    check(&[3, 21, 333], &[], [Node::new("ArgMax", &["x"], &["y"]).attribute("axis", 1)], &["Extremum"]);
    check(&[3, 70, 133], &[], [swapped("x", "y")], &["Transpose"]);
}
