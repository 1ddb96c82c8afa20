//! Loads, verifies and runs a plan. It links only if that can reach no panic and needs no allocator. It is never run.

#![no_std]
#![no_main]

#[cfg(feature = "with-an-allocation")]
extern crate alloc;

use anabranch_footprint::{Memory, replay};

#[unsafe(no_mangle)]
fn _start(file: &[u8], memory: &mut Memory<'_>, steps: u32) -> Option<u32> {
    #[cfg(feature = "with-an-allocation")]
    core::hint::black_box(alloc::boxed::Box::new(steps));
    #[cfg(feature = "with-a-panic")]
    core::hint::black_box(file[0]);
    replay(file, memory, steps)
}

anabranch_footprint::forbid_panics!();
