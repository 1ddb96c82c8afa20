//! Runs a model that a reader has accepted.

use std::sync::LazyLock;

use anabranch::*;

static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| [Device::cpu(), Device::open("sim").unwrap()]);

/// The outputs on the CPU and on the simulator, if the model is valid and small.
pub fn run(model: &Model) -> Option<[Tensors; 2]> {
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
