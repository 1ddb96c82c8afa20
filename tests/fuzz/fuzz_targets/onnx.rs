//! Imports a model, exports it, and compiles it and its gradients. What is small enough runs on two devices.

#![no_main]

use std::sync::LazyLock;

use anabranch::*;
use anabranch_fuzz::{mutate, onnx};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use prost::Message;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, onnx::change)
});

static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| [Device::cpu(), Device::open("sim").unwrap()]);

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

/// The outputs on the CPU and on the simulator.
fn run(model: &Model) -> Option<[Tensors; 2]> {
    let options = CompileOptions::new().streams(2).folding_limit(1 << 18);
    let compile = |device: &Device| {
        let compiled = model.compile(&options.clone().device(device.clone()));
        compiled.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::UnsafePlan, "{error}")).ok()
    };
    let plain = compile(&DEVICES[1])?;
    let input_bytes: usize = plain.inputs().map(|(_, ty)| ty.bytes()).sum();
    let bytes = input_bytes as u64 + plain.memory().feature_bytes + plain.memory().output_bytes;
    // The CPU's tables may grow with the tensors.
    let tuned = (bytes < 1 << 24).then(|| compile(&DEVICES[0]))??;
    if bytes > 1 << 17 || plain.plan().makespan()? > 30_000 {
        return None;
    }
    let input = |ty: &TensorType| match ty.dtype() {
        DType::F32 => Tensor::from_fn(ty.shape(), |at| (at * 7 % 11) as f32 / 4.0 - 1.0),
        other => Tensor::from_fn(ty.shape(), |at| at % 3 > 0)?.convert(other),
    };
    let inputs = plain.inputs().map(|(name, ty)| (name, input(ty).unwrap())).collect();
    // A kernel that panics is an error of another kind.
    let [tuned, plain] = [tuned, plain].map(|mut executable| {
        let outputs = executable.run(&inputs).cloned();
        outputs.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Invalid, "{error}")).ok()
    });
    Some([tuned?, plain?])
}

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
