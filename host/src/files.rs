//! Reading and writing whole files, with the path in every error.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result, ensure};
use crate::limits::{PIPE, SizeLimit};

/// As many as Linux follows.
const LINK_LIMIT: usize = 40;

pub(crate) trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Passes the file, unbuffered, and its length to `parse`.
pub(crate) fn open<T>(
    path: &Path,
    limit: SizeLimit,
    parse: impl FnOnce(&mut dyn Source, u64) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let mut file = File::open(path).map_err(Error::io)?;
        let facts = file.metadata().map_err(Error::io)?;
        if facts.is_file() {
            limit.check(facts.len())?;
            return parse(&mut file, facts.len());
        }
        let (mut bytes, limit) = (Vec::new(), if PIPE.bytes < limit.bytes { PIPE } else { limit });
        let len = file.take(limit.bytes + 1).read_to_end(&mut bytes).map_err(Error::io)? as u64;
        limit.check(len)?;
        parse(&mut Cursor::new(bytes), len)
    };
    attempt().context(|| path.display())
}

/// Passes the file's bytes to `parse`.
pub(crate) fn read<T>(path: &Path, limit: SizeLimit, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    open(path, limit, |source, len| {
        let mut bytes = Vec::new();
        source.take(len).read_to_end(&mut bytes).map_err(Error::io)?;
        parse(&bytes)
    })
}

pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    Ok(text)
}

/// The file that `path` leads to through any links, and a new one beside it with the same permissions.
fn stand_in_for(path: &Path) -> io::Result<(PathBuf, tempfile::NamedTempFile)> {
    let old = path.metadata().ok();
    match &old {
        Some(old) if old.is_dir() => return Err(io::Error::other("it is a folder")),
        Some(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        _ => (),
    }
    let follow = |link: &PathBuf| link.read_link().ok().map(|target| link.with_file_name(target));
    let end =
        std::iter::successors(Some(path.to_owned()), follow).take(LINK_LIMIT).find(|path| !path.is_symlink());
    let path = end.ok_or_else(|| io::Error::other("its links go round in a circle"))?;
    // `File::create_new` gives the usual permissions, where a temporary file's are private.
    let new = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(Path::new("")), |path| File::create_new(path))?;
    // Not every file system has permissions.
    _ = old.map(|old| new.as_file().set_permissions(old.permissions()));
    Ok((path, new))
}

/// Fails if writing to `path` is bound to, so that long work is not done in vain. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    stand_in_for(path).map(drop).map_err(Error::io).context(|| format!("cannot write {}", path.display()))
}

/// Replaces the file with what `fill` writes, or leaves it untouched.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace(path, fill, File::sync_all)
        .map_err(Error::io)
        .context(|| format!("cannot write {}", path.display()))
}

fn replace(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    mut sync: impl FnMut(&File) -> io::Result<()>,
) -> io::Result<()> {
    let (path, file) = stand_in_for(path)?;
    let mut writer = BufWriter::new(file.as_file());
    fill(&mut writer)?;
    writer.flush()?;
    drop(writer);
    sync(file.as_file())?;
    file.persist(&path).map_err(|failure| failure.error)?;
    // The rename is durable only once its folder is. Not every system can sync one, and the file is whole anyway.
    _ = File::open(Path::new(".").join(path).with_file_name(".")).and_then(|folder| sync(&folder));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_7_a_failure_at_any_write_sync_or_rename_leaves_one_whole_file() {
        const WRITES: usize = 3;
        for failing in 0..WRITES + 4 {
            let folder = tempfile::tempdir().unwrap();
            let (path, calls) = (folder.path().join("state"), std::cell::Cell::new(0));
            let call = || {
                if calls.replace(calls.get() + 1) == failing {
                    Err(io::Error::other("injected"))
                } else {
                    Ok(())
                }
            };
            write(&path, |file| file.write_all(b"old")).unwrap();

            let fill = |file: &mut BufWriter<&File>| {
                (0..WRITES).try_for_each(|_| call().and(file.write_all(&[7; 10_000])))
            };
            // The rename is made to fail by taking away the file that it would move.
            let take_away = || {
                folder
                    .path()
                    .read_dir()?
                    .flatten()
                    .filter(|entry| entry.path() != path)
                    .try_for_each(|entry| std::fs::remove_file(entry.path()))
            };
            let sync = |_: &File| {
                call().and_then(|()| {
                    if calls.get() == WRITES + 1 { call().or_else(|_| take_away()) } else { Ok(()) }
                })
            };
            let is_replaced = replace(&path, fill, sync).is_ok();

            assert_eq!(is_replaced, failing >= WRITES + 2, "call {failing}");
            assert_eq!(
                std::fs::read(&path).unwrap(),
                if is_replaced { vec![7; WRITES * 10_000] } else { b"old".to_vec() }
            );
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}
