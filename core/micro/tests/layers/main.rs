//! Runs seeded random layers of odd shapes on each instruction set's kernels, against naive references.

#![cfg(unix)]

mod cases;

use anabranch_micro::dsp::Dsp;
use anabranch_micro::helium::Helium;
use anabranch_micro::kernel::InstructionSet;
use anabranch_micro::portable::Portable;
use cases::{Bench, Kind, Slots};

/// Slots with a forbidden page around each, so that even a read beyond a buffer faults.
fn fenced_slots() -> Slots {
    let stride = 2 * Slots::BYTES;
    let (bytes, flags) = ((Slots::COUNT + 1) * stride, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: The mapping is new, holds every slot, and is never unmapped.
    unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(mapping, libc::MAP_FAILED);
        let start = mapping.add(Slots::BYTES);
        for slot in 0..Slots::COUNT {
            assert_eq!(
                libc::mprotect(start.add(slot * stride), Slots::BYTES, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
        }
        Slots::new(start.cast(), stride)
    }
}

fn check(set: &dyn InstructionSet, kinds: &[Kind]) {
    let mut bench = Bench { slots: fenced_slots(), every_band: true, call: &mut |_, run| run() };
    for &kind in kinds {
        (0..300).for_each(|seed| bench.check(set, kind, seed));
    }
}

#[test]
fn portable_int8_kernels_give_the_reference_bits() {
    check(&Portable, &Kind::INT8);
}

#[test]
fn dsp_twins_give_the_reference_bits() {
    check(&Dsp, &Kind::INT8);
}

#[test]
fn helium_twins_give_the_reference_bits() {
    check(&Helium, &Kind::INT8);
}

#[test]
fn float_kernels_match_the_reference() {
    check(&Portable, &Kind::FLOAT);
}

#[test]
fn fills_and_gathers_move_exactly_their_bytes() {
    check(&Portable, &Kind::MOVES);
}
