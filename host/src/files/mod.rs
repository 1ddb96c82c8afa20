//! Reading and writing whole files, with the path in every error.

mod lock;
mod replace;

use std::borrow::Cow;
use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::Path;

pub(crate) use lock::LockFile;
pub(crate) use replace::{cannot_write, destination, write};
pub use replace::{check_writable, is_same_file};

use crate::error::{Context, Result, ensure};
use crate::limits::{PIPE, PROMPT, SizeLimit};

pub(crate) trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Passes the file, unbuffered, and its length to `parse`.
pub(crate) fn open<T>(
    path: &Path,
    limit: SizeLimit,
    parse: impl FnOnce(&mut dyn Source, u64) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            limit.check(metadata.len())?;
            return parse(&mut file, metadata.len());
        }
        let limit = if PIPE.bytes < limit.bytes { PIPE } else { limit };
        let mut bytes = Vec::new();
        let len = file.take(limit.bytes + 1).read_to_end(&mut bytes)? as u64;
        limit.check(len)?;
        parse(&mut Cursor::new(bytes), len)
    };
    attempt().context(|| path.display())
}

/// Passes the file's bytes to `parse`.
pub(crate) fn read<T>(path: &Path, limit: SizeLimit, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    open(path, limit, |source, len| {
        let mut bytes = Vec::new();
        source.take(len).read_to_end(&mut bytes)?;
        parse(&bytes)
    })
}

/// The text of a file that holds a prompt.
pub fn read_prompt(path: &Path) -> Result<String> {
    read(path, PROMPT, |bytes| Ok(text(bytes)?.into_owned()))
}

pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    Ok(text)
}
