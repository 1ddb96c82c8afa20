//! All that `replay` does, and builds, adjusts and plans a graph too. It is never run.

#![no_std]
#![no_main]

use core::hint::black_box;

use anabranch_core::{Access, Buffer, GraphBuilder, SpinLock, StreamSet};
use anabranch_footprint::{Memory, Slots, adjust, plan, replay};

static RUNS: SpinLock<u32> = SpinLock::new(0);

#[unsafe(no_mangle)]
fn _start(
    mut builder: GraphBuilder<'_>,
    (buffer, cost, streams, accesses): (Buffer, u64, StreamSet, &[Access]),
    (slots, file, memory): (Slots<'_>, &[u8], &mut Memory<'_>),
) -> Option<u32> {
    builder.buffer(buffer).ok()?;
    builder.fetch(cost, streams, accesses).ok()?;
    builder.kernel(cost, streams, accesses).ok()?;
    let graph = adjust(&builder.finish().ok()?, slots)?;
    black_box(plan(&graph, memory.storage, memory.scratch));
    replay(file, memory, *RUNS.try_lock().ok()?)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
