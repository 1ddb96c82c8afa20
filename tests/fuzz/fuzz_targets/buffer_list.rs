//! Reads a list of buffers, and packs it.

#![no_main]

use anabranch::BufferList;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let Ok(list) = BufferList::from_csv(text) else { return };
    let Ok(packed) = list.pack(None, 100_000, |_, _| ()) else { return };
    let packing = packed.packing();
    assert!(packing.lower_bound_bytes <= packing.arena_bytes);
    assert!(packed.offsets().all(|(_, offset)| offset <= packing.arena_bytes));
});
