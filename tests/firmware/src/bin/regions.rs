//! As `replay`, for a plan with memory regions.

#![no_std]
#![no_main]

use anabranch_footprint::{Memory, replay_in_regions};

#[unsafe(no_mangle)]
fn _start(file: &[u8], memory: &mut Memory<'_>, second: &mut [u8], steps: u32) -> Option<u32> {
    replay_in_regions(file, memory, second, steps)
}

anabranch_footprint::forbid_panics!();
