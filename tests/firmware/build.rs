//! Links the emulated programs for their board, and tells `measure` what plans the host makes.

#[path = "src/bin/measure/lattice.rs"]
mod lattice;

use anabranch_core::{Adjuster, GraphBuilder, PlanFile, Planner};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn checksum(is_loop: bool) -> Outcome<u32> {
    let (mut built, mut adjusted) = (lattice::EMPTY, lattice::EMPTY);
    let builder = GraphBuilder::new(&mut adjusted.0, &mut adjusted.1, &mut adjusted.2);
    let graph = Adjuster::new(lattice::lattice(&mut built, is_loop))?.adjust(builder)?;
    let (mut storage, mut scratch) = ([0; 8192], [0; 8192]);
    let planned = Planner::new(graph, 4)?.plan(&mut storage, &mut scratch)?;
    Ok(PlanFile::write(graph, planned.plan(), &[], |_| ())?)
}

fn main() -> Outcome<()> {
    for program in ["board", "layers", "measure"] {
        println!("cargo::rustc-link-arg-bin={program}=-Tboard.x");
    }
    println!("cargo::rustc-env=TARGET={}", std::env::var("TARGET")?);
    let checksums = [checksum(false)?, checksum(true)?];
    Ok(std::fs::write(std::env::var("OUT_DIR")? + "/host_checksums.rs", format!("{checksums:?}"))?)
}
