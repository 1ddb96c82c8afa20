//! Short ways to run a small model.

use std::sync::LazyLock;

use anabranch::*;

pub fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    Tensor::new([N], values.to_vec()).unwrap()
}

pub fn run(builder: ModelBuilder, inputs: &Tensors) -> Result<Tensor> {
    static CPU: LazyLock<Device> = LazyLock::new(Device::cpu);
    let mut executable =
        builder.output("y").build()?.compile(&CompileOptions::new().device(CPU.clone()).inputs(inputs))?;
    Ok(executable.run(inputs)?.get("y").unwrap().clone())
}

/// Runs one node on these inputs, which are named `a`, `b` and so on.
pub fn run_node(node: Node, inputs: &[Tensor]) -> Result<Tensor> {
    let inputs: Tensors = ["a", "b", "c"].into_iter().zip(inputs.iter().cloned()).collect();
    let declare = |builder: ModelBuilder, (name, x): (&str, &Tensor)| {
        builder.input(name, x.dtype(), x.shape().to_vec())
    };
    run(inputs.iter().fold(ModelBuilder::new(20), declare).node(node), &inputs)
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error:?}");
}
