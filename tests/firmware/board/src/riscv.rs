//! The RISC-V board.

use core::arch::{asm, global_asm};

global_asm!(
    r#"
    .section .boot, "ax"
    .global board_reset
board_reset:
    la sp, board_stack_top
    la t0, board_fault
    csrw mtvec, t0
    tail {start}

    .balign 4
board_fault:
    csrr a0, mepc
    tail {fault}
    "#,
    start = sym super::start,
    fault = sym super::fault,
);

/// It runs from reset.
pub fn start_counter() {}

pub fn now() -> u64 {
    let (before, low, after): (u32, u32, u32);
    // SAFETY: it only reads a counter.
    unsafe {
        asm!("csrr {}, minstreth", "csrr {}, minstret", "csrr {}, minstreth", out(reg) before, out(reg) low, out(reg) after);
    }
    // The low half may wrap between the reads. A branch would make the count depend on the time.
    let high = after - (after - before) * (low >> 31);
    u64::from(high) << 32 | u64::from(low)
}

pub fn instructions_between(start: u64, end: u64) -> u64 {
    end - start
}

/// Fills the bytes below the stack pointer, and returns that.
#[inline(always)]
pub fn paint_stack(bytes: usize, paint: u32) -> usize {
    let top;
    // SAFETY: no interrupt is enabled, so the memory below the stack pointer is unused.
    unsafe {
        asm!(
            "mv {top}, sp", "sub {at}, sp, {at}",
            "2:", "sw {paint}, 0({at})", "addi {at}, {at}, 4", "bne {at}, {top}, 2b",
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
        asm!(
            ".balign 16", ".option push", ".option norvc",
            "slli zero, zero, 0x1f", "ebreak", "srai zero, zero, 7",
            ".option pop",
            inout("a0") operation => answer, in("a1") arguments.as_ptr(),
        );
    }
    answer
}
