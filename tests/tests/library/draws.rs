//! When random operators draw afresh, and when they repeat themselves.

use anabranch::*;

#[test]
fn each_run_draws_afresh_and_alike_on_any_number_of_streams() -> Result<()> {
    let model = ModelBuilder::new(20)
        .node(Node::new("RandomUniform", &[], &["uniform"]).attribute("shape", [40_000]))
        .node(Node::new("RandomNormalLike", &["uniform"], &["normal"]).attribute("seed", 3.0))
        .output("uniform")
        .output("normal")
        .build()?;
    let two_runs = |streams| -> Result<[Tensors; 2]> {
        let mut executable = model.compile(&CompileOptions::new().streams(streams))?;
        Ok([executable.run(&Tensors::new())?.clone(), executable.run(&Tensors::new())?.clone()])
    };
    let runs = two_runs(1)?;
    assert!(model.output_names().all(|name| runs[0].get(name) != runs[1].get(name)));
    assert!(two_runs(4)? == runs);
    Ok(())
}

#[test]
fn each_training_step_drops_other_elements() -> Result<()> {
    let ones = |shape: &[usize]| Tensor::from_fn(shape, |_| 1f32);
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [1, 64])
        .weight("w", ones(&[64])?)
        .weight("is_training", Tensor::scalar(true))
        .node(Node::new("Mul", &["x", "w"], &["h"]))
        .node(Node::new("Dropout", &["h", "", "is_training"], &["y"]))
        .output("y")
        .build()?;
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0)?);
    let data = Dataset::new([("x", ones(&[1, 64])?), ("label", ones(&[1, 64])?)].into())?;
    // A weight learns only in the steps that keep its element.
    let untrained_after = |steps| -> Result<usize> {
        let trained = model.train(&recipe, data.batches(1, steps, None)?, TrainOptions::new())?;
        Ok(trained.model().weights().get("w").unwrap().iter_f64().filter(|&weight| weight == 1.0).count())
    };
    assert!((16..48).contains(&untrained_after(1)?));
    assert_eq!(untrained_after(40)?, 0);
    Ok(())
}
