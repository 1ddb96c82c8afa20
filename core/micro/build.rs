//! Says which assembly the target can hold, since stable `cfg(target_feature)` shows neither `dsp` nor `mve`.

fn main() {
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
    println!("cargo::rerun-if-changed=build.rs");
}
