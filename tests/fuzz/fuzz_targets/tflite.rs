//! Inspects, imports and compiles a TFLite model. What is small enough runs on two devices.

#![no_main]

use anabranch::Model;
use anabranch::command::Inspection;
use anabranch_fuzz::{change_word, file_with, models, mutate};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, change_word)
});

fuzz_target!(|bytes: &[u8]| {
    _ = Inspection::of(&file_with(bytes));
    let Ok(model) = Model::from_tflite(bytes) else { return };
    let Some([tuned, plain]) = models::run(&model) else { return };
    if model.inputs().iter().all(|input| model.quantization(input.name()).is_some()) {
        for (name, levels) in tuned.iter().filter(|(name, _)| model.quantization(name).is_some()) {
            assert_eq!(Some(levels), plain.get(name));
        }
    }
});
