//! The host's files and exit status, by semihosting. The `semihosting` crate can reach a panic, and this must not.

use core::ffi::CStr;
use core::fmt;

use crate::chip::semihost;

const OPEN: usize = 0x01;
const CLOSE: usize = 0x02;
const WRITE: usize = 0x05;
const READ: usize = 0x06;
const SEEK: usize = 0x0a;
const EXIT: usize = 0x20;

const READING: usize = 1;
const WRITING: usize = 4;
const APPLICATION_EXIT: usize = 0x2_0026;

fn with_file(path: &CStr, mode: usize, job: impl FnOnce(usize) -> bool) -> bool {
    // SAFETY: the host only reads the path.
    let file = unsafe { semihost(OPEN, &[path.as_ptr().expose_provenance(), mode, path.count_bytes()]) };
    let is_done = file != usize::MAX && job(file);
    // SAFETY: it names no memory.
    unsafe { semihost(CLOSE, &[file]) };
    is_done
}

/// Fills `bytes` from a file of the host, starting at `offset`. False if there are not that many.
pub fn read(path: &CStr, offset: usize, bytes: &mut [u8]) -> bool {
    // SAFETY: the host writes only `bytes`.
    with_file(path, READING, |file| unsafe {
        semihost(SEEK, &[file, offset]) == 0
            && semihost(READ, &[file, bytes.as_mut_ptr().expose_provenance(), bytes.len()]) == 0
    })
}

/// Writes to QEMU's standard output. Unlike [`println!`](crate::println), it can reach no panic.
pub fn write(bytes: &[u8]) -> bool {
    // SAFETY: the host only reads `bytes`.
    with_file(c":tt", WRITING, |file| unsafe {
        semihost(WRITE, &[file, bytes.as_ptr().expose_provenance(), bytes.len()]) == 0
    })
}

/// Ends QEMU, with status 0 or 1.
pub fn exit(is_success: bool) -> ! {
    loop {
        // SAFETY: it names no memory.
        unsafe { semihost(EXIT, &[APPLICATION_EXIT, usize::from(!is_success)]) };
    }
}

/// QEMU's standard output.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write(text.as_bytes()).then_some(()).ok_or(fmt::Error)
    }
}

/// Prints to QEMU's standard output.
#[macro_export]
macro_rules! print {
    ($($arguments:tt)*) => {
        _ = core::fmt::Write::write_fmt(&mut $crate::Console, format_args!($($arguments)*))
    };
}

/// Prints a line to QEMU's standard output.
#[macro_export]
macro_rules! println {
    ($($arguments:tt)*) => {
        $crate::print!("{}\n", format_args!($($arguments)*))
    };
}
