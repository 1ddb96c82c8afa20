//! The C interface of Anabranch. `docs/c.md` is its manual, and `include/anabranch.h` is generated from this crate.
//!
//! # Safety
//!
//! Every function has the same contract, which the comments on its `unsafe` blocks call *the conventions*:
//!
//! 1. A pointer is null, misaligned, or valid for what its type and its length say. An object's may also be one that
//!    was freed, as long as its memory can still be read. Outputs, lent memory, and the items of arrays and queues may
//!    be uninitialised; nothing else may.
//! 2. Memory that is lent to an object, and a `.plan` file that is loaded, stay in place and are otherwise untouched
//!    until the object is freed.
//! 3. Nothing else changes an argument during the call, and an output overlaps no other argument.
//! 4. Callbacks return, and neither unwind nor jump out.

#![cfg_attr(target_os = "none", no_std)]
#![allow(non_camel_case_types, reason = "these are the names that C sees")]
#![allow(clippy::missing_safety_doc, reason = "the contract is stated once, above")]

mod array;
mod boundary;
mod counters;
mod driver;
mod executor;
mod form;
mod graph;
#[cfg(feature = "host")]
mod hosted;
mod load;
mod pipeline;
mod plan;
mod queue;
mod regions;
mod status;
mod table;

use core::ffi::c_char;

/// The library's version, as a static string such as `"0.1.0"`.
#[unsafe(no_mangle)]
pub extern "C" fn anb_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(target_os = "none")]
unsafe extern "C" {
    /// On bare metal, the firmware defines this if the linker asks for it. It is called if the library finds a bug in
    /// itself, and must not return. Loading, verifying and running a plan never ask for it.
    fn anb_panic();
}

#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        // SAFETY: the firmware defines it as it is declared.
        unsafe { anb_panic() }
    }
}
