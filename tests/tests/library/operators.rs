//! What ONNX's node tests leave out: edge cases and refusals.

use anabranch::*;
use anabranch_tests::difference_beyond;

use crate::support::*;

#[test]
fn softmax_gives_masked_places_nothing() {
    let row =
        Tensor::from_fn([70], |at| if at % 35 == 0 { 1e30 } else { [f32::NEG_INFINITY, f32::MIN][at % 2] });
    let weights = run_node(Node::new("Softmax", &["a"], &["y"]), &[row.unwrap()]);
    assert_eq!(weights.unwrap(), Tensor::from_fn([70], |at| if at % 35 == 0 { 0.5f32 } else { 0. }).unwrap());
}

#[test]
fn empty_tensors_launch_nothing_and_reduce_to_the_identity() {
    let empty = Tensor::new::<f32>([2, 0], vec![]).unwrap();
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [2, 0])
        .node(Node::new("Add", &["x", "x"], &["y"]))
        .output("y");
    let mut executable = model.build().unwrap().compile(&CompileOptions::new().streams(2)).unwrap();
    assert_eq!((executable.plan().kernels(), executable.plan().arena_bytes()), (0, 0));
    assert_eq!(executable.run(&[("x", empty.clone())].into()).unwrap().get("y"), Some(&empty));

    let product =
        run_node(Node::new("Gemm", &["a", "a"], &["y"]).attribute("transB", 1), std::slice::from_ref(&empty));
    assert_eq!(product.unwrap(), Tensor::new([2, 2], vec![0f32; 4]).unwrap());
    let column = Tensor::new([2, 1], vec![1f32, 2.]).unwrap();
    assert_eq!(
        run_node(Node::new("Concat", &["a", "b"], &["y"]).attribute("axis", 1), &[empty, column.clone()])
            .unwrap(),
        column
    );
}

#[test]
fn omitted_optional_inputs_keep_their_places() {
    let clipped =
        run_node(Node::new("Clip", &["a", "", "b"], &["y"]), &[floats([-2., 2.]), Tensor::scalar(1f32)]);
    assert_eq!(clipped.unwrap(), floats([-2., 1.]));
    let one_by_one = |value: f32| Tensor::new([1, 1], vec![value]).unwrap();
    assert_eq!(
        run_node(Node::new("Gemm", &["a", "b"], &["y"]), &[one_by_one(2.), one_by_one(3.)]).unwrap(),
        one_by_one(6.)
    );
}

#[test]
fn integers_are_exact_and_never_trap() {
    let longs = |values: &[i64]| Tensor::new([values.len()], values.to_vec()).unwrap();
    let binary = |op_type, a: &[i64], b: &[i64]| {
        run_node(Node::new(op_type, &["a", "b"], &["y"]), &[longs(a), longs(b)])
    };
    assert_eq!(binary("Div", &[-7, i64::MIN], &[2, -1]).unwrap(), longs(&[-3, i64::MIN]));
    assert_eq!(binary("Pow", &[3, 2, -1], &[39, -1, -3]).unwrap(), longs(&[3i64.pow(39), 0, -1]));
    assert_eq!(binary("MatMul", &[1 << 55, 1], &[1, 1]).unwrap(), Tensor::scalar((1i64 << 55) + 1));
    assert_refused(binary("Div", &[1], &[0]), ErrorKind::Invalid, &["divided by zero"]);
    let cast =
        |x, to| run_node(Node::new("Cast", &["a"], &["y"]).attribute("to", to), &[x]).unwrap().to_f64();
    assert_eq!(cast(floats([-1.9, 0.0, 0.4]), 6), [-1., 0., 0.]);
    assert_eq!(cast(floats([-1.9, 0.0, 0.4]), 9), [1., 0., 1.]);
    assert_eq!(cast(longs(&[256, 0]), 9), [1., 0.]);
}

#[test]
fn resizing_picks_the_pixels_that_onnxruntime_does() {
    let resize = |opset, node: Node, scale| {
        let builder = ModelBuilder::new(opset).input("x", DType::F32, [5]).weight("s", floats([scale]));
        run(builder.node(node), &[("x", floats([0., 3., 6., 9., 12.]))].into())
    };
    assert_eq!(resize(10, Node::new("Resize", &["x", "s"], &["y"]), 0.6).unwrap(), floats([0., 6., 12.]));
    let upsample = Node::new("Upsample", &["x"], &["y"]).attribute("scales", vec![1.2]);
    assert_eq!(resize(7, upsample, 0.).unwrap(), floats([0., 0., 3., 6., 9., 12.]));
    let aligned = Node::new("Resize", &["x", "", "s"], &["y"])
        .attribute("mode", "linear")
        .attribute("coordinate_transformation_mode", "align_corners");
    let enlarged = resize(13, aligned.clone(), 1.5).unwrap();
    assert_eq!(difference_beyond(1e-6, &enlarged, &floats([0., 2., 4., 6., 8., 10., 12.])), None);
    assert_refused(resize(13, aligned, 0.5), ErrorKind::Unsupported, &["align_corners", "sizes"]);
}

#[test]
fn einsum_sums_transposes_and_multiplies() {
    let matrix = Tensor::new([2, 3], vec![1i64, 2, 3, 4, 5, 6]).unwrap();
    let einsum = |equation: &str| {
        let inputs = &["a"; 3][..equation.split(',').count()];
        let node = Node::new("Einsum", inputs, &["y"]).attribute("equation", equation);
        run_node(node, std::slice::from_ref(&matrix)).map(|y| y.to_f64())
    };
    assert_eq!(einsum("ji").unwrap(), [1., 4., 2., 5., 3., 6.]);
    assert_eq!(einsum("ij -> j").unwrap(), [5., 7., 9.]);
    assert_eq!(einsum("ik,jk").unwrap(), [14., 32., 32., 77.]);
    assert_eq!(einsum("...k,...k->...").unwrap(), [14., 77.]);
    assert_eq!(einsum("ik,jk,jl->li").unwrap(), [142., 340., 188., 449., 234., 558.]);
    assert_refused(einsum("ii"), ErrorKind::Invalid, &["axes of 2 and 3"]);
    assert_refused(einsum("ij,jk"), ErrorKind::Invalid, &["[3] and [2]"]);
}

#[test]
fn what_we_do_not_honour_is_an_error() {
    let x = [floats([1.])];
    let relu = || Node::new("Relu", &["a"], &["y"]).named("first");
    assert_refused(run_node(relu().attribute("slope", 2), &x), ErrorKind::Unsupported, &["first", "slope"]);
    assert_refused(run_node(Node::new("Relu", &["a", "a"], &["y"]), &x), ErrorKind::Invalid, &["2 inputs"]);
    assert_refused(run_node(Node::new("Relu", &["a"], &["y", "z"]), &x), ErrorKind::Invalid, &["2 outputs"]);
    assert_refused(
        run_node(Node::new("Gelu", &["a"], &["y"]).attribute("approximate", "fast"), &x),
        ErrorKind::Unsupported,
        &["fast"],
    );
    assert_refused(
        run_node(Node::new("Elu", &["a"], &["y"]).attribute("alpha", 1), &x),
        ErrorKind::Invalid,
        &["alpha", "float"],
    );
    assert_refused(
        run_node(Node::new("Cast", &["a"], &["y"]).attribute("to", 17), &x),
        ErrorKind::Unsupported,
        &["float8e4m3fn"],
    );
    for opset in [0, 30] {
        assert_refused(
            ModelBuilder::new(opset).node(relu()).build(),
            ErrorKind::Unsupported,
            &["opsets 1 to 29"],
        );
    }
}

#[test]
fn a_custom_operator_can_compute_a_shape() {
    let list = CustomOperator::new("", "List", |node| {
        Ok(CustomKernel::new([node.input(0)?.clone()], |[x], [y]| {
            y.values::<i64>()?[0] = x.values::<i64>()?[0] + 2;
            Ok(())
        }))
    });
    let model = ModelBuilder::new(20)
        .input("x", DType::I64, [1])
        .operator(list)
        .node(Node::new("List", &["x"], &["shape"]))
        .node(Node::new("Expand", &["x", "shape"], &["y"]));
    let inputs = [("x", Tensor::new([1], vec![1i64]).unwrap())].into();
    assert_eq!(run(model, &inputs).unwrap().values::<i64>().unwrap(), [1; 3]);
}

#[test]
fn the_manual_lists_exactly_the_operators() {
    let table = include_str!("../../../docs/operators.md").split("\n\n").nth(2).unwrap();
    let mut listed = Vec::new();
    for row in table.lines().skip(2) {
        let domain = if row.starts_with("| `com.microsoft`") { "com.microsoft." } else { "" };
        listed
            .extend(row.split('|').nth(2).unwrap().trim().split(", ").map(|name| format!("{domain}{name}")));
    }
    listed.sort_unstable();
    assert_eq!(listed, operators().collect::<Vec<_>>());
}

/// Whatever a node's inputs and attributes are, it runs or gives an error.
#[test]
fn no_operator_panics_on_nonsense() {
    let (mut rng, mut ran) = (fastrand::Rng::with_seed(0), 0);
    let number = |rng: &mut fastrand::Rng| {
        if rng.u8(..12) == 0 { rng.choice([i64::MIN, i64::MAX, 1 << 40]).unwrap() } else { rng.i64(-2..4) }
    };
    let flags = [
        "axis",
        "keepdims",
        "group",
        "batch_dims",
        "blocksize",
        "size",
        "num_groups",
        "ceil_mode",
        "transB",
        "to",
        "antialias",
    ];
    let lists = [
        "axes",
        "perm",
        "kernel_shape",
        "strides",
        "pads",
        "dilations",
        "split",
        "output_shape",
        "output_padding",
    ];
    for op_type in operators() {
        for _ in 0..200 {
            let mut builder = ModelBuilder::new(rng.choice([7, 11, 13, 18, 29]).unwrap());
            let names = &["a", "b", "c", "d", "e"][..rng.choice([1, 1, 2, 2, 2, 3, 3, 4, 5]).unwrap()];
            let mut inputs = Tensors::new();
            for (position, name) in names.iter().enumerate() {
                let is_list = position > 0 && rng.bool();
                let shape: Vec<_> = (0..rng.usize(..if is_list { 2 } else { 5 }))
                    .map(|_| rng.choice([0, 1, 1, 2, 2, 2, 3, 4]).unwrap())
                    .collect();
                let values =
                    Tensor::new(&shape[..], (0..shape.iter().product()).map(|_| number(&mut rng)).collect())
                        .unwrap();
                let tensor =
                    if is_list || rng.u8(..8) == 0 { values } else { values.convert(DType::F32).unwrap() };
                builder = builder.input(name, tensor.dtype(), shape);
                inputs.insert(*name, tensor);
            }
            let mut node = Node::new(op_type, names, &["y", "z"][..rng.choice([1, 1, 1, 2]).unwrap()]);
            let mut attempt = |node: &Node| {
                run(builder.clone().node(node.clone()), &inputs)
                    .map(|_| ran += 1)
                    .err()
                    .map(|e| e.to_string())
            };
            // Attributes that the operator takes are kept, so that they add up to whole nodes.
            for _ in 0..8 {
                let changed = match rng.bool() {
                    true => node.clone().attribute(rng.choice(flags).unwrap(), number(&mut rng)),
                    false => node.clone().attribute(
                        rng.choice(lists).unwrap(),
                        (0..rng.usize(..5)).map(|_| number(&mut rng)).collect::<Vec<_>>(),
                    ),
                };
                let (before, after) = (attempt(&node), attempt(&changed));
                if after != before
                    && !after.is_some_and(|message| message.contains("is not supported at opset"))
                {
                    node = changed;
                }
            }
        }
    }
    assert!(ran > 10_000, "only {ran} nodes ran");
}
