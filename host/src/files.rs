//! Reading and writing whole files, with the path in every error.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::error::{Context, Error, Result};

/// Passes the file's bytes to `parse`.
pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    std::fs::read(path).map_err(Error::io).and_then(parse).context(|| path.display())
}

/// Replaces the file with what `fill` writes, or leaves it untouched.
pub(crate) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> std::io::Result<()>,
) -> Result<()> {
    let attempt = || {
        let folder = path.parent().unwrap_or(Path::new(""));
        // `File::create_new` gives the usual permissions, where a temporary file's are private.
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(file.as_file());
        fill(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(Error::io).context(|| format!("cannot write {}", path.display()))
}
