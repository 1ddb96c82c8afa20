//! Each operator and gradient agrees with the reference evaluation, or is refused for a documented reason.

use std::collections::BTreeSet;

use anabranch::*;
use anabranch_tests::cases;
use anabranch_tests::{assert_fails, difference_beyond, digits, model_files, random};

use crate::common::compare::*;

crate::tests_for!([acl], 1;
    each_operator_and_gradient_agrees_or_is_listed_as_lacking,
    integers_and_extremes_keep_their_meanings,
    floats_are_cast_to_the_nearest_integer_that_there_is,
    nan_wins_a_pooling_or_a_reduction,
    tensors_of_more_axes_than_operators_take_agree_or_are_refused_by_name,
    all_that_is_lacking_is_one_error,
    products_are_exact_unless_tf32_is_asked_for,
    the_digit_classifier_is_right,
    real_models_match_onnxruntime,
);

/// What an error lists, without the nodes.
fn lacks(error: &str) -> impl Iterator<Item = &str> {
    error.split_once(": ").unwrap().1.split("; ").map(|lack| lack.split(" (for ").next().unwrap())
}

fn each_operator_and_gradient_agrees_or_is_listed_as_lacking(device: &Device) -> Result<()> {
    let (differentiable, others) = (differentiable_cases(), cases::others());
    let forward = refusals_among(device, differentiable.iter().chain(&others).map(|case| (case, false)))?;
    let backward = refusals_among(device, differentiable.iter().map(|case| (case, true)))?;
    let agreeing =
        [differentiable.len() + others.len() - forward.len(), differentiable.len() - backward.len()];
    println!(
        "{agreeing:?} operators and gradients agree; {} and {} are refused",
        forward.len(),
        backward.len()
    );

    let manual = include_str!("../../../../docs/ascend.md");
    let found: BTreeSet<_> = forward.iter().chain(&backward).flat_map(|(_, error)| lacks(error)).collect();
    let unlisted: Vec<_> = found.iter().filter(|lack| !manual.contains(&format!("`{lack}`"))).collect();
    assert!(unlisted.is_empty(), "docs/ascend.md does not list {unlisted:#?}");
    assert!(agreeing[0] > 3 * forward.len() && agreeing[1] > backward.len());
    Ok(())
}

fn integers_and_extremes_keep_their_meanings(device: &Device) -> Result<()> {
    let (unary, binary) = (
        ["Neg", "Abs", "Sign", "ReduceSum", "Cast to=1", "Cast to=9"],
        ["Add", "Sub", "Mul", "Max", "Min", "Less", "Equal"],
    );
    let curves =
        "Relu Sigmoid Tanh Softplus Erf Exp Log Sqrt Elu LeakyRelu HardSwish Abs IsNaN IsInf".split(' ');
    let floats =
        [0.0, -0.5, -1e-6, 2.5, 2.0, -100.0, 100.0, 3e9, -3e19, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    for (model, inputs) in [
        table(&[i64::MIN, -7, -1, 2, 3, 39, i64::MAX], &unary, &binary)?,
        table(
            &[i32::MIN, -7, -1, 2, 3, i32::MAX],
            &[&unary[..], &["ReduceMean"]].concat(),
            &[&binary[..], &["Div"]].concat(),
        )?,
        table(
            &[true, false],
            &["Not", "Cast to=1", "ReduceMax", "ReduceMin"],
            &["And", "Or", "Xor", "Equal"],
        )?,
        table(&floats, &curves.collect::<Vec<_>>(), &["Max", "Min", "Div", "Pow", "LessOrEqual"])?,
    ] {
        assert_table_agrees(device, &model, &inputs)?;
    }
    let large =
        Tensors::from([("x", Tensor::new([2, 2], vec![i32::MIN, i32::MIN + 1, i32::MAX, i32::MAX - 1])?)]);
    let means = apply(device, Node::new("ReduceMean", &["x"], &["y"]).attribute("axes", vec![1i64]), &large)?;
    assert_eq!(means.values::<i32>()?, [i32::MIN + 1, i32::MAX - 1]);
    // CANN casts no strided bools.
    let truths = Tensors::from([("x", Tensor::from_fn([2, 3], |at| at % 4 == 1)?)]);
    let model =
        ModelBuilder::new(20).input("x", DType::Bool, [2, 3]).node(Node::new("Transpose", &["x"], &["t"]));
    let model = model.node(Node::new("Cast", &["t"], &["y"]).attribute("to", 1i64));
    assert_table_agrees(device, &model.output("y").build()?, &truths)?;
    // The second of each pair magnifies what the first must not lose.
    let x = Tensors::from([("x", Tensor::new([6], vec![-0f32, -40., -17., -8., -3.9, -3.8])?)]);
    for [first, second] in [["Softplus", "Log"], ["Abs", "Reciprocal"]] {
        let model = ModelBuilder::new(20).input("x", DType::F32, [6]).node(Node::new(first, &["x"], &["t"]));
        assert_table_agrees(device, &model.node(Node::new(second, &["t"], &["y"])).output("y").build()?, &x)?;
    }
    Ok(())
}

/// The output `y` of a node on these inputs.
fn apply(device: &Device, node: Node, inputs: &Tensors) -> Result<Tensor> {
    let declare =
        |model: ModelBuilder, (name, x): (&str, &Tensor)| model.input(name, x.dtype(), x.shape().to_vec());
    let model = inputs.iter().fold(ModelBuilder::new(17), declare).node(node).output("y").build()?;
    Ok(run(device, &model, inputs, true)?.get("y").unwrap().clone())
}

fn floats_are_cast_to_the_nearest_integer_that_there_is(device: &Device) -> Result<()> {
    let floats = [-2.9, 2147483520., 2147483648., -3e9, 2f32.powi(63), -1e30, f32::INFINITY, f32::NAN];
    let x = Tensors::from([("x", Tensor::new([floats.len()], floats.to_vec())?)]);
    let cast = |to: i64| apply(device, Node::new("Cast", &["x"], &["y"]).attribute("to", to), &x);
    assert_eq!(cast(6)?.values::<i32>()?, floats.map(|float| float as i32));
    assert_eq!(cast(7)?.values::<i64>()?, floats.map(|float| float as i64));
    Ok(())
}

fn nan_wins_a_pooling_or_a_reduction(device: &Device) -> Result<()> {
    const INF: f32 = f32::INFINITY;
    let pairs = vec![f32::NAN, 1., INF, f32::NAN, -INF, -INF, -INF, f32::MIN, 2., 3.];
    let x = Tensors::from([("x", Tensor::new([1, 5, 2], pairs)?)]);
    let node = |name| Node::new(name, &["x"], &["y"]);
    let largest = format!("{:?}", [f32::NAN, f32::NAN, -INF, f32::MIN, 3.]);
    for node in [
        node("MaxPool").attribute("kernel_shape", vec![2i64]),
        node("MaxPool").attribute("kernel_shape", vec![3i64]).attribute("pads", vec![0i64, 1]),
        node("ReduceMax").attribute("axes", vec![2i64]),
    ] {
        assert_eq!(format!("{:?}", apply(device, node, &x)?.values::<f32>()?), largest);
    }
    for (name, expected) in [("ArgMax", [0, 1, 0, 1, 1]), ("ArgMin", [0, 1, 0, 0, 0])] {
        assert_eq!(apply(device, node(name).attribute("axis", 2i64), &x)?.values::<i64>()?, expected);
    }
    Ok(())
}

fn tensors_of_more_axes_than_operators_take_agree_or_are_refused_by_name(device: &Device) -> Result<()> {
    let shape = [2, 3, 2, 1, 2, 3, 2, 2, 2, 3];
    let inputs = Tensors::from([
        ("x", random(&shape, 0)),
        ("row", random(&[3], 1)),
        ("column", random(&[3, 1, 1, 1, 1, 1, 1, 1, 1], 2)),
        ("matrix", random(&[3, 4], 3)),
        ("matrices", random(&[3, 1, 2, 2, 1, 2, 1, 3, 4], 4)),
        ("picks", Tensor::new([2], vec![2i64, -3])?),
        ("places", Tensor::from_fn([2, 2, 2, 1, 2, 4, 1, 2, 2, 3], |at| at as i64 % 3)?),
    ]);
    let node = |name, inputs: &[&str]| Node::new(name, inputs, &["y"]);
    let transpose = |order: [i64; 10]| node("Transpose", &["x"]).attribute("perm", order.to_vec());
    for node in [
        node("Tanh", &["x"]),
        node("Cast", &["x"]).attribute("to", 6i64),
        node("Sum", &["x", "row", "column"]),
        node("Max", &["column", "x"]),
        node("Concat", &["x", "x"]).attribute("axis", 4i64),
        transpose([5, 6, 7, 8, 9, 0, 1, 2, 4, 3]),
        node("ReduceL1", &["x"]).attribute("axes", vec![1i64, 5]),
        node("ReduceMean", &["x"]).attribute("axes", vec![9i64]),
        node("ReduceMin", &["x"]).attribute("axes", vec![0i64]),
        node("ArgMax", &["x"]).attribute("axis", 5i64),
        node("Softmax", &["x"]).attribute("axis", 9i64),
        node("LayerNormalization", &["x", "row"]),
        node("Gather", &["x", "picks"]).attribute("axis", 5i64),
        node("GatherElements", &["x", "places"]).attribute("axis", 5i64),
        node("MatMul", &["x", "matrix"]),
        node("MatMul", &["x", "matrices"]),
    ] {
        let title = format!("{node:?}");
        let (actual, expected) =
            (apply(device, node.clone(), &inputs)?, apply(&Device::cpu(), node, &inputs)?);
        assert_eq!(difference_beyond(2e-5, &actual, &expected), None, "{title}");
    }
    let reversed = apply(device, transpose([9, 8, 7, 6, 5, 4, 3, 2, 1, 0]), &inputs);
    assert_fails(reversed, ErrorKind::Unsupported, "does not merge into 8 axes (for \"y");
    Ok(())
}

fn all_that_is_lacking_is_one_error(device: &Device) -> Result<()> {
    let (model, inputs) = table(&[0.5f32, 2.0], &["Sin", "Tanh", "Floor", "ReduceProd"], &["Mod fmod=1"])?;
    let error = model.compile(&CompileOptions::new().device(device.clone()).inputs(&inputs)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(lacks(&error.to_string()).eq(["Sin", "Floor", "ReduceProd", "Mod"]), "{error}");
    Ok(())
}

fn products_are_exact_unless_tf32_is_asked_for(device: &Device) -> Result<()> {
    rounds_only_if_allowed(device).map(|is_rounded| assert!(is_rounded))
}

fn the_digit_classifier_is_right(device: &Device) -> Result<()> {
    let (model, images, labels) = digits(3);
    assert_eq!(run(device, &model, &images, true)?.get("digit").unwrap().values::<i64>()?, labels);
    differences(device, &model, &images).map(|found| assert_eq!(found, [""; 0]))
}

/// It needs `ANABRANCH_MODELS`. Models other than the first nine may be refused.
fn real_models_match_onnxruntime(device: &Device) -> Result<()> {
    let needed =
        "googlenet inception_v3 minilm mobilenet_v2 resnet18 squeezenet1_1 mnist8 tiny_kws tiny_resnet8";
    for path in model_files() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let [inputs, expected] =
            ["inputs.npz", "expected.npz"].map(|file| Tensors::load(path.with_extension(file)).unwrap());
        match Model::load(&path)?.compile(&CompileOptions::new().device(device.clone()).inputs(&inputs)) {
            Err(error)
                if error.kind() == ErrorKind::Unsupported && !needed.split(' ').any(|own| own == name) =>
            {
                println!("{name}: {error}")
            }
            compiled => {
                let mut executable = compiled?;
                let outputs = executable.run(&inputs)?.clone();
                for (output, expected) in expected.iter() {
                    assert_eq!(
                        difference_beyond(1e-3, outputs.get(output).unwrap(), expected),
                        None,
                        "{name}"
                    );
                }
                assert_eq!(executable.loop_form(), LoopForm::GraphReplay);
                println!(
                    "{name}: agrees, with {} kernels on {} streams",
                    executable.plan().kernels(),
                    executable.plan().streams()
                );
            }
        }
    }
    Ok(())
}
