//! Each operator and gradient agrees with the plain evaluation, or is refused for a documented reason.

use std::collections::BTreeSet;

use anabranch::*;
use anabranch_tests::cases;
use anabranch_tests::{difference_beyond, digits, model_files};

use crate::common::compare::*;

crate::tests_for!([acl], 1;
    each_operator_and_gradient_agrees_or_is_listed_as_lacking,
    integers_and_extremes_keep_their_meanings,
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
        table(&[i32::MIN, -7, -1, 2, 3, i32::MAX], &unary, &[&binary[..], &["Div"]].concat())?,
        table(
            &[true, false],
            &["Not", "Cast to=1", "ReduceMax", "ReduceMin"],
            &["And", "Or", "Xor", "Equal"],
        )?,
        table(&floats, &curves.collect::<Vec<_>>(), &["Max", "Min", "Div", "Pow", "LessOrEqual"])?,
    ] {
        assert_table_agrees(device, &model, &inputs)?;
    }
    // The second of each pair magnifies what the first must not lose.
    let x = Tensors::from([("x", Tensor::new([6], vec![-0f32, -40., -17., -8., -3.9, -3.8])?)]);
    for [first, second] in [["Softplus", "Log"], ["Abs", "Reciprocal"]] {
        let model = ModelBuilder::new(20).input("x", DType::F32, [6]).node(Node::new(first, &["x"], &["t"]));
        assert_table_agrees(device, &model.node(Node::new(second, &["t"], &["y"])).output("y").build()?, &x)?;
    }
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
