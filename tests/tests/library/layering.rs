//! Imports point one way, as docs/architecture.md says.

use std::path::Path;

use anabranch_tests::entries;

/// Each of the host's modules imports only from those before it.
const ORDER: [&str; 23] = [
    "error", "limits", "allocate", "heap", "sync", "signal", "files", "tensor", "ranks", "ir", "frontend",
    "passes", "plan", "kernels", "lower", "targets", "compile", "device", "report", "runtime", "train",
    "generate", "bin",
];

/// The first names of the paths that start at the crate's root, in a file that lies `depth` modules below it.
fn roots(source: &str, depth: usize) -> Vec<&str> {
    let escape = "super::".repeat(depth);
    // A file's tests come last, and may use anything.
    let lines = source.lines().take_while(|line| !matches!(*line, "#[test]" | "mod tests {"));
    let mut names = Vec::new();
    for line in lines.filter(|line| !line.trim_start().starts_with("//")) {
        for path in line.split("crate::").skip(1).chain(line.split(&escape).skip(1)) {
            let paths = path.strip_prefix('{').map_or(vec![path], |list| list.split(", ").collect());
            names.extend(
                paths.iter().filter_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next()),
            );
        }
    }
    names
}

/// Whether the file beside `path` that declares it does so only for tests.
fn is_only_for_tests(path: &Path) -> bool {
    let (name, folder) = (path.file_stem().unwrap().to_string_lossy(), path.parent().unwrap());
    let parents = [folder.join("mod.rs"), folder.with_extension("rs")];
    let parent: String = parents.iter().filter_map(|parent| std::fs::read_to_string(parent).ok()).collect();
    ["", "pub(crate) "]
        .iter()
        .any(|visibility| parent.contains(&format!("#[cfg(test)]\n{visibility}mod {name};")))
}

fn upward_imports(path: &Path, depth: usize, allowed: &[&str]) -> Vec<String> {
    if is_only_for_tests(path) {
        return Vec::new();
    }
    if path.is_dir() {
        let depth_of = |entry: &Path| depth + usize::from(!entry.ends_with("mod.rs"));
        return entries(path)
            .iter()
            .flat_map(|entry| upward_imports(entry, depth_of(entry), allowed))
            .collect();
    }
    let source = std::fs::read_to_string(path).unwrap();
    let upward = roots(&source, depth).into_iter().filter(|name| !allowed.contains(name));
    upward.map(|name| format!("{} imports {name:?}", path.display())).collect()
}

#[test]
fn each_module_of_the_host_imports_only_from_those_before_it() {
    let mut faults = Vec::new();
    for path in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../host/src")) {
        let name = path.file_stem().unwrap().to_string_lossy();
        match ORDER.iter().position(|module| *module == name) {
            // The command is a crate of its own.
            _ if name == "lib" || name == "bin" => (),
            Some(position) => faults.extend(upward_imports(&path, 1, &ORDER[..=position])),
            None => faults.push(format!("{name} has no place in the order")),
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let source = "use crate::device::Device;\n/// [`crate::Sink`]\nlet x = super::super::runtime::f(crate::Model);\n#[test]\ncrate::train";
    assert_eq!(roots(source, 2), ["device", "Model", "runtime"]);
    assert_eq!(roots("use crate::{ir, runtime};", 1), ["ir", "runtime"]);
}
