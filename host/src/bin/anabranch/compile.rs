//! `anabranch compile`

use anabranch::{ChipModel, ChipOptions, Model};
use serde_json::{Value, json};

use crate::args;
use crate::report::{Failure, Report, counted};

pub fn compile(arguments: &args::Compile) -> Result<Report, Failure> {
    let args::Compile { model: path, target, output, name, memory_limit, regions, dims, micro } = arguments;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut options = ChipOptions::new(*target).name(name.as_deref().unwrap_or(&stem));
    if let Some(bytes) = memory_limit {
        options = options.memory_limit(*bytes);
    }
    if let Some(folder) = micro {
        options = options.micro_folder(folder);
    }
    let options = regions.iter().fold(options, |options, (name, bytes)| options.region(name, *bytes));
    let options = dims.iter().fold(options, |options, (name, len)| options.dim(name, *len));
    let compiled = Model::load(path)?.compile_for(&options)?;

    let mut report = Report::default();
    report.line("target", target);
    report.field("target", target.name());
    describe(&mut report, &compiled, regions);
    if let Some(folder) = output {
        compiled.write_crate(folder)?;
        report.line("wrote", format_args!("the crate {} in {}", compiled.name(), folder.display()));
    }
    Ok(report)
}

fn describe(report: &mut Report, compiled: &ChipModel, regions: &[(String, u64)]) {
    let (layers, kernels) = (counted(compiled.layers(), "layer"), counted(compiled.kernels(), "kernel"));
    report.line("plan", format_args!("{layers} as {kernels}; proved safe"));
    report
        .line("RAM", format_args!("{} bytes of arena, with the inputs and outputs", compiled.arena_bytes()));
    let arenas = || regions.iter().zip(compiled.region_bytes());
    for ((name, capacity), bytes) in arenas() {
        report.line("region", format_args!("{bytes} bytes of {capacity} in {name:?}"));
    }
    let (flash, weights) = (compiled.flash_bytes(), compiled.weight_bytes());
    report.line(
        "flash",
        format_args!("{flash} bytes, of which {weights} are weights, and then the kernels' code"),
    );
    report.line("time", format_args!("about {} instructions", compiled.estimated_instructions()));

    report.field("name", compiled.name());
    report.field("layers", compiled.layers());
    report.field("kernels", compiled.kernels());
    report.field("arena_bytes", compiled.arena_bytes());
    report.field("weight_bytes", weights);
    report.field("flash_bytes", flash);
    report.field("estimated_instructions", compiled.estimated_instructions());
    let region = |((name, capacity), bytes): (&(String, u64), &u64)| json!({ "name": name, "capacity_bytes": capacity, "arena_bytes": bytes });
    report.field("regions", arenas().map(region).collect::<Value>());
}
