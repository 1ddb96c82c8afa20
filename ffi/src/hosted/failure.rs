//! A status with the message that goes with it.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch::{Error, ErrorKind};

use crate::status::*;

pub(super) struct Failure {
    pub status: anb_status,
    message: CString,
}

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

impl Failure {
    pub fn invalid(message: impl Display) -> Self {
        Self { status: ANB_INVALID, message: c_string(message) }
    }
}

/// A zero would end the text early, and so is spelt out.
pub(super) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

impl From<anb_status> for Failure {
    fn from(status: anb_status) -> Self {
        Self { status, message: message(status as u32).to_owned() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io => ANB_IO,
            ErrorKind::Invalid => ANB_INVALID,
            ErrorKind::Unsupported => ANB_UNSUPPORTED,
            ErrorKind::UnsafePlan => ANB_UNSAFE_PLAN,
            ErrorKind::Timeout => ANB_TIMEOUT,
            ErrorKind::Closed => ANB_STALE,
            ErrorKind::EndOfData | ErrorKind::Stopped => ANB_ENDED,
            ErrorKind::Busy => ANB_BUSY,
            _ => ANB_FAILED,
        };
        Self { status, message: c_string(error) }
    }
}

/// Runs the body of an exported function, and keeps its message for `anb_last_error`.
pub(super) fn guard(body: impl FnOnce() -> Result<(), Failure>) -> anb_status {
    let Err(failure) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(ANB_INTERNAL.into()))
    else {
        return ANB_OK;
    };
    // A thread that is ending may have lost its message already.
    _ = LAST_MESSAGE.try_with(|last| last.replace(failure.message));
    failure.status
}

/// The cause of this thread's latest failure in a call on a device, stream, event, tensor, model, executable or
/// generator. It is valid until the next.
#[unsafe(no_mangle)]
pub extern "C" fn anb_last_error() -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
