//! Runs each of some requests once, and prints their times as JSON. `tests/peers/benchmark_published.py` runs it.
//!
//! The arguments are the model, a limit on streams, and an `.npz` file for each request.

use std::error::Error;
use std::time::Instant;

use anabranch::{CompileOptions, Device, Model, Tensors};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let [model, streams, files @ ..] = &arguments[..] else {
        eprintln!("give a model, a limit on streams, and the requests");
        return Ok(());
    };
    let requests = files.iter().map(Tensors::load).collect::<Result<Vec<_>, _>>()?;
    let options = CompileOptions::new().device(Device::cpu()).streams(streams.parse()?);
    let mut executable = Model::load(model)?.compile(&options)?;
    let mut milliseconds = Vec::new();
    for request in &requests {
        let start = Instant::now();
        executable.run(request)?;
        milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
    }
    println!("{}", serde_json::json!({ "milliseconds": milliseconds }));
    Ok(())
}
