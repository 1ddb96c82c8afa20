//! Chooses the form in which a graph or a plan is read or written.

use std::io::Write;
use std::path::Path;

use anabranch_core::PlanFile;

use super::{KernelGraph, Plan, binary, ids};
use crate::error::{Context, Result};
use crate::{files, limits};

impl KernelGraph {
    /// Reads a kernel graph from a JSON file. Of a plan, in JSON or as a `.plan` file, it reads the graph.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref(), binary::read_graph, Self::from_json)
    }
}

impl Plan {
    /// Reads a plan from a JSON or `.plan` file, and verifies it but for [its reads](KernelGraph::check_reads).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref(), Self::from_binary, Self::from_json)
    }

    /// Writes a file, whole or not at all. Its extension chooses what: `.plan` is the binary form for firmware, `.h`
    /// and `.rs` are that form's ids and sizes as C and Rust constants, `.svg` is a picture, and any other is JSON.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_as(path.as_ref(), Self::to_binary)
    }

    /// The same, but a `.plan` file has [no names](Self::to_binary_without_names), and the ids are for such a file.
    pub fn save_without_names(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_as(path.as_ref(), Self::to_binary_without_names)
    }

    fn save_as(&self, path: &Path, to_binary: fn(&Self) -> Result<Vec<u8>>) -> Result<()> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let bytes = match extension(path).as_str() {
            "plan" => to_binary(self)?,
            "h" => ids::c_header(self, &to_binary(self)?, &stem)?.into(),
            "svg" => self.to_svg().into(),
            "rs" => ids::rust_module(self, &to_binary(self)?)?.into(),
            _ => (self.to_json() + "\n").into(),
        };
        files::write(path, |file| file.write_all(&bytes))
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn read<T>(path: &Path, from_binary: fn(&[u8]) -> Result<T>, from_json: fn(&str) -> Result<T>) -> Result<T> {
    files::read(path, limits::PLAN, |bytes| {
        if bytes.starts_with(&PlanFile::MAGIC) || extension(path) == "plan" {
            return from_binary(bytes);
        }
        from_json(&files::text(bytes).context(|| "not JSON")?)
    })
}
