//! Fusion and views change the kernels, and not the results.

use anabranch::*;
use anabranch_tests::{difference_beyond, random};

use crate::support::*;

/// Checks that fusion keeps the output `y`, and returns the number of kernels with it and without.
fn fuse_and_compare(builder: ModelBuilder, inputs: &Tensors) -> [usize; 2] {
    let model = builder.output("y").build().unwrap();
    let mut both = [true, false].map(|is_on| model.compile(&CompileOptions::new().fusion(is_on)).unwrap());
    let [fused, apart] = both.each_mut().map(|executable| executable.run(inputs).unwrap().get("y").unwrap());
    assert_eq!(difference_beyond(1e-5, fused, apart), None);
    both.map(|executable| executable.plan().kernels())
}

#[test]
fn batch_norm_bias_residual_and_activation_fuse_into_one_kernel() {
    let mut builder =
        ModelBuilder::new(15).input("x", DType::F32, [1, 8, 1, 1]).weight("w", random(&[8, 8, 1, 1], 1));
    for (name, seed) in ["bias", "scale", "shift", "mean"].into_iter().zip(2..) {
        builder = builder.weight(name, random(&[8], seed));
    }
    let builder = builder
        .weight("variance", floats([0.5; 8]))
        .node(Node::new("Conv", &["x", "w", "bias"], &["a"]))
        .node(Node::new("BatchNormalization", &["a", "scale", "shift", "mean", "variance"], &["b"]))
        .node(Node::new("Add", &["b", "x"], &["c"]))
        .node(Node::new("Sigmoid", &["c"], &["gate"]))
        .node(Node::new("Mul", &["c", "gate"], &["d"]))
        .node(Node::new("Flatten", &["d"], &["y"]));
    assert_eq!(fuse_and_compare(builder, &[("x", random(&[1, 8, 1, 1], 0))].into()), [1, 6]);
}

#[test]
fn spelt_out_layer_norm_and_gelu_are_recognised_but_near_misses_are_not() {
    let kernels_with = |divisor: f32, axis: i64| {
        let mut builder = ModelBuilder::new(11).input("x", DType::F32, [4, 4]);
        for (name, value) in
            [("two", 2.), ("epsilon", 1e-5), ("divisor", divisor), ("one", 1.), ("half", 0.5)]
        {
            builder = builder.weight(name, Tensor::scalar(value));
        }
        let formula = "mean ReduceMean x; centred Sub x mean; square Pow centred two; variance ReduceMean square; \
            padded Add variance epsilon; deviation Sqrt padded; unit Div centred deviation; scaled Mul unit scale; \
            h Add scaled bias; a Div h divisor; b Erf a; c Add b one; d Mul h c; y Mul d half";
        for line in formula.split("; ") {
            let words: Vec<_> = line.split(' ').collect();
            let node = Node::new(words[1], &words[2..], &words[..1]);
            builder =
                builder.node(if words[1] == "ReduceMean" { node.attribute("axes", [axis]) } else { node });
        }
        let builder = builder.weight("scale", random(&[4], 1)).weight("bias", random(&[4], 2));
        fuse_and_compare(builder, &[("x", random(&[4, 4], 0))].into())
    };
    assert_eq!(kernels_with(std::f32::consts::SQRT_2, -1), [2, 14]);
    assert_eq!(kernels_with(1.4, -1), [6, 14]);
    assert_eq!(kernels_with(std::f32::consts::SQRT_2, 0), [10, 14]);
}

#[test]
fn views_of_views_cost_no_kernel_and_keep_their_root_alive() {
    let builder = ModelBuilder::new(20)
        .input("x", DType::F32, [4])
        .weight("square", Tensor::new([2], vec![2i64, 2]).unwrap())
        .weight("flat", Tensor::new([1], vec![-1i64]).unwrap())
        .node(Node::new("Relu", &["x"], &["a"]))
        .node(Node::new("Reshape", &["a", "square"], &["b"]))
        .node(Node::new("Reshape", &["b", "flat"], &["c"]))
        .node(Node::new("Neg", &["x"], &["unrelated"]))
        .node(Node::new("Sub", &["c", "unrelated"], &["y"]));
    let executable = builder.clone().output("y").build().unwrap().compile(&CompileOptions::new()).unwrap();
    assert_eq!((executable.plan().kernels(), executable.plan().arena_bytes()), (3, 128));
    assert_eq!(
        run(builder, &[("x", floats([1., -2., 3., -4.]))].into()).unwrap(),
        floats([2., -2., 6., -4.])
    );
}
