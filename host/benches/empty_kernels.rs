//! Prints the nanoseconds that replaying takes for each empty kernel. `tests/peers/benchmark_replay.py` runs it.
//!
//! The argument is the limit on streams. Each line of input is a kernel, and lists up to three that it follows.

use std::error::Error;
use std::time::Instant;

use anabranch::{CompileOptions, DType, Device, KernelGraphBuilder, Operand, Tensor, TensorType};

const BATCHES: usize = 300;
const RUNS: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let Some(streams) = std::env::args().nth(1).and_then(|streams| streams.parse().ok()) else {
        return Ok(());
    };
    let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::F32, [1])?);
    let (start, mut results) = (graph.constant("start", &Tensor::zeros(&ty)?), Vec::<Operand>::new());
    for line in std::io::stdin().lines() {
        let name = format!("k{}", results.len());
        let before: Result<Vec<_>, _> =
            line?.split_whitespace().map(|at| at.parse().map(|at: usize| results[at])).collect();
        let result = graph.feature(&name, &ty);
        // As in the peer, all kernels have one body. One that follows fewer than three reads a buffer again.
        let before = before?;
        let reads = [0, 1, 2].map(|at| *before.get(at).or(before.first()).unwrap_or(&start));
        graph.kernel(&name, 1, reads, [result], |_, _| Ok(()));
        results.push(result);
    }
    let mut executable = graph.compile(&CompileOptions::new().device(Device::cpu()).streams(streams))?;
    assert_eq!(executable.plan().kernels(), results.len());
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        let start = Instant::now();
        for _ in 0..RUNS {
            executable.run_into(&[], &mut [])?;
        }
        times.push(start.elapsed());
    }
    times.sort();
    println!("{}", times[BATCHES / 2].as_secs_f64() * 1e9 / (RUNS * results.len()) as f64);
    Ok(())
}
