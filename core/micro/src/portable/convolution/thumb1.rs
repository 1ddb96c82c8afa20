//! The inner loops of int8 convolutions for a Cortex-M0, which do what their namesakes in [`super::dot`] do.
//!
//! Rust leaves LLVM seven registers there, and its loops spill so much that they take half as long again.

use core::arch::naked_asm;
use core::ops::Range;

use super::dot::Tap;
use crate::portable::LANES;

/// Adds input `k` at r1, times the weights for it at r2, to r4-r7.
macro_rules! accumulate {
    () => {
        r"  ldrb r0, [r1, #\k]
            sxtb r0, r0
            .irp sum, 4, 5, 6, 7
                ldrb r3, [r2, #4 * \k + \sum - 4]
                muls r3, r0
                adds r\sum, r3
            .endr"
    };
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn dot(
    totals: &mut [i32; LANES],
    inputs: *const i8,
    weights: *const [u8; LANES],
    depth: usize,
) {
    naked_asm!(
        "   push {{r0, r4-r7, lr}}
            ldm r0!, {{r4-r7}}
            adds r0, r1, r3
            mov r12, r0  // The end of the inputs.
            lsrs r3, #2
            beq 3f
            lsls r3, #2
            adds r3, r1
            mov lr, r3  // The end of their whole fours.
        2:  .irp k, 0, 1, 2, 3",
        accumulate!(),
        "   .endr
            adds r1, #4
            adds r2, #16
            cmp r1, lr
            bne 2b
        3:  cmp r1, r12
            beq 4f
            .irp k, 0",
        accumulate!(),
        "   .endr
            adds r1, #1
            adds r2, #4
            b 3b
        4:  pop {{r0}}
            stm r0!, {{r4-r7}}
            pop {{r4-r7, pc}}"
    )
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn dot_depthwise(
    totals: &mut [i32; LANES],
    taps: &Range<*const Tap<i8>>,
    weights: *const [i8; LANES],
    first: usize,
) {
    naked_asm!(
        r"  push {{r0, r4-r7, lr}}
            ldr r0, [r1, #{end}]
            push {{r0}}
            ldr r1, [r1, #{start}]
            movs r4, #0  // The sums are r4, r5, r12 and lr.
            movs r5, #0
            mov r12, r4
            mov lr, r4
        2:  ldm r1!, {{r0}}
            adds r0, r3
            .set .Llane, 0
            .irp sum, r4, r5, r12, lr
                movs r6, #.Llane
                ldrsb r7, [r0, r6]
                ldrsb r6, [r2, r6]
                muls r6, r7
                add \sum, r6
                .set .Llane, .Llane + 1
            .endr
            adds r2, #4
            ldr r0, [sp]
            cmp r1, r0
            bne 2b
            mov r6, r12
            mov r7, lr
            pop {{r0, r1}}
            stm r1!, {{r4-r7}}
            pop {{r4-r7, pc}}",
        start = const core::mem::offset_of!(Range<*const Tap<i8>>, start),
        end = const core::mem::offset_of!(Range<*const Tap<i8>>, end),
    )
}
