//! Imports a model, exports it, and compiles it and its gradients. What is small enough runs on two devices.

#![no_main]

use anabranch::*;
use anabranch_fuzz::models::run;
use anabranch_fuzz::{mutate, onnx};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use prost::Message;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, onnx::change)
});

fuzz_target!(|bytes: &[u8]| {
    let Ok(model) = Model::from_onnx(bytes) else { return };
    if let Ok(exported) = model.simplified().and_then(|model| model.to_onnx()) {
        Model::from_onnx(exported).unwrap();
    }
    let dims = model.inputs().iter().flat_map(|input| input.dims().unwrap_or_default());
    let symbols =
        dims.filter_map(|dim| if let Dim::Symbol(name) = dim { Some((&name[..], 2)) } else { None });
    let model = model.with_dims(&symbols.collect::<Vec<_>>()).unwrap();

    if let (Some([tuned, plain]), true) = (run(&model), is_tame(bytes)) {
        tuned.iter().zip(plain.iter()).for_each(|((_, tuned), (_, plain))| assert_close(tuned, plain));
    }
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0).unwrap());
    model.gradients(&recipe).iter().for_each(|gradients| _ = run(gradients));
});

/// Whether rounding cannot part the devices: there is one node, and no extreme number.
fn is_tame(bytes: &[u8]) -> bool {
    let graph = onnx::proto::Model::decode(bytes).unwrap().graph.unwrap();
    let [node] = &graph.node[..] else { return false };
    let settings = node.attribute.iter().filter_map(|attribute| attribute.f);
    let mut floats = graph.initializer.iter().flat_map(|weight| weight.float_data.clone()).chain(settings);
    graph.initializer.iter().all(|weight| weight.raw_data.is_none())
        && floats.all(|float| (1e-5..100.0).contains(&float.abs()))
}

fn assert_close(tuned: &Tensor, plain: &Tensor) {
    assert_eq!(tuned.ty(), plain.ty());
    let (tuned, plain) = (tuned.to_f64(), plain.to_f64());
    let largest = plain.iter().fold(1.0, |most, value| value.abs().max(most));
    for (tuned, plain) in tuned.into_iter().zip(plain).filter(|(_, plain)| plain.is_finite()) {
        assert!((tuned - plain).abs() <= 1e-2 * largest, "{tuned} on the CPU, {plain} on the simulator");
    }
}
