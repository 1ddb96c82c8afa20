//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::stream::read_aligned;
use crate::error::{Result, ensure, invalid};

/// The folder of a model's file. The default is for a model that has no file, and so can have no external data.
#[derive(Default)]
pub(crate) struct ExternalDataDir<'a> {
    model: Option<&'a Path>,
    files: HashMap<PathBuf, DataFile>,
}

/// What has been read from one file.
#[derive(Default)]
struct DataFile {
    bytes_read: u64,
    /// By offset and length, since tied weights are stored once.
    ranges: HashMap<(u64, usize), Bytes>,
}

impl<'a> ExternalDataDir<'a> {
    pub fn of(model: &'a Path) -> Self {
        Self { model: Some(model), files: HashMap::new() }
    }

    /// The files that have been read from.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files.keys().cloned().collect()
    }

    /// The `len` bytes at `offset` of the file at `location`.
    pub fn read(&mut self, location: &str, offset: u64, len: usize) -> Result<Bytes> {
        let path = self.resolve(Path::new(location))?;
        let known = self.files.entry(path.clone()).or_default();
        if let Some(tied) = known.ranges.get(&(offset, len)) {
            return Ok(tied.clone());
        }
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        let size = metadata.len();
        ensure!(
            offset.saturating_add(len as u64) <= size,
            "the file has {size} bytes, too few for {len} at offset {offset}"
        );
        known.bytes_read += len as u64;
        ensure!(known.bytes_read <= size, "the weights overlap, and take more than the file's {size} bytes");
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        let bytes = read_aligned(file, len)?;
        known.ranges.insert((offset, len), bytes.clone());
        Ok(bytes)
    }

    /// A model hub's cache keeps both the model and its data as links into one other folder, so that counts too.
    fn resolve(&self, location: &Path) -> Result<PathBuf> {
        let model =
            self.model.ok_or_else(|| invalid!("a model with external data must be loaded from its file"))?;
        let is_plain =
            location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_plain, "the location leaves the model's folder");
        let folder = Path::new(".").join(model).with_file_name(".").canonicalize()?;
        let path = folder.join(location).canonicalize()?;
        let is_inside = path.starts_with(folder) || path.parent() == model.canonicalize()?.parent();
        ensure!(is_inside, "the location is a link that leaves the model's folder");
        Ok(path)
    }
}
