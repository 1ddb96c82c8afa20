//! Loads, verifies and runs a plan as a future, with every use of a lease. It links only if that can reach no panic and
//! needs no allocator. It is never run.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::pin::pin;
use core::task::{Context, Poll};

use anabranch_core::{BufferId, Lend};
use anabranch_footprint::STREAMS;
use anabranch_micro::lease::{Lease, LeaseError, Mailbox, Memory};

static ENGINE: Mailbox<Lease<'static>> = Mailbox::new();

#[unsafe(no_mangle)]
fn _start(
    file: &'static [u8],
    memory: &'static mut Memory<STREAMS, 16, 64, 256, 8192, 0x1234_5678>,
    context: &mut Context<'_>,
    (steps, buffer): (u32, BufferId),
    #[cfg(feature = "leases-in-regions")] arenas: [&'static mut [u8]; 2],
) -> Option<u32> {
    #[cfg(feature = "leases-in-regions")]
    let loaded = memory.load_in_regions(file, arenas);
    #[cfg(not(feature = "leases-in-regions"))]
    let loaded = memory.load(file);
    let mut run = loaded.map_err(black_box).ok()?;
    black_box((run.bind_read_only(buffer, file), run.buffer_mut(buffer))).0.ok()?;
    let mut launch = pin!(run.launch(steps, |lease| {
        ENGINE.put(lease);
        Ok::<_, LeaseError>(())
    }));
    loop {
        if let Poll::Ready(outcome) = launch.as_mut().poll(context) {
            return outcome.map_err(black_box).ok();
        }
        if let Poll::Ready(lease) = pin!(ENGINE.receive()).poll(context) {
            work(lease).map_err(black_box).ok()?;
        }
    }
}

fn work(mut lease: Lease<'_>) -> Result<(), LeaseError> {
    black_box(&*lease.lend::<64>(black_box(0))?);
    black_box(&mut *lease.write(black_box(1))?.cast::<[i16; 32]>()?);
    lease.read_rows(black_box(2))?.rows().for_each(|row| _ = black_box(row));
    lease.write_rows(black_box(3))?.rows_mut().for_each(|row| _ = black_box(row));
    if black_box(true) {
        lease.end_data()
    } else {
        lease.fail()
    }
    Ok(())
}

struct SingleThread;
critical_section::set_impl!(SingleThread);

// SAFETY: the program is never run.
unsafe impl critical_section::Impl for SingleThread {
    unsafe fn acquire() {
        black_box(());
    }

    unsafe fn release((): ()) {
        black_box(());
    }
}

anabranch_footprint::forbid_panics!();
