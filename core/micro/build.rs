//! Tells the crate which assembly the target can hold, and the digest of its own source.

use std::io;
use std::path::Path;

fn main() -> io::Result<()> {
    describe_target();
    let digest = digest(Path::new("src"), 0xcbf2_9ce4_8422_2325)?;
    std::fs::write(
        Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("digest.rs"),
        format!("{digest:#x}"),
    )?;
    println!("cargo::rerun-if-changed=src");
    Ok(())
}

/// Adds the sources under `path` to an FNV-1a hash, however a checkout ends their lines.
fn digest(path: &Path, hash: u64) -> io::Result<u64> {
    if path.is_dir() {
        let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_fold(hash, |hash, entry| digest(entry, hash));
    }
    let is_source = path.extension().is_some_and(|extension| extension == "rs" || extension == "s");
    let bytes = if is_source { std::fs::read(path)? } else { Vec::new() };
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Ok(bytes.into_iter().filter(|&byte| byte != b'\r').fold(hash, mix))
}

/// Stable `cfg(target_feature)` shows neither `dsp` nor `mve`.
fn describe_target() {
    let target = std::env::var("TARGET").unwrap_or_default();
    let is_mainline = target.starts_with("thumbv8m.main") || target.starts_with("thumbv8.1m.main");
    let has_dsp = is_mainline || target.starts_with("thumbv7em");
    // These have eight registers for most instructions, and no long multiplication.
    let is_thumb1 = target.starts_with("thumbv6m") || target.starts_with("thumbv8m.base");
    for (name, holds) in [("dsp", has_dsp), ("helium", is_mainline), ("thumb1", is_thumb1)] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if holds {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
