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

/// `h` is the product of `x` and a weight, plus a bias. Its node is called `dense`.
fn dense_layer() -> ModelBuilder {
    ModelBuilder::new(15)
        .input("x", DType::F32, [2, 3])
        .weight("w", random(&[3, 4], 1))
        .weight("bias", random(&[4], 2))
        .node(Node::new("MatMul", &["x", "w"], &["dense"]))
        .node(Node::new("Add", &["dense", "bias"], &["h"]))
}

#[test]
fn scales_after_a_matrix_product_go_into_its_weights_unless_they_are_not_finite() {
    let inputs = [("x", random(&[2, 3], 0))].into();
    let scaled = |scale| dense_layer().weight("s", floats(scale)).node(Node::new("Mul", &["h", "s"], &["y"]));
    assert_eq!(fuse_and_compare(scaled([1., 2., -3., 0.]), &inputs), [1, 3]);
    assert_eq!(fuse_and_compare(scaled([1., 2., f32::INFINITY, 0.]), &inputs), [2, 3]);
    let normalized = dense_layer()
        .weight("s", floats([1., 2., 3., 4.]))
        .node(Node::new("Identity", &["h"], &["copy"]))
        .node(Node::new("BatchNormalization", &["copy", "s", "bias", "bias", "s"], &["y"]));
    assert_eq!(fuse_and_compare(normalized, &inputs), [1, 4]);
    let gemm = dense_layer().node(Node::new("Gemm", &["x", "w", "bias"], &["y"]).attribute("alpha", 3.0));
    assert_eq!(fuse_and_compare(gemm, &inputs), [1, 3]);
}

#[test]
fn a_scale_that_is_given_as_a_constant_is_fused_within_the_folding_limit() {
    let builder = dense_layer().input("s", DType::F32, [4]).node(Node::new("Mul", &["h", "s"], &["y"]));
    let model = builder.output("y").build().unwrap();
    let options = CompileOptions::new().constant("s", floats([1., 2., 3., 4.]));
    assert_eq!(model.compile(&options).unwrap().plan().kernels(), 1);
    assert_refused(
        model.compile(&options.folding_limit(48)),
        ErrorKind::Invalid,
        &["\"dense\"", "folding limit"],
    );
}

#[test]
fn a_product_that_has_absorbed_other_nodes_keeps_its_name_in_errors() {
    let builder = ModelBuilder::new(15)
        .input("x", DType::F32, [1, 3, 2, 2])
        .weight("w", random(&[4, 2, 1, 1], 1))
        .weight("s", random(&[4, 1, 1], 2))
        .node(Node::new("Conv", &["x", "w"], &["mismatched"]))
        .node(Node::new("Mul", &["mismatched", "s"], &["scaled"]))
        .node(Node::new("Identity", &["scaled"], &["y"]));
    let compiled = builder.output("y").build().unwrap().compile(&CompileOptions::new());
    assert_refused(compiled, ErrorKind::Invalid, &["node \"mismatched\" (Conv)"]);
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

#[test]
fn a_scale_with_no_elements_empties_the_product() {
    let builder = ModelBuilder::new(15)
        .input("x", DType::F32, [2, 3])
        .weight("w", random(&[3, 1], 1))
        .weight("none", floats([]))
        .node(Node::new("MatMul", &["x", "w"], &["h"]))
        .node(Node::new("Mul", &["h", "none"], &["y"]));
    assert_eq!(run(builder, &[("x", random(&[2, 3], 0))].into()).unwrap().shape(), [2, 0]);
}

#[test]
fn a_gemm_whose_alpha_is_folded_keeps_its_addend() {
    for beta in [0.0, 1.0, 3.0] {
        let builder = ModelBuilder::new(9)
            .input("x", DType::F32, [2, 3])
            .weight("w", random(&[3, 4], 1))
            .weight("c", random(&[4], 2))
            .node(
                Node::new("Gemm", &["x", "w", "c"], &["y"]).attribute("alpha", 0.5).attribute("beta", beta),
            );
        let simplified = builder.clone().output("y").build().unwrap().simplified().unwrap();
        assert!(simplified.has_weight("c") && !simplified.has_weight("w"));
        fuse_and_compare(builder, &[("x", random(&[2, 3], 0))].into());
    }
}

#[test]
fn a_long_chain_of_folds_serves_a_new_shape_on_a_small_stack() -> Result<()> {
    let length_of = |builder: ModelBuilder, name: &str| {
        let (shape, length) = (format!("{name} shape"), format!("{name} length"));
        let builder =
            builder.input(name, DType::F32, [Dim::from(name)]).node(Node::new("Shape", &[name], &[&shape]));
        builder.node(Node::new("Cast", &[&shape], &[&length]).attribute("to", 1))
    };
    let mut builder =
        ["x", "z"].into_iter().fold(ModelBuilder::new(20), length_of).weight("w", floats([1.; 64]));
    builder = builder.node(Node::new("Mul", &["w", "z length"], &["0"]));
    for link in 0..4000 {
        builder = builder.node(Node::new("Neg", &[&link.to_string()], &[&(link + 1).to_string()]));
    }
    let model = builder.node(Node::new("Mul", &["4000", "x length"], &["y"])).output("y").build()?;
    let serve = move || -> Result<()> {
        let mut executable = model.compile(&CompileOptions::new().dim("x", 1).dim("z", 2))?;
        let inputs = [("x", floats([0.; 3])), ("z", floats([0.; 2]))].into();
        assert_eq!(executable.run(&inputs)?.get("y"), Some(&floats([6.; 64])));
        Ok(())
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(serve)?.join().unwrap()
}

#[test]
fn the_biases_residuals_and_activations_of_onnxruntimes_operators_fuse_into_products() {
    let builder = dense_layer()
        .weight("square", random(&[4, 4], 3))
        .node(Node::new("com.microsoft.FusedMatMul", &["h", "square"], &["a"]).attribute("transB", 1))
        .node(Node::new("com.microsoft.BiasGelu", &["a", "bias"], &["b"]))
        .node(Node::new("MatMul", &["b", "square"], &["c"]))
        .node(Node::new("com.microsoft.SkipLayerNormalization", &["c", "h", "bias", "", "bias"], &["y"]));
    assert_eq!(fuse_and_compare(builder, &[("x", random(&[2, 3], 0))].into()), [4, 9]);
}

#[test]
fn hard_swish_fuses_only_with_its_own_slope() {
    let kernels = |slope: f32| {
        let builder = dense_layer()
            .node(Node::new("HardSigmoid", &["h"], &["gate"]).attribute("alpha", slope))
            .node(Node::new("Mul", &["gate", "h"], &["y"]));
        fuse_and_compare(builder, &[("x", random(&[2, 3], 0))].into())[0]
    };
    assert_eq!([kernels(1.0 / 6.0), kernels(0.2)], [1, 3]);
}

#[test]
fn a_running_sum_keeps_only_its_latest_term_alive() -> Result<()> {
    let mut builder = ModelBuilder::new(20).input("x", DType::F32, [512, 16]);
    for term in 0..8 {
        let [w, product, branch, sum] = ["w", "product", "branch", "sum"].map(|name| format!("{name}{term}"));
        let before = format!("sum{}", term.max(1) - 1);
        let add = match term {
            0 => Node::new("Neg", &[&branch], &[&sum]),
            _ => Node::new("Add", &[&before, &branch], &[&sum]),
        };
        builder = builder
            .weight(&w, random(&[16, 128], term))
            .node(Node::new("MatMul", &["x", &w], &[&product]))
            .node(Node::new("Softmax", &[&product], &[&branch]))
            .node(add);
    }
    let executable = builder.output("sum7").build()?.compile(&CompileOptions::new().streams(1))?;
    assert!(executable.plan().arena_bytes() <= 4 * 512 * 128 * 4, "{:?}", executable.plan());
    Ok(())
}

#[test]
fn a_trace_point_keeps_its_node_out_of_a_fused_chain() -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [5000])
        .node(Node::new("Sin", &["x"], &["sine"]))
        .node(Node::new("Tanh", &["sine"], &["y"]))
        .output("y")
        .build()?;
    let options = CompileOptions::new().streams(1);
    assert_eq!(model.compile(&options)?.plan().kernels(), 1);
    assert_eq!(model.compile(&options.trace_points(TracePoints::new().around("sine")))?.plan().kernels(), 2);
    Ok(())
}

#[test]
fn fused_attention_averages_huge_values_without_overflow() -> Result<()> {
    let builder = ModelBuilder::new(20)
        .input("q", DType::F32, [256, 8])
        .input("k", DType::F32, [8, 256])
        .input("v", DType::F32, [256, 8])
        .node(Node::new("MatMul", &["q", "k"], &["scores"]))
        .node(Node::new("Softmax", &["scores"], &["weights"]))
        .node(Node::new("MatMul", &["weights", "v"], &["y"]));
    let [zeros, huge] = [0.0, 3e36f32].map(|value| Tensor::from_fn([256, 8], |_| value).unwrap());
    let y = run(builder, &[("q", zeros), ("k", random(&[8, 256], 1)), ("v", huge.clone())].into())?;
    assert_eq!(difference_beyond(1e-5, &y, &huge), None);
    Ok(())
}
