//! Serves a text encoder at many lengths. `tests/peers/benchmark_serving.py` runs this beside onnxruntime.

use std::time::Instant;

use anabranch::{CompileOptions, Device, Model, Result, Tensor, Tensors};

/// A batch of sentences of `len` tokens, for whichever of BERT's inputs the model takes.
fn request(names: &[String], batch: usize, len: usize) -> Result<Tensors> {
    let input = |name: &String| {
        let token = |at: usize| match &name[..] {
            "input_ids" => 100 + (at * 7 % 900) as i64,
            "attention_mask" => 1,
            _ => 0,
        };
        Ok((name.clone(), Tensor::from_fn([batch, len], token)?))
    };
    names.iter().map(input).collect()
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let (model, streams) = (Model::load(&arguments[1])?, arguments[2].parse().expect("a number of streams"));
    let names: Vec<_> = model.inputs().iter().map(|input| input.name().to_owned()).collect();
    let options = CompileOptions::new().device(Device::cpu()).streams(streams);
    let mut executable = model.compile(&options.inputs(&request(&names, 1, 65)?))?;
    let step = arguments.get(3).map_or(1, |step| step.parse().expect("a step between lengths"));
    let mut totals = [0.0; 2];
    for len in (5..=64).step_by(step) {
        let inputs = request(&names, 1, len)?;
        let mut times = [0.0; 2];
        for (time, total) in times.iter_mut().zip(&mut totals) {
            let start = Instant::now();
            executable.run(&inputs)?;
            *time = start.elapsed().as_secs_f64() * 1e3;
            *total += *time;
        }
        println!("{len} {:.3} {:.3}", times[0], times[1]);
    }
    println!("first / second: {:.3}", totals[0] / totals[1]);
    Ok(())
}
