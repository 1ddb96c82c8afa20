//! Finds CANN, in the classic layout or the split one.

use std::path::{Path, PathBuf};

use crate::device::library::{Library, Search, Symbol};
use crate::error::{Result, failure};

/// Huawei has deprecated the last of each pair.
const RUNTIME: &[&str] = &["libacl_rt.so", "libascendcl.so"];
const OPERATORS: [&[&str]; 2] = [&["libopapi_math.so", "libopapi_nn.so"], &["libopapi.so"]];

/// One installation's libraries, which are searched in turn.
pub(super) struct Libraries {
    loaded: Vec<Library>,
    /// Why the others did not load. Only some uses need them.
    failures: Vec<String>,
}

/// What `set_env.sh` exports, and then where the installers put it.
fn usual_roots() -> Vec<PathBuf> {
    let named = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let prefixes = std::env::home_dir().into_iter().chain(["/usr/local".into()]);
    let installed = prefixes
        .flat_map(|prefix| ["Ascend/cann", "Ascend/ascend-toolkit/latest"].map(|root| prefix.join(root)));
    named.chain(installed).collect()
}

impl Libraries {
    pub fn load() -> Result<Self> {
        let search =
            Search { title: "Huawei's CANN", names: RUNTIME, subfolders: &["lib64"], companion: None };
        let runtime = search.open_globally(&usual_roots())?;
        let (folder, is_split) =
            (runtime.path.parent().unwrap_or(Path::new("")).to_owned(), runtime.path.ends_with(RUNTIME[0]));
        let mut this = Self { loaded: vec![runtime], failures: Vec::new() };
        if is_split {
            this.add(&folder, "libacl_mdl.so");
        }
        this.add(&folder, "libnnopbase.so");
        // The two kinds of operator library must never be mixed.
        _ = OPERATORS.iter().any(|names| names.iter().filter(|name| this.add(&folder, name)).count() > 0);
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.loaded[0].path
    }

    pub fn symbol(&self, name: &str) -> Result<Symbol> {
        self.loaded.iter().find_map(|library| library.symbol(name).ok()).ok_or_else(|| {
            let cause =
                if self.failures.is_empty() { "it is too old".to_owned() } else { self.failures.join("; ") };
            failure!(Device, "the CANN of {} has no {name} ({cause})", self.path().display())
        })
    }

    fn add(&mut self, folder: &Path, name: &str) -> bool {
        let library = Library::open_globally(&folder.join(name));
        library.map(|library| self.loaded.push(library)).map_err(|cause| self.failures.push(cause)).is_ok()
    }
}
