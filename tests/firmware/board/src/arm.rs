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

/// The address of a counter, and its rate in MHz.
const COUNTER: (usize, u64) = if cfg!(board = "microbit") {
    (timer::CAPTURED, 16)
} else if cfg!(board = "an386") {
    (0x4002_8018, 25)
} else {
    (0x4930_2018, 20)
};
const NANOSECONDS_PER_INSTRUCTION: u64 = 128;

/// The micro:bit's TIMER0.
mod timer {
    pub const START: usize = 0x4000_8000;
    pub const CAPTURE: usize = 0x4000_8040;
    pub const BIT_MODE: usize = 0x4000_8508;
    pub const PRESCALER: usize = 0x4000_8510;
    pub const CAPTURED: usize = 0x4000_8540;
    pub const FULL_WIDTH: u32 = 3;
}

fn set_timer(register: usize, value: u32) {
    if cfg!(board = "microbit") {
        // SAFETY: it is a register of this board.
        unsafe { with_exposed_provenance_mut::<u32>(register).write_volatile(value) }
    }
}

pub fn start_counter() {
    set_timer(timer::BIT_MODE, timer::FULL_WIDTH);
    set_timer(timer::PRESCALER, 0);
    set_timer(timer::START, 1);
}

pub fn ticks() -> u32 {
    set_timer(timer::CAPTURE, 1);
    // SAFETY: it is a register of this board.
    unsafe { with_exposed_provenance_mut::<u32>(COUNTER.0).read_volatile() }
}

/// An instruction takes over two ticks, so rounding gives the exact count.
pub fn instructions_in(ticks: u32) -> u32 {
    let per_thousand = COUNTER.1 * NANOSECONDS_PER_INSTRUCTION;
    ((u64::from(ticks) * 1000 + per_thousand / 2) / per_thousand) as u32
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
