//! Messages in the caller's buffer.

use core::ffi::c_char;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

use super::bytes_out;
use crate::status::*;

struct Room<'a>(&'a mut [MaybeUninit<u8>]);

impl Write for Room<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = &text.as_bytes()[..text.floor_char_boundary(self.0.len() - 1)];
        self.0.split_off_mut(..fits.len()).ok_or(fmt::Error)?.write_copy_of_slice(fits);
        if fits.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Writes as much of `message` as fits, and a zero. The contract is the conventions.
pub(crate) unsafe fn write_text(text: *mut c_char, bytes: usize, message: &dyn fmt::Display) -> Outcome {
    require(bytes > 0, ANB_INVALID)?;
    // SAFETY: the contract is the same.
    let mut room = Room(unsafe { bytes_out(text.cast(), bytes)? });
    _ = write!(room, "{message}");
    room.0[0].write(0);
    Ok(())
}
