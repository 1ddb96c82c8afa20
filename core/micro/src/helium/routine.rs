//! What every routine in assembly shares.

/// Runs assembly on a job, which is a `#[repr(C)]` struct of words. It takes the job and its type, how many vector
/// registers are used, the fields whose offsets the text names, the text, and any more operands.
///
/// The text finds a copy of the job at `sp`, which it may change, and may use every other register. It ends by falling
/// through or by a branch to `9f`. It must purge the assembler macros that it defines. A load that widens, and a
/// store that narrows, take their address only from r0 to r7.
///
/// This is `asm!` rather than `naked_asm!` because the assembler forgets `.cpu` and `.req` at the end of each, so the
/// rest of a program for a Cortex-M33 is assembled as ever. It must be all that its function holds, and that function
/// must never be inlined, since the compiler cannot tell how long assembler macros make it.
macro_rules! routine {
    ($job:ident: $type:ty, vectors: $vectors:literal, [$($field:ident),*], $text:expr $(, $($operands:tt)*)?) => {
        core::arch::asm!(
            r"
            .cpu cortex-m55

            // The address of the row whose place is at `place`.
            .macro row_start row, place, memories, spare
                ldr \row, [\place]
                lsr \spare, \row, #{offset_bits}
                ldr \spare, [\memories, \spare, lsl #2]
                ubfx \row, \row, #0, #{offset_bits}
                add \row, \spare
            .endm

            // Scales vectors of sums by what `pack_scales` wrote, in its general form.
            .macro scale_general packed, scale, spare, sums:vararg
                vldrb.s32 \scale, [\packed], #4
                .irp sum, \sums
                    vshl.s32 \sum, \sum, \scale
                .endr
                vldrw.u32 \scale, [\packed], #16
                .irp sum, \sums
                    vqrdmulh.s32 \sum, \sum, \scale
                .endr
                vldrb.s32 \scale, [\packed], #4
                .irp sum, \sums
                    vand \spare, \sum, \scale   // VRSHL rounds ties up, so take 1 from a negative sum that it shifts.
                    vshr.s32 \spare, \spare, #31
                    vadd.i32 \sum, \sum, \spare
                    vrshl.s32 \sum, \sum, \scale
                .endr
            .endm

            // Likewise, in the rectified form.
            .macro scale_rectified packed, fraction, right, sums:vararg
                vldrw.u32 \fraction, [\packed], #16
                .irp sum, \sums
                    vqrdmulh.s32 \sum, \sum, \fraction
                .endr
                vldrb.s32 \right, [\packed], #4
                .irp sum, \sums
                    vrshl.s32 \sum, \sum, \right
                .endr
            .endm

            // Scales a vector by the fields of a `Scale`.
            .macro scale_by sum, fraction, is_shifted, right
                vqrdmulh.s32 \sum, \sum, \fraction
                vqdmlah.s32 \sum, \sum, \is_shifted     // Takes 1 from a negative sum, or 0.
                vrshl.s32 \sum, \right
            .endm

            // Interleaves the 32-bit results of even and odd channels in `even`, as 16-bit levels.
            .macro narrow_to_levels even, odd, zero_point, low, high
                vqmovnb.s32 \even, \even
                vqmovnt.s32 \even, \odd
                vqadd.s16 \even, \even, \zero_point
                vmax.s16 \even, \even, \low
                vmin.s16 \even, \even, \high
            .endm

                push {{r4-r11}}
            .if {last_saved} > 7
                vpush {{d8-d{last_saved}}}
            .endif
            .if {job_words} > 13
                add r1, r0, #48
                ldm r1, {{r1-r{last_of_rest}}}
                push {{r1-r{last_of_rest}}}
                ldm r0, {{r0-r11}}
                push {{r0-r11}}
            .else
                ldm r0, {{r0-r{last_of_all}}}
                push {{r0-r{last_of_all}}}
            .endif
            ",
            $text,
            r"
            9:  add sp, #4 * {job_words}
            .if {last_saved} > 7
                vpop {{d8-d{last_saved}}}
            .endif
                pop {{r4-r11}}

            .irp name, row_start, scale_general, scale_rectified, scale_by, narrow_to_levels
                .purgem \name
            .endr
            ",
            offset_bits = const $crate::band::Place::OFFSET_LIMIT.ilog2(),
            last_saved = const 2 * $vectors - 1,
            job_words = const size_of::<$type>() / 4,
            last_of_all = const size_of::<$type>() / 4 - 1,
            last_of_rest = const (size_of::<$type>() / 4).saturating_sub(12),
            $($field = const core::mem::offset_of!($type, $field),)*
            $($($operands)*,)?
            inout("r0") core::ptr::from_ref::<$type>($job) => _,
            out("r1") _, out("r2") _, out("r3") _, out("r12") _, out("lr") _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _, out("d6") _, out("d7") _,
        )
    };
}
pub(super) use routine;
