//! Resumes training from a checkpoint.

#![no_main]

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use anabranch::*;
use anabranch_fuzz::{file_with, json, mutate};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use safetensors::{Dtype, SafeTensors};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, |bytes, rng| match rng.u8(..64) {
        0 => Some(GENUINE.clone()),
        1..32 => with_number(bytes, rng),
        _ => {
            let (len, rest) = bytes.split_first_chunk()?;
            let (header, tensors) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
            let header = json::change(header, rng)?;
            Some([&(header.len() as u64).to_le_bytes(), &header[..], tensors].concat())
        }
    })
});

static GENUINE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let path = file_with(&[]);
    train(1, TrainOptions::new().checkpoint(&path)).unwrap().check().unwrap();
    std::fs::read(path).unwrap()
});

fuzz_target!(|bytes: &[u8]| {
    // Anyone can mend the checksum, so what lies behind it is tried as well.
    let sealed = rewritten(bytes, |_| ());
    let path = file_with(sealed.as_deref().unwrap_or(bytes));
    match train(2, TrainOptions::new().checkpoint(&path).resume(true)) {
        Ok(trained) => assert!(matches!(trained.end(), End::EndOfData), "{:?}", trained.end()),
        Err(error) => {
            assert!(
                matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Diverged),
                "{error}"
            );
            assert_eq!(std::fs::read(path).unwrap(), sealed.as_deref().unwrap_or(bytes));
        }
    }
});

fn train(epochs: u64, options: TrainOptions) -> Result<Trained> {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [1, 2])
        .weight("w", Tensor::new([2, 1], vec![1f32, 2.])?)
        .node(Node::new("MatMul", &["x", "w"], &["y"]));
    let data =
        [("x", Tensor::from_fn([2, 2], |at| at as f32)?), ("label", Tensor::new([2], vec![0f32, 1.])?)];
    let options = options.compile(CompileOptions::new().device(Device::cpu()).streams(1));
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::adam(0.1)?);
    model.output("y").build()?.train(&recipe, Dataset::new(data.into())?.batches(1, epochs, None)?, options)
}

fn with_number(bytes: &[u8], rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let key = rng.choice(["step", "data_position", "loss_steps", "loss_sum", "format_version"])?;
    let number = rng.choice([0, 1, 3, 1 << 32, 1 << 63, u64::MAX - 1, u64::MAX])?;
    rewritten(bytes, |metadata| _ = metadata.insert(key.into(), number.to_string()))
}

/// The file with its metadata changed, and the checksum that docs/training.md describes.
fn rewritten(bytes: &[u8], change: impl FnOnce(&mut HashMap<String, String>)) -> Option<Vec<u8>> {
    let (file, mut metadata) = (
        SafeTensors::deserialize(bytes).ok()?,
        SafeTensors::read_metadata(bytes).ok()?.1.metadata().clone()?,
    );
    change(&mut metadata);
    metadata.remove("checksum");
    let tensors = file.iter().map(|(name, view)| {
        let dtype = if view.dtype() == Dtype::F32 { DType::F32 } else { DType::I64 };
        (format!("{name} {dtype} {:?}", view.shape()), view.data())
    });
    let parts: BTreeMap<_, _> =
        tensors.chain(metadata.iter().map(|(key, value)| (key.clone(), value.as_bytes()))).collect();
    let checksum = crc32fast::hash(
        &parts.iter().flat_map(|(label, bytes)| [label.as_bytes(), bytes].concat()).collect::<Vec<_>>(),
    );
    metadata.insert("checksum".into(), format!("{checksum:08x}"));
    safetensors::serialize(file.iter(), Some(metadata)).ok()
}
