//! As `replay`, for plans that may be pipelined.

#![no_std]
#![no_main]

use anabranch_footprint::{Memory, replay_pipelined};

#[unsafe(no_mangle)]
fn _start(file: &[u8], memory: &mut Memory<'_>, steps: u32) -> Option<u32> {
    replay_pipelined(file, memory, steps)
}

anabranch_footprint::forbid_panics!();
