//! Devices and models, which need a heap and an operating system. Their objects are named by handles.

mod device;
mod event;
mod executable;
mod failure;
mod generator;
mod model;
mod ports;
mod registry;
mod stream;
mod tensor;

use std::ffi::{CStr, c_char};
use std::time::Duration;

use crate::boundary::check;
use failure::Failure;

/// The timeout of a wait that has none.
pub const ANB_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

fn timeout(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds != ANB_FOREVER).then(|| Duration::from_nanos(nanoseconds))
}

/// The contract is the conventions.
unsafe fn string<'a>(text: *const c_char) -> Result<&'a str, Failure> {
    check(text, 1)?;
    // SAFETY: by the conventions, a string that is not null ends in a zero.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map_err(|_| Failure::invalid(format_args!("{text:?} is not UTF-8")))
}
