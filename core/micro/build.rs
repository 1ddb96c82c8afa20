//! Says which assembly the target can hold, since stable `cfg(target_feature)` shows neither `dsp` nor `mve`.

fn main() {
    let target = std::env::var("TARGET").unwrap_or_default();
    let is_mainline = target.starts_with("thumbv8m.main") || target.starts_with("thumbv8.1m.main");
    for (name, holds) in [("dsp", is_mainline || target.starts_with("thumbv7em")), ("helium", is_mainline)] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if holds {
            println!("cargo::rustc-cfg={name}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
