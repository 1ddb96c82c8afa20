//! Half-precision weights and arithmetic, and training beside them.

use anabranch::{
    CompileOptions, DType, Executable, Loss, Model, ModelBuilder, Node, Optimizer, Recipe, Tensor, Tensors,
};

const FLOAT32: i64 = 1;
const FLOAT16: i64 = 10;

/// Small multiples of 1/8, whose products and sums are exact in every float type's arithmetic.
fn eighths(shape: &[usize], dtype: DType) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape.len() as u64);
    Tensor::from_fn(shape, |_| f32::from(rng.i8(-8..=8)) / 8.0).unwrap().convert(dtype).unwrap()
}

fn cast(from: &str, to: &str, code: i64) -> Node {
    Node::new("Cast", &[from], &[to]).attribute("to", code)
}

fn compile(x: &Tensor, weights: &[(&str, Tensor)], nodes: &[Node]) -> (Executable, Tensor) {
    let builder = ModelBuilder::new(20).input("x", x.dtype(), x.shape().to_vec()).output("y");
    let builder =
        weights.iter().fold(builder, |builder, (name, weight)| builder.weight(name, weight.clone()));
    let model = nodes.iter().cloned().fold(builder, ModelBuilder::node).build().unwrap();
    let mut executable = model.compile(&CompileOptions::new().streams(2)).unwrap();
    let y = executable.run(&[("x", x.clone())].into()).unwrap().get("y").unwrap().clone();
    (executable, y)
}

#[test]
fn half_precision_weights_stay_so_in_memory() {
    let product = |operator| Node::new(operator, &["x", "w"], &["y"]);
    let transposed = vec![Node::new("Transpose", &["w"], &["t"]), Node::new("MatMul", &["x", "t"], &["y"])];
    let cases: [(Tensor, &[usize], Vec<Node>); 6] = [
        (eighths(&[1, 96], DType::F32), &[96, 128], vec![product("MatMul")]),
        (eighths(&[200, 96], DType::F32), &[128, 96], vec![product("Gemm").attribute("transB", 1)]),
        (eighths(&[7, 96], DType::F32), &[128, 96], transposed),
        (eighths(&[1, 32, 20, 20], DType::F32), &[64, 32, 3, 3], vec![product("Conv")]),
        (eighths(&[1, 32, 5, 5], DType::F32), &[32, 64, 2, 2], vec![product("ConvTranspose")]),
        (
            Tensor::new([2], vec![95i64, 0]).unwrap(),
            &[96, 128],
            vec![Node::new("Gather", &["w", "x"], &["y"])],
        ),
    ];
    for (x, shape, nodes) in cases {
        let (_, rough) = compile(&x, &[("w", eighths(shape, DType::F32))], &nodes);
        // Winograd's method rounds, but not as far as another multiple of 1/64.
        let values = rough.values::<f32>().unwrap();
        let expected = Tensor::from_fn(rough.shape(), |at| (values[at] * 64.0).round() / 64.0).unwrap();
        for dtype in [DType::F16, DType::BF16] {
            let (weight, half_x) =
                (eighths(shape, dtype), if x.dtype().is_float() { x.convert(dtype) } else { Ok(x.clone()) });
            let with_cast = [&[cast("half", "w", FLOAT32)], &nodes[..]].concat();
            for (executable, y) in [
                compile(&x, &[("half", weight.clone())], &with_cast),
                compile(&half_x.unwrap(), &[("w", weight.clone())], &nodes),
            ] {
                assert_eq!(executable.memory().constant_bytes, weight.ty().bytes() as u64, "{nodes:?}");
                assert!(y == expected.convert(y.dtype()).unwrap(), "{dtype} {nodes:?}");
            }
        }
    }
}

#[test]
fn a_half_precision_layer_fuses_into_one_kernel_between_two_casts() {
    let scalar = |value: f32| Tensor::scalar(value).convert(DType::F16).unwrap();
    let weights = [
        ("w", eighths(&[8, 8], DType::F16)),
        ("bias", eighths(&[8], DType::F16)),
        ("root", scalar(std::f32::consts::SQRT_2)),
        ("one", scalar(1.0)),
        ("half", scalar(0.5)),
    ];
    let nodes = [
        Node::new("MatMul", &["x", "w"], &["product"]),
        Node::new("Add", &["product", "bias"], &["sum"]),
        Node::new("Div", &["sum", "root"], &["scaled"]),
        Node::new("Erf", &["scaled"], &["erf"]),
        Node::new("Add", &["erf", "one"], &["gate"]),
        Node::new("Mul", &["sum", "gate"], &["twice"]),
        Node::new("Mul", &["twice", "half"], &["y"]),
    ];
    let (executable, y) = compile(&eighths(&[2, 8], DType::F16), &weights, &nodes);
    assert_eq!((executable.plan().kernels(), y.dtype()), (3, DType::F16));
}

#[test]
fn training_leaves_half_precision_weights_frozen_and_takes_no_gradient_through_halves() {
    let start = ModelBuilder::new(20)
        .input("x", DType::F32, [2, 4])
        .weight("w", eighths(&[4, 4], DType::F32))
        .weight("half", eighths(&[4, 4], DType::F16))
        .node(Node::new("MatMul", &["x", "w"], &["hidden"]))
        .node(cast("half", "wide", FLOAT32))
        .output("y");
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0).unwrap());
    let batch = Tensors::from([("x", eighths(&[2, 4], DType::F32)), ("label", eighths(&[2, 4], DType::F32))]);
    let gradients = |model: Model| model.gradients(&recipe)?.compile(&CompileOptions::new().inputs(&batch));

    let frozen = start.clone().node(Node::new("MatMul", &["hidden", "wide"], &["y"])).build().unwrap();
    let executable = gradients(frozen).unwrap();
    assert_eq!(Vec::from_iter(executable.outputs().map(|(name, _)| name)), ["loss", "w.gradient"]);

    let through = start
        .node(cast("hidden", "rounded", FLOAT16))
        .node(cast("rounded", "back", FLOAT32).named("widen"))
        .node(Node::new("Add", &["hidden", "back"], &["y"]));
    let message = gradients(through.build().unwrap()).unwrap_err().to_string();
    assert!(message.contains(r#""widen" (Cast) has no gradient"#), "{message}");
}
