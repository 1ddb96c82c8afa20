//! Reads a plan as JSON, and runs it if the verifier accepts it.

#![no_main]

use anabranch::Plan;
use anabranch_fuzz::{json, mutate, plans};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, json::change)
});

fuzz_target!(|text: &str| Plan::from_json(text).iter().for_each(plans::check));
