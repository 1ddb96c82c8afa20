//! Reading and writing whole files, with the path in every error.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::error::{Context, Error, Result, ensure};

/// Passes the file's bytes to `parse`.
pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    std::fs::read(path).map_err(Error::io).and_then(parse).context(|| path.display())
}

pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    Ok(text)
}

fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    // `File::create_new` gives the usual permissions, where a temporary file's are private.
    tempfile::Builder::new().make_in(path.parent().unwrap_or(Path::new("")), |path| File::create_new(path))
}

/// Fails if [`write`] is bound to, so that long work is not done in vain. It leaves nothing behind.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let attempt =
        if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { temporary_beside(path) };
    attempt.map(drop).map_err(Error::io).context(|| format!("cannot write {}", path.display()))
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
    let file = temporary_beside(path)?;
    let mut writer = BufWriter::new(file.as_file());
    fill(&mut writer)?;
    writer.flush()?;
    drop(writer);
    sync(file.as_file())?;
    file.persist(path).map_err(|failure| failure.error)?;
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
