//! Opens a model's file, whose first bytes tell its format.

use std::io::Read;
use std::path::Path;

use super::onnx::{self, ExternalDataDir};
use super::{CustomOperator, Inspection, Model, tflite};
use crate::error::Result;
use crate::{files, limits};

impl Model {
    /// Reads an ONNX or a TFLite file. ONNX's external data must lie in the file's folder or below it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &[])
    }

    /// As [`load`](Self::load), for an ONNX model that uses operators of one's own.
    pub fn load_with(path: impl AsRef<Path>, operators: &[CustomOperator]) -> Result<Self> {
        read(path.as_ref(), Self::from_tflite, |model, external| onnx::import(model, external, operators))
    }

    /// Reads a TFLite model, or an ONNX one that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if tflite::is_tflite(bytes) { Self::from_tflite(bytes) } else { Self::from_onnx(bytes) }
    }
}

impl Inspection {
    /// Only a file that is malformed is an error.
    pub fn of(path: &Path) -> Result<Self> {
        read(path, tflite::inspect, onnx::inspect)
    }
}

fn read<T>(
    path: &Path,
    take_tflite: impl FnOnce(&[u8]) -> Result<T>,
    take_onnx: impl FnOnce(onnx::File, &mut ExternalDataDir<'_>) -> Result<T>,
) -> Result<T> {
    // The name only decides which reader reports a file that is neither.
    let is_named_tflite = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tflite"));
    files::open(path, if is_named_tflite { limits::TFLITE } else { limits::ONNX }, |file, len| {
        let mut bytes = Vec::new();
        file.take(tflite::HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        if is_named_tflite || tflite::is_tflite(&bytes) {
            file.take(len).read_to_end(&mut bytes)?;
            return take_tflite(&bytes);
        }
        file.rewind()?;
        take_onnx(onnx::decode(file, len as usize)?, &mut ExternalDataDir::of(path))
    })
}
