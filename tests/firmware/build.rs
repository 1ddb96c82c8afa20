//! Links `measure` for the board of the example firmware.

fn main() {
    println!("cargo::rustc-link-search={}/../../examples/firmware", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg-bin=measure=-Tlink.x");
}
