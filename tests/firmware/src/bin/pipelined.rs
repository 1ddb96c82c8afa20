//! As `replay`, for plans that may be pipelined.

#![no_std]
#![no_main]

use anabranch_footprint::{Memory, replay_pipelined};

#[unsafe(no_mangle)]
fn _start(file: &[u8], memory: &mut Memory<'_>, steps: u32) -> Option<u32> {
    replay_pipelined(file, memory, steps)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: nothing defines it, so no program that could call it is ever linked.
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}
