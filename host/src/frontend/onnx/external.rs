//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result, ensure};
use crate::tensor::{DType, Tensor, TensorType};

pub(super) struct Folder<'a> {
    model: &'a Path,
    files: HashMap<PathBuf, Taken>,
}

/// What has been read from one file.
#[derive(Default)]
struct Taken {
    bytes: u64,
    /// By offset, type and size, since tied weights are stored once.
    tensors: HashMap<(u64, DType, usize), Tensor>,
}

impl<'a> Folder<'a> {
    pub fn of(model: &'a Path) -> Self {
        Self { model, files: HashMap::new() }
    }

    /// The files that have been read from.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files.keys().cloned().collect()
    }

    /// The tensor that `read` finds at `offset` of the file at `location`.
    pub fn tensor(
        &mut self,
        location: &str,
        offset: u64,
        ty: &TensorType,
        read: impl FnOnce(&TensorType, File) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let path = self.find(Path::new(location))?;
        let (taken, key) = (self.files.entry(path.clone()).or_default(), (offset, ty.dtype(), ty.bytes()));
        if let Some(tied) = taken.tensors.get(&key) {
            return tied.reshaped(ty.shape());
        }
        let facts = path.metadata().map_err(Error::io)?;
        ensure!(facts.is_file(), "it is not a regular file");
        let (size, length) = (facts.len(), ty.bytes() as u64);
        ensure!(
            offset.saturating_add(length) <= size,
            "the file has {size} bytes, too few for {length} at offset {offset}"
        );
        taken.bytes += length;
        ensure!(taken.bytes <= size, "the weights overlap, and take more than the file's {size} bytes");
        let mut file = File::open(path).map_err(Error::io)?;
        file.seek(SeekFrom::Start(offset)).map_err(Error::io)?;
        read(ty, file).inspect(|tensor| _ = taken.tensors.insert(key, tensor.clone()))
    }

    /// A model hub's cache keeps both the model and its data as links into one other folder, so that counts too.
    fn find(&self, location: &Path) -> Result<PathBuf> {
        let is_plain =
            location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_plain, "the location leaves the model's folder");
        let real = |path: &Path| path.canonicalize().map_err(Error::io);
        let folder = real(&Path::new(".").join(self.model).with_file_name("."))?;
        let path = real(&folder.join(location))?;
        let is_inside = path.starts_with(folder) || path.parent() == real(self.model)?.parent();
        ensure!(is_inside, "the location is a link that leaves the model's folder");
        Ok(path)
    }
}
