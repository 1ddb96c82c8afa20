//! Sets the linker up, and runs the kernels one by one on the host, for the firmware to compare its results with.

#[path = "src/signal.rs"]
mod signal;

use signal::{BLOCKS, Block, History, Totals};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");

    let (mut smooth, mut history, mut totals) = (Block::default(), History::default(), Totals::default());
    for block in 0..BLOCKS {
        signal::filter(&signal::sample(block), &mut history, &mut smooth);
        signal::reduce(&smooth, &mut totals);
    }
    Ok(std::fs::write(std::env::var("OUT_DIR")? + "/host_totals.rs", format!("{totals:?}"))?)
}
