//! Finds vendors' shared libraries, and the functions in them.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use crate::error::{Result, failure};

/// Folders to look in before the system's, separated as in `PATH`.
pub(super) const FOLDERS_VARIABLE: &str = "ANABRANCH_LIBRARY_PATH";

/// Where to find one library.
pub(super) struct Search<'a> {
    pub title: &'a str,
    /// File names, best first.
    pub names: &'a [&'a str],
    /// Where it may lie beneath one of the user's folders.
    pub subfolders: &'a [&'a str],
    /// The start of the names of libraries beside it, which it needs and may not find for itself.
    pub companion: Option<&'a str>,
}

/// A library that stays loaded, as drivers have threads of their own.
pub(super) struct Library {
    pub path: PathBuf,
    handle: &'static libloading::Library,
}

/// Libraries that are loaded later can use its symbols if it `is_global`. Fails with the loader's own words.
fn load(path: &Path, is_global: bool) -> Result<Library, String> {
    // SAFETY: this runs the initialisers of a library that the user installed or named.
    let loaded = unsafe {
        match is_global {
            #[cfg(unix)]
            true => {
                use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
                Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL).map(Into::into)
            }
            _ => libloading::Library::new(path),
        }
    };
    let handle = loaded.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
    Ok(Library { path: path.to_owned(), handle: Box::leak(Box::new(handle)) })
}

fn load_beside(path: &Path, prefix: &str) {
    let siblings = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    for sibling in siblings.filter(|sibling| sibling.file_name().to_string_lossy().starts_with(prefix)) {
        // If the companion is needed, loading the library itself will fail and say so.
        _ = load(&sibling.path(), false);
    }
}

impl Search<'_> {
    /// The error lists all that was tried.
    pub fn open(&self) -> Result<Library> {
        self.open_in(&[], false)
    }

    /// The same, for a library whose symbols others use. It looks beneath `roots` after the user's folders.
    pub fn open_globally(&self, roots: &[PathBuf]) -> Result<Library> {
        self.open_in(roots, true)
    }

    fn open_in(&self, roots: &[PathBuf], is_global: bool) -> Result<Library> {
        let variable = std::env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
        let folders: Vec<_> =
            std::env::split_paths(&variable).filter(|folder| !folder.as_os_str().is_empty()).collect();
        let places = folders.iter().chain(roots).flat_map(|folder| {
            std::iter::once(folder.clone()).chain(self.subfolders.iter().map(|below| folder.join(below)))
        });
        let files = places.flat_map(|place| self.names.iter().map(move |name| place.join(name)));
        let mut tried = Vec::new();
        for path in files.filter(|file| file.exists()).chain(self.names.iter().map(PathBuf::from)) {
            if let Some(prefix) = self.companion {
                load_beside(&path, prefix);
            }
            match load(&path, is_global) {
                Ok(library) => return Ok(library),
                Err(cause) => tried.push(cause),
            }
        }
        if !roots.is_empty() {
            let roots: Vec<_> = roots.iter().map(|root| root.to_string_lossy()).collect();
            tried.push(format!("also looked beneath {}", roots.join(", ")));
        }
        let hint = match &folders[..] {
            [] => format!("{FOLDERS_VARIABLE} can name its folder"),
            _ => format!("looked first in {FOLDERS_VARIABLE}, which is {}", variable.display()),
        };
        Err(failure!(Device, "{} did not load ({}); {hint}", self.title, tried.join("; ")))
    }
}

impl Library {
    pub fn open_globally(path: &Path) -> Result<Self, String> {
        load(path, true)
    }

    pub fn symbol(&self, name: &str) -> Result<Symbol> {
        // SAFETY: only the address is taken.
        let address = unsafe { self.handle.get::<*const c_void>(name) };
        let missing = |_| failure!(Device, "{} has no {name}, so it is too old", self.path.display());
        address.map(|address| Symbol(address.expose_provenance())).map_err(missing)
    }
}

/// A function's address.
#[derive(Clone, Copy)]
pub(super) struct Symbol(usize);

impl Symbol {
    /// # Safety
    ///
    /// `F` is the type of a pointer to this function.
    pub unsafe fn cast<F: Copy>(self) -> F {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        unsafe { std::mem::transmute_copy(&std::ptr::with_exposed_provenance::<c_void>(self.0)) }
    }
}

/// Declares a table of functions that are all looked up at once, so that none can be found missing later.
macro_rules! symbols {
    ($table:ident: $($name:ident)*) => {
        #[allow(non_snake_case)]
        pub(in crate::device) struct $table {
            $(pub $name: $crate::device::library::Symbol,)*
        }

        impl $table {
            fn of(library: &$crate::device::library::Library) -> $crate::error::Result<Self> {
                Ok(Self { $($name: library.symbol(stringify!($name))?,)* })
            }
        }
    };
}

pub(super) use symbols;
