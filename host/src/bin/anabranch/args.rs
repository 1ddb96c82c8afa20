//! The command line.

use std::path::PathBuf;

use anabranch::{CompileOptions, Device, Simulation};
use clap::{Args, Parser, Subcommand, value_parser};

/// Runs ONNX models on a multi-stream plan that is proved free of races and deadlocks
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 the plan is unsafe, 2 bad usage or input, 3 the device or the run failed"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object and nothing else on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the devices, and say why others are unavailable
    Devices,
    /// Run an ONNX model
    Run(Run),
    /// Plan an ONNX model or a kernel graph without running it
    Plan(Plan),
    /// Prove a plan safe, or list its faults
    Verify {
        /// A plan in JSON
        plan: PathBuf,
    },
}

#[derive(Args)]
pub struct Target {
    /// An .npz file, or one input as NAME=FILE.npy; may be repeated
    #[arg(long = "input", value_name = "FILE.npz|NAME=FILE.npy")]
    pub inputs: Vec<String>,
    /// The length of a symbolic dimension; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    /// auto, or a name that `devices` lists
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// The most streams to use; on the CPU also the most threads [default: the device's cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub streams: Option<u16>,
}

#[derive(Args)]
pub struct Run {
    /// An ONNX file
    pub model: PathBuf,
    #[command(flatten)]
    pub target: Target,
    /// Write the outputs, keyed by name
    #[arg(long, value_name = "FILE.npz")]
    pub output: Option<PathBuf>,
    /// How many warm runs to time, after one that is not timed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub repeat: u32,
    /// The seed of the simulator's interleaving, and of the inputs that are made up when none is given
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args)]
pub struct Plan {
    /// An ONNX file, or a kernel graph whose name ends in .json
    #[arg(value_name = "MODEL|GRAPH.json")]
    pub source: PathBuf,
    #[command(flatten)]
    pub target: Target,
    /// Write the plan
    #[arg(long, value_name = "FILE.json")]
    pub output: Option<PathBuf>,
}

/// Dimensions' names are opaque, and may hold `=` themselves.
fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, len) = text.rsplit_once('=').ok_or("expected NAME=N, as in batch=1")?;
    Ok((name.trim().to_owned(), len.trim().parse().map_err(|_| format!("{len:?} is not a length"))?))
}

impl Target {
    /// `seed` picks the simulator's interleaving.
    pub fn options(&self, seed: u64) -> anabranch::Result<CompileOptions> {
        let device = Device::open(&self.device)?;
        let device =
            if device.name() == "sim" { Simulation::new().seed(seed).start().device() } else { device };
        let options = CompileOptions::new()
            .streams(self.streams.map_or(device.default_streams(), usize::from))
            .device(device);
        Ok(self.dims.iter().fold(options, |options, (name, len)| options.dim(name, *len)))
    }
}
