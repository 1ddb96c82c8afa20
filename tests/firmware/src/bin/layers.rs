//! Runs seeded random layers on the kernels that suit the chip, against naive references.
//!
//! When it is built, `LAYER_SEEDS` says how many layers of each kind. With `PRINT_COSTS` it prints each call's
//! instructions, for fitting a kernel's `cost` to them.

#![no_std]
#![no_main]

#[path = "../../../../core/micro/tests/layers/cases/mod.rs"]
mod cases;

use anabranch_board::{count_instructions, println};
use anabranch_micro::kernel::InstructionSet;
use anabranch_micro::{dsp::Dsp, helium::Helium, portable::Portable};
use cases::{Bench, Kind, Slots};

anabranch_board::entry!(main);

static mut MEMORY: [[u64; Slots::BYTES / 8]; Slots::COUNT] = [[0; _]; _];

fn main() -> bool {
    let seeds = option_env!("LAYER_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let set: &dyn InstructionSet = match env!("TARGET").split('-').next() {
        Some("thumbv7em") => &Dsp,
        Some("thumbv8m.main") => &Helium,
        _ => &Portable,
    };
    let mut bench = Bench {
        // SAFETY: Nothing else uses that memory.
        slots: unsafe { Slots::new((&raw mut MEMORY).cast(), Slots::BYTES) },
        every_band: false,
        call: &mut |call, run| {
            let ((), instructions) = count_instructions(run);
            if option_env!("PRINT_COSTS").is_some() {
                println!("{instructions} instructions: {call}");
            }
        },
    };
    for &kind in Kind::INT8.iter().chain(&Kind::FLOAT).chain(&Kind::MOVES) {
        (0..seeds).for_each(|seed| bench.check(set, kind, seed));
    }
    println!("{seeds} layers of each kind match their references");
    true
}
