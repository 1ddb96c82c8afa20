//! Writes a compiled model's files.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::ChipModel;
use super::source::{self, NOTICE};
use crate::error::{Result, ensure, invalid};
use crate::files;

impl ChipModel {
    /// Writes `NAME.rs` and its weights in `folder`, as a build script does. The crate that `include!`s that file
    /// depends on `anabranch-micro`.
    pub fn write_module(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, name) = (folder.as_ref(), self.name());
        self.write(folder, folder, [(format!("{name}.rs"), source::rust::module(self))])
    }

    /// Writes a `no_std` crate in `folder`, and in its subfolder `c` a static library of it, with a header and CMake's
    /// rules. It replaces only files that it wrote itself.
    pub fn write_crate(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, name) = (folder.as_ref(), self.name());
        let sources = [
            ("Cargo.toml".to_owned(), source::rust::manifest(self, &self.micro_folder()?)),
            ("src/lib.rs".to_owned(), source::rust::library(self)),
            ("c/Cargo.toml".to_owned(), source::c::manifest(self)),
            ("c/lib.rs".to_owned(), source::c::library(self)),
            (format!("c/{name}.h"), source::c::header(self)),
            ("c/CMakeLists.txt".to_owned(), source::c::cmake(self)),
        ];
        self.write(folder, &folder.join("src"), sources)
    }

    fn micro_folder(&self) -> Result<String> {
        let own = PathBuf::from(anabranch_micro::SOURCE_FOLDER);
        ensure!(
            self.options.micro_folder.is_some() || own.join("Cargo.toml").is_file(),
            "the source of anabranch-micro is no longer at {}; say where it is, with --micro",
            own.display()
        );
        let folder = self.options.micro_folder.clone().unwrap_or(own).into_os_string();
        folder
            .into_string()
            .map_err(|folder| invalid!("Cargo.toml cannot hold the path {folder:?}, which is not UTF-8"))
    }

    fn write<const N: usize>(
        &self,
        folder: &Path,
        weights_folder: &Path,
        sources: [(String, String); N],
    ) -> Result<()> {
        let sources = sources.map(|(name, text)| (folder.join(name), text));
        for (path, _) in &sources {
            let is_ours = |bytes: Vec<u8>| {
                String::from_utf8_lossy(&bytes).lines().next().is_none_or(|line| line.contains(NOTICE))
            };
            ensure!(
                !path.is_file() || std::fs::read(path).is_ok_and(is_ours),
                "{} is not one that compiling wrote, and would be lost; choose another folder",
                path.display()
            );
        }
        let weights = (weights_folder.join(source::weights_file(self)), &self.tables.constants[..]);
        for (path, bytes) in
            sources.iter().map(|(path, text)| (path.clone(), text.as_bytes())).chain([weights])
        {
            std::fs::create_dir_all(path.parent().unwrap_or(folder))
                .map_err(|cause| files::cannot_write(&path, cause))?;
            files::write(&path, |file| file.write_all(bytes))?;
        }
        Ok(())
    }
}
