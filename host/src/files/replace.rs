//! Replacing a file whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::LockFile;
use crate::error::{Error, Result};

/// As many as Linux follows.
const LINK_LIMIT: usize = 40;

/// The file that writing to `path` makes or replaces, through any links.
pub(crate) fn destination(path: &Path) -> io::Result<PathBuf> {
    let follow = |link: &PathBuf| link.read_link().ok().map(|target| link.with_file_name(target));
    let end =
        std::iter::successors(Some(path.to_owned()), follow).take(LINK_LIMIT).find(|path| !path.is_symlink());
    let end = end.ok_or_else(|| io::Error::other("its links go round in a circle"))?;
    let name =
        end.file_name().filter(|name| end.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    let name = name.ok_or_else(|| io::Error::other("it is a folder"))?;
    Ok(Path::new(".").join(&end).with_file_name(".").canonicalize()?.join(name))
}

/// Whether two paths name one file, however they are spelt or linked. It need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    // Opening a pipe would disturb it.
    if a.is_file()
        && b.is_file()
        && let Ok(is_same) = same_file::is_same_file(a, b)
    {
        return is_same;
    }
    destination(a).is_ok_and(|a| destination(b).is_ok_and(|b| a == b))
}

/// The file that `path` leads to, and a new one beside it with the same permissions.
fn temporary_for(path: &Path) -> io::Result<(PathBuf, LockFile)> {
    let old = path.metadata().ok();
    match &old {
        Some(old) if old.is_dir() => return Err(io::Error::other("it is a folder")),
        Some(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        _ => (),
    }
    let path = destination(path)?;
    let new = LockFile::acquire(&path, "tmp")?;
    if let Some(old) = old {
        // Not every file system has permissions.
        _ = new.file().set_permissions(old.permissions());
    }
    Ok((path, new))
}

/// Fails if so many bytes cannot be written to `path`, so that long work is not done in vain. It leaves nothing behind.
pub fn check_writable(path: &Path, bytes: u64) -> Result<()> {
    let filled =
        temporary_for(path).and_then(|(_, new)| io::copy(&mut io::repeat(0).take(bytes), &mut new.file()));
    filled.map(drop).map_err(|cause| cannot_write(path, cause))
}

/// Replaces the file with what `fill` writes, or leaves it untouched.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace(path, fill, File::sync_all).map_err(|cause| cannot_write(path, cause))
}

pub(crate) fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::io(cause).about(format_args!("cannot write {}", path.display()))
}

fn replace(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    mut sync: impl FnMut(&File) -> io::Result<()>,
) -> io::Result<()> {
    let (path, file) = temporary_for(path)?;
    let mut writer = BufWriter::new(file.file());
    fill(&mut writer)?;
    writer.flush()?;
    drop(writer);
    sync(file.file())?;
    file.persist(&path)?;
    // The rename is durable only once its folder is. Not every system can sync one, and the file is whole anyway.
    _ = File::open(path.with_file_name(".")).and_then(|folder| sync(&folder));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_at_any_write_sync_or_rename_leaves_one_whole_file() {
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
