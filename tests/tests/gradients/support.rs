//! Short ways to build and train a small model.

use anabranch::*;
use anabranch_tests::random;

pub fn sgd(loss: Loss) -> Recipe {
    Recipe::new(loss, Optimizer::sgd(0.1, 0.0).unwrap())
}

/// `x`, then two layers as PyTorch exports them, giving `y`. No output is named yet.
pub fn mlp([inputs, hidden, outputs]: [usize; 3]) -> ModelBuilder {
    ModelBuilder::new(20)
        .input("x", DType::F32, [Dim::from("batch"), inputs.into()])
        .weight("w1", random(&[hidden, inputs], 1))
        .weight("b1", random(&[hidden], 2))
        .weight("w2", random(&[outputs, hidden], 3))
        .weight("b2", random(&[outputs], 4))
        .node(Node::new("Gemm", &["x", "w1", "b1"], &["z"]).attribute("transB", 1))
        .node(Node::new("Relu", &["z"], &["h"]))
        .node(Node::new("Gemm", &["h", "w2", "b2"], &["y"]).attribute("transB", 1))
}

pub fn joined(a: &Tensors, b: &Tensors) -> Tensors {
    a.iter().chain(b.iter()).map(|(name, tensor)| (name, tensor.clone())).collect()
}

pub fn run(model: &Model, inputs: &Tensors) -> Result<Tensors> {
    model.compile(&CompileOptions::new().inputs(inputs))?.run(inputs).cloned()
}

/// Takes `count` steps over `batches` in turn, and returns each one's loss.
pub fn train(step: &TrainingStep, state: &mut Tensors, batches: &[Tensors], count: usize) -> Vec<f64> {
    let mut executable = step.model().compile(&CompileOptions::new().inputs(&batches[0])).unwrap();
    let take_step = |batch| {
        let outputs = executable.run(&joined(batch, state)).unwrap();
        *state = step.pairs().map(|(input, output)| (input, outputs.get(output).unwrap().clone())).collect();
        outputs.get("loss").unwrap().to_f64()[0]
    };
    batches.iter().cycle().take(count).map(take_step).collect()
}

/// The furthest that two elements are apart, or NaN.
pub fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}
