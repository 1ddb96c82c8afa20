//! Makes a model with nested control flow and functions from a seed, and then damages it once for each further byte.

#![no_main]

#[path = "../../src/nested_models.rs"]
mod nested_models;

use std::sync::LazyLock;

use anabranch::Device;
use fastrand::Rng;
use libfuzzer_sys::fuzz_target;

static DEVICES: LazyLock<[Device; 2]> = LazyLock::new(|| [Device::cpu(), Device::open("sim").unwrap()]);

fuzz_target!(|input: (u64, &[u8])| {
    let (seed, changes) = input;
    let mut model = nested_models::generate(&mut Rng::with_seed(seed));
    if changes.is_empty() {
        return nested_models::check_valid(&model, &DEVICES).unwrap();
    }
    for &change in changes.iter().take(8) {
        nested_models::damage(&mut model, &mut Rng::with_seed(seed ^ u64::from(change)));
    }
    nested_models::check_damaged(&model, &DEVICES[0]);
});
