//! What test firmware needs of an emulated Cortex-M0, Cortex-M4, Cortex-M55 or RV32IMAC.
//!
//! Name the firmware's `main` with [`entry!`], link it with `-Tboard.x`, and run it with `emulate`.

#![no_std]

#[cfg_attr(target_arch = "arm", path = "arm.rs")]
#[cfg_attr(target_arch = "riscv32", path = "riscv.rs")]
mod chip;
mod host;

use core::hint::black_box;

pub use host::{Console, exit, read, write};

/// Names the `fn() -> bool` to run. QEMU exits with status 0 if that returns true, and otherwise with 1.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        fn board_main() -> bool {
            $main()
        }
    };
}

/// Runs `job`, and counts its instructions. `u32::MAX` stands for any more.
pub fn count_instructions<T>(job: impl FnOnce() -> T) -> (T, u32) {
    let (mut job, mut result) = (Some(job), None);
    let total = instructions_around(&mut || result = job.take().map(|job| job()));
    let overhead = instructions_around(&mut || ());
    (result.unwrap_or_else(|| exit(false)), u32::try_from(total - overhead).unwrap_or(u32::MAX))
}

#[inline(never)]
fn instructions_around(job: &mut dyn FnMut()) -> u64 {
    let job = black_box(job);
    let start = chip::now();
    job();
    chip::instructions_between(start, chip::now())
}

/// Runs `job`, and finds how many bytes of stack it takes, up to 64 KiB.
pub fn measure_stack<T>(job: impl FnOnce() -> T) -> (T, usize) {
    measure_callees_stack(|| in_its_own_frame(job))
}

/// Likewise, but what is inlined into `job` need not count, such as copies of its arguments and result.
#[inline(never)]
pub fn measure_callees_stack<T>(job: impl FnOnce() -> T) -> (T, usize) {
    const PAINT: u32 = 0xc0de_5ac4;
    const DEPTH: usize = 64 << 10;
    let top = chip::paint_stack(DEPTH, PAINT);
    let result = job();
    let mut lowest = top - DEPTH;
    // SAFETY: these are the painted words.
    unsafe {
        while lowest < top && core::ptr::with_exposed_provenance::<u32>(lowest).read_volatile() == PAINT {
            lowest += size_of::<u32>();
        }
    }
    (result, top - lowest)
}

#[inline(never)]
fn in_its_own_frame<T>(job: impl FnOnce() -> T) -> T {
    job()
}

extern "C" fn start() -> ! {
    // SAFETY: `entry!` defines it so.
    unsafe extern "Rust" {
        safe fn board_main() -> bool;
    }
    chip::start_counter();
    exit(board_main())
}

extern "C" fn fault(address: usize) -> ! {
    write(b"the chip faulted at 0x");
    for digit in (0..8).rev() {
        write(&[b"0123456789abcdef"[(address >> (4 * digit)) % 16]]);
    }
    write(b"\n");
    exit(false)
}

#[cfg(not(feature = "forbid-panics"))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    exit(false)
}

#[cfg(feature = "forbid-panics")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: nothing defines it, so no program that could call it is ever linked.
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}
