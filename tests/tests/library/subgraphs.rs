//! Subgraphs and a model's own functions: reading them, and training beside them.

use anabranch::*;
use anabranch_tests::assert_fails;
use anabranch_tests::nested_models::{check_damaged, check_valid, damage, generate, inputs};
use fastrand::Rng;
use prost::Message;

#[test]
fn random_nested_models_agree_on_both_devices_and_once_exported() {
    let devices = [Device::cpu(), Device::open("sim").unwrap()];
    for seed in 0..20 {
        let outcome = check_valid(&generate(&mut Rng::with_seed(seed)), &devices);
        outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn damaged_nested_models_run_or_are_refused() {
    let device = Device::cpu();
    let loads = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let mut model = generate(rng);
        (0..rng.u8(1..3)).for_each(|_| _ = damage(&mut model, rng));
        check_damaged(&model, &device)
    };
    assert!((50..200).contains(&(0..200).filter(loads).count()));
}

fn sevens(domain: &str, op_type: &str) -> CustomOperator {
    CustomOperator::new(domain, op_type, |node| {
        let ty = node.input(0)?.clone();
        node.attribute::<f32>("slope")?;
        Ok(CustomKernel::new([ty], |[_, _], [y]| {
            y.values::<f32>()?.fill(7.0);
            Ok(())
        }))
    })
}

#[test]
fn a_custom_operator_wins_over_a_function_of_its_name() -> Result<()> {
    let is_one_call = |model: &anabranch_tests::nested_models::proto::Model| matches!(&model.graph.as_ref().unwrap().node[..], [call, _] if call.op_type() == "F0");
    let file = (0..).map(|seed| generate(&mut Rng::with_seed(seed))).find(is_one_call).unwrap();
    let model = Model::from_onnx_with(file.encode_to_vec(), &[sevens("own", "F0")])?;
    assert_eq!(model.compile(&CompileOptions::new())?.run(&inputs())?.get("y").unwrap().to_f64(), [7.0; 6]);
    Ok(())
}

/// `y` is `op_type` of `x` and `w` if `condition`, and otherwise `x`. Only a branch reads `w`.
fn branching(op_type: &str, condition: &str) -> ModelBuilder {
    let yes = Subgraph::new(&[], [Node::new(op_type, &["x", "w"], &["y"])], &["y"]);
    let branch = Node::new("If", &[condition], &["y"]).attribute("then_branch", yes);
    ModelBuilder::new(20)
        .input("x", DType::F32, [2])
        .input("given", DType::Bool, [1])
        .weight("always", Tensor::scalar(true))
        .weight("w", Tensor::new([2], vec![1f32, 2.]).unwrap())
        .node(branch.attribute("else_branch", Subgraph::new(&[], [], &["x"])))
}

fn run(model: &Model, further: &[&str]) -> Result<Tensors> {
    let mut inputs = Tensors::from([("given", Tensor::new([1], vec![true])?)]);
    for name in further {
        inputs.insert(*name, Tensor::new([2], vec![2f32, 3.])?);
    }
    model.compile(&CompileOptions::new().inputs(&inputs))?.run(&inputs).cloned()
}

#[test]
fn a_custom_operator_runs_in_a_branch() -> Result<()> {
    let model = branching("own.Sevens", "given").operator(sevens("own", "Sevens")).output("y").build()?;
    assert_eq!(run(&model, &["x"])?.get("y").unwrap().to_f64(), [7.0; 2]);
    assert_fails(branching("own.Sevens", "given").output("y").build(), ErrorKind::Unsupported, "own.Sevens");
    Ok(())
}

#[test]
fn a_gradient_passes_a_known_branch_and_no_other() -> Result<()> {
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0)?);
    let gradients = |model: ModelBuilder| run(&model.build()?.gradients(&recipe)?, &["x", "w", "label"]);
    // The gradient of the mean of (x·w - label)² is (x·w - label)·x, for two elements.
    let known = gradients(branching("Mul", "always").output("y"))?;
    assert_eq!(known.get("w.gradient").unwrap().to_f64(), [4.0, 18.0]);
    assert_fails(
        gradients(branching("Mul", "given").output("y")),
        ErrorKind::Unsupported,
        "branches on data",
    );

    // Here the branch lies before the only weight that trains.
    let scaled = branching("Add", "given").weight("v", Tensor::new([2], vec![1f32; 2])?);
    let scaled = scaled.node(Node::new("Mul", &["y", "v"], &["z"])).output("z").build()?;
    let beyond = run(&scaled.gradients(&recipe.clone().freeze("w"))?, &["x", "v", "label"])?;
    assert_eq!(beyond.get("v.gradient").unwrap().to_f64(), [12.0, 60.0]);

    let quantized = branching("Mul", "always")
        .weight("scale", Tensor::scalar(0.1f32))
        .node(Node::new("QuantizeLinear", &["y", "scale"], &["q"]))
        .node(Node::new("DequantizeLinear", &["q", "scale"], &["z"]));
    assert_fails(gradients(quantized.output("z")), ErrorKind::Unsupported, "has no gradient");
    Ok(())
}
