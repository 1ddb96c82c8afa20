//! The Cortex-M boards.

use core::arch::{asm, global_asm};
use core::ptr::with_exposed_provenance_mut;

global_asm!(
    r#"
    .section .boot, "ax"
    .word board_stack_top, board_reset
    .rept 14
    .word board_fault
    .endr

    .global board_reset
    .thumb_func
board_reset:
    .if {has_fpu}
    ldr r0, =0xe000ed88     // CPACR: switch on the FPU, and Helium with it.
    ldr r1, =0xf << 20
    str r1, [r0]
    isb
    .endif
    ldr r0, ={start}
    bx r0

    .thumb_func
board_fault:
    ldr r0, [sp, #24]       // The program counter that the exception saved.
    ldr r1, ={fault}
    bx r1
    .ltorg
    "#,
    has_fpu = const !cfg!(board = "microbit") as u32,
    start = sym super::start,
    fault = sym super::fault,
);

/// A 32-bit count of the board's time.
struct Counter {
    address: usize,
    hertz: u64,
}

/// The fine counter wraps within minutes, and the coarse one tells how often it did.
const COUNTERS: [Counter; 2] = if cfg!(board = "microbit") {
    [
        Counter { address: timer::BASES[0] + timer::CAPTURED, hertz: 16_000_000 },
        Counter { address: timer::BASES[1] + timer::CAPTURED, hertz: 16_000_000 >> timer::COARSE_SHIFT },
    ]
} else if cfg!(board = "an386") {
    [Counter { address: 0x4002_8018, hertz: 25_000_000 }, Counter { address: 0x4002_8014, hertz: 100 }]
} else {
    [Counter { address: 0x4930_2018, hertz: 20_000_000 }, Counter { address: 0x4930_2014, hertz: 100 }]
};
const NANOSECONDS_PER_INSTRUCTION: u64 = 128;

/// The micro:bit's first two timers.
mod timer {
    pub const BASES: [usize; 2] = [0x4000_8000, 0x4000_9000];
    pub const START: usize = 0;
    pub const CAPTURE: usize = 0x40;
    pub const BIT_MODE: usize = 0x508;
    pub const PRESCALER: usize = 0x510;
    pub const CAPTURED: usize = 0x540;
    pub const FULL_WIDTH: u32 = 3;
    pub const COARSE_SHIFT: u32 = 9;
}

fn set_timers(register: usize, values: [u32; 2]) {
    if cfg!(board = "microbit") {
        for (base, value) in timer::BASES.into_iter().zip(values) {
            // SAFETY: it is a register of this board.
            unsafe { with_exposed_provenance_mut::<u32>(base + register).write_volatile(value) }
        }
    }
}

pub fn start_counter() {
    set_timers(timer::BIT_MODE, [timer::FULL_WIDTH; 2]);
    set_timers(timer::PRESCALER, [0, timer::COARSE_SHIFT]);
    set_timers(timer::START, [1; 2]);
}

pub fn now() -> [u32; 2] {
    set_timers(timer::CAPTURE, [1; 2]);
    // SAFETY: they are registers of this board.
    let read =
        |counter: &Counter| unsafe { with_exposed_provenance_mut::<u32>(counter.address).read_volatile() };
    [read(&COUNTERS[0]), read(&COUNTERS[1])]
}

/// An instruction takes over two fine ticks, so rounding gives the exact count.
pub fn instructions_between(start: [u32; 2], end: [u32; 2]) -> u64 {
    let elapsed = |i: usize| u64::from(end[i].wrapping_sub(start[i]));
    let roughly = elapsed(1) * const { COUNTERS[0].hertz / COUNTERS[1].hertz };
    let wraps = (roughly + (1 << 31)).saturating_sub(elapsed(0)) >> 32;
    let per_thousand = const { COUNTERS[0].hertz * NANOSECONDS_PER_INSTRUCTION / 1_000_000 };
    ((wraps << 32 | elapsed(0)) * 1000 + per_thousand / 2) / per_thousand
}

/// Fills the bytes below the stack pointer, and returns that.
#[inline(always)]
pub fn paint_stack(bytes: usize, paint: u32) -> usize {
    let top;
    // SAFETY: no interrupt is enabled, so the memory below the stack pointer is unused.
    unsafe {
        asm!(
            "mov {top}, sp", "subs {at}, {top}, {at}",
            "2:", "stm {at}!, {{{paint}}}", "cmp {at}, {top}", "bne 2b",
            top = out(reg) top, at = inout(reg) bytes => _, paint = in(reg) paint,
        );
    }
    top
}

/// # Safety
/// The host may use whatever memory the operation's arguments name.
pub unsafe fn semihost(operation: usize, arguments: &[usize]) -> usize {
    let answer;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        asm!("bkpt 0xab", inout("r0") operation => answer, in("r1") arguments.as_ptr());
    }
    answer
}
