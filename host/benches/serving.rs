//! Serves a text encoder at many shapes, and prints JSON. `tests/peers/benchmark_serving.py` runs it.
//!
//! The arguments are the model, `first-runs` with a limit on streams or `forks` with a number of threads, and then a
//! `BATCHxLENGTH` for each request.

use std::error::Error;
use std::time::Instant;

use anabranch::{CompileOptions, Device, Executable, Model, Result, Tensor, Tensors};
use serde_json::json;

/// Made-up sentences, for whichever of BERT's inputs the model takes.
fn request(executable: &Executable, shape: [usize; 2]) -> Result<Tensors> {
    let input = |(name, _)| {
        let token = |at: usize| match name {
            "input_ids" => 100 + (at * 7 % 900) as i64,
            "attention_mask" => 1,
            _ => 0,
        };
        Ok((name, Tensor::from_fn(shape, token)?))
    };
    executable.inputs().map(input).collect()
}

/// The milliseconds of the first and the second run at each shape.
fn first_runs(executable: &mut Executable, shapes: &[[usize; 2]]) -> Result<Vec<[f64; 2]>> {
    let mut times = vec![[0.0; 2]; shapes.len()];
    for (&shape, times) in shapes.iter().zip(&mut times) {
        let inputs = request(executable, shape)?;
        for time in times {
            let start = Instant::now();
            executable.run(&inputs)?;
            *time = start.elapsed().as_secs_f64() * 1e3;
        }
    }
    Ok(times)
}

/// The first element of each request's first output.
fn serve(mut executable: Executable, shapes: &[[usize; 2]]) -> Result<Vec<f32>> {
    let answer = |&shape| {
        let inputs = request(&executable, shape)?;
        let (_, output) = executable.run(&inputs)?.iter().next().expect("a model has an output");
        Ok(output.values()?[0])
    };
    shapes.iter().map(answer).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let [path, mode, count, shapes @ ..] = &arguments[..] else { return Ok(()) };
    let parse = |shape: &String| -> Result<_, Box<dyn Error>> {
        let (batch, length) = shape.split_once('x').ok_or("a request is BATCHxLENGTH")?;
        Ok([batch.parse()?, length.parse()?])
    };
    let (count, shapes) = (count.parse()?, shapes.iter().map(parse).collect::<Result<Vec<_>, _>>()?);
    // The model is kept, as a careless service would keep it.
    let (model, options) = (Model::load(path)?, CompileOptions::new().device(Device::cpu()));
    if mode == "first-runs" {
        println!(
            "{}",
            json!({ "milliseconds": first_runs(&mut model.compile(&options.streams(count))?, &shapes)? })
        );
        return Ok(());
    }
    let executable = model.compile(&options.streams(1))?;
    let answers = std::thread::scope(|scope| {
        let spawn = |share| executable.fork().map(|fork| scope.spawn(move || serve(fork, share)));
        let threads = shapes.chunks(shapes.len().div_ceil(count)).map(spawn).collect::<Result<Vec<_>>>()?;
        threads
            .into_iter()
            .map(|thread| thread.join().expect("serving does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    println!("{}", json!({ "answers": answers.concat(), "plans": executable.plans_made() }));
    Ok(())
}
