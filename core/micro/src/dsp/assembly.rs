//! How a file of assembly becomes the body of a function.

#![cfg(dsp)]

/// Rust's targets for Armv8-M leave the DSP extension out. This brings it in for one block of assembly.
#[cfg(helium)]
macro_rules! enable_dsp {
    () => {
        ".cpu cortex-m33"
    };
}
#[cfg(not(helium))]
macro_rules! enable_dsp {
    () => {
        ""
    };
}
pub(super) use enable_dsp;

/// Runs a file of this folder, with the macros of common.s, and operands as for `asm!`. The file is a template, so its
/// braces are doubled. It may use every register, and must purge the macros that it defines.
///
/// The function around it must be `#[inline(never)]`, since LLVM cannot tell how long the macros make it.
macro_rules! routine {
    ($file:literal, $($operands:tt)*) => {
        core::arch::asm!(
            $crate::dsp::assembly::enable_dsp!(),
            include_str!("common.s"),
            "push {{r4-r11}}",
            include_str!($file),
            "pop {{r4-r11}}",
            "purge purge, entry, scale, scale_general",
            $($operands)*,
            lateout("r0") _, lateout("r1") _, lateout("r2") _, lateout("r3") _, lateout("r12") _, lateout("lr") _,
        )
    };
}
pub(super) use routine;
