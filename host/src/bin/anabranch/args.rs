//! The command line.

use std::path::PathBuf;

use anabranch::{Chip, CompileOptions, Device, DeviceKind, Simulation, TracePoints};
use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::generate::Generate;

/// Runs and trains ONNX models on a multi-stream plan that is proved free of races and deadlocks
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 the plan is unsafe or nothing fits, 2 bad usage or input, 3 the device or the run failed"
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
    /// List a model's inputs, outputs, operators and weights, and which of those train
    Inspect {
        /// An ONNX or a TFLite file
        model: PathBuf,
    },
    /// Run a model
    Run(Run),
    /// Generate text with a decoder
    Generate(Generate),
    /// Plan a model or a kernel graph without running it
    Plan(Plan),
    /// Write a model as source for a microcontroller, in Rust and for C
    Compile(Compile),
    /// Pack a list of buffers with lifetimes into one arena
    Pack(Pack),
    /// Train an ONNX model
    Train(Box<Train>),
    /// Prove a plan safe, or list its faults
    Verify {
        /// A plan, in JSON or as a .plan file
        plan: PathBuf,
    },
}

#[derive(Args)]
pub struct CompileArgs {
    /// An .npz file, or one input as NAME=FILE.npy; may be repeated
    #[arg(long = "input", value_name = "FILE.npz|NAME=FILE.npy")]
    pub inputs: Vec<String>,
    /// The length of a symbolic dimension; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    #[command(flatten)]
    pub device_args: DeviceArgs,
}

#[derive(Args)]
pub struct DeviceArgs {
    /// auto, which is the CPU, or a name that `devices` lists
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// The most streams to use; on the CPU also the most threads [default: the CPU's cores, or 4 on an accelerator]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub streams: Option<u16>,
    /// Give up concurrency until the arena fits, as in 4000000, 4MB or 4MiB
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub memory_limit: Option<u64>,
    /// The most that folding constants may make [default: 2GiB plus four times the weights]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub folding_limit: Option<u64>,
    /// On CUDA or Ascend, round the factors of matrix products, which is faster and less exact
    #[arg(long)]
    pub tf32: bool,
}

#[derive(Args)]
pub struct Run {
    /// An ONNX or a TFLite file, or for Ascend one that atc has compiled, whose name ends in .om
    pub model: PathBuf,
    #[command(flatten)]
    pub compile_args: CompileArgs,
    /// Write the outputs, keyed by name
    #[arg(long, value_name = "FILE.npz")]
    pub output: Option<PathBuf>,
    /// How many warm runs to time, after one that is not timed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub repeat: u32,
    /// The seed of the simulator's interleaving, and of the inputs that are made up when none is given
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub trace: Tracing,
}

#[derive(Args)]
pub struct Tracing {
    /// Write a Chrome trace, with a row for each stream
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
    /// Mark both sides of this node in the trace; may be repeated
    #[arg(long = "trace-point", value_name = "NODE", requires = "trace")]
    pub trace_points: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LossName {
    #[value(alias = "cross_entropy", alias = "crossentropy")]
    CrossEntropy,
    Mse,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OptimizerName {
    Sgd,
    Adam,
}

#[derive(Args)]
pub struct Train {
    /// An ONNX file
    pub model: PathBuf,
    /// The samples: arrays named as the model's inputs, and `label`
    #[arg(long, value_name = "FILE.npz")]
    pub data: PathBuf,
    /// Samples like those, on which to report a classifier's accuracy
    #[arg(long, value_name = "FILE.npz")]
    pub holdout: Option<PathBuf>,
    /// What to minimise [default: cross-entropy for class numbers and probabilities, otherwise mse]
    #[arg(long, ignore_case = true)]
    pub loss: Option<LossName>,
    /// What minimises it
    #[arg(long, ignore_case = true, default_value = "sgd")]
    pub optimizer: OptimizerName,
    /// The learning rate [default: 0.01 for sgd, 0.001 for adam]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    pub lr: Option<f64>,
    /// The momentum of sgd [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    pub momentum: Option<f64>,
    /// The samples in a step [default: 32, or what the model fixes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub batch: Option<u32>,
    /// How many times to go through the data
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub epochs: u64,
    /// The most steps in one launch; it changes no result [default: 256, or a tenth of a second's worth]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub sink_size: Option<u32>,
    /// Take the samples in their own order
    #[arg(long)]
    pub no_shuffle: bool,
    /// The seed of the shuffle, of random weights, and of the simulator's interleaving
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Start from random weights, and not from the model's
    #[arg(long)]
    pub random_weights: bool,
    /// Keep the weights that match as they are, as in 'encoder.*'; may be repeated
    #[arg(long = "freeze", value_name = "PATTERN")]
    pub frozen: Vec<String>,
    /// Also train the weights that match; may be repeated, and the most specific pattern decides
    #[arg(long = "train", value_name = "PATTERN")]
    pub trained: Vec<String>,
    /// The output to compare with the labels [default: the first float32 one]
    #[arg(long, value_name = "OUTPUT")]
    pub prediction: Option<String>,
    /// Keep a checkpoint, in safetensors; it is written at the end, and on a signal
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Also write it after every so many steps
    #[arg(long, value_name = "STEPS", requires = "checkpoint", value_parser = value_parser!(u64).range(1..))]
    pub checkpoint_every: Option<u64>,
    /// Go on from the checkpoint, if it exists
    #[arg(long, requires = "checkpoint")]
    pub resume: bool,
    /// Replace a checkpoint that exists, or let --output replace the model
    #[arg(long)]
    pub overwrite: bool,
    /// Have the accelerator repeat the step by itself [default: CUDA does, and Ascend does not]
    #[arg(long, overrides_with = "no_device_loop")]
    pub device_loop: bool,
    /// Launch each step from the host
    #[arg(long)]
    pub no_device_loop: bool,
    /// Under mpirun or srun, train a copy of its own rather than one model with the other ranks
    #[arg(long)]
    pub alone: bool,
    /// Write the trained model
    #[arg(long, value_name = "FILE.onnx")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub device_args: DeviceArgs,
    #[command(flatten)]
    pub trace: Tracing,
}

#[derive(Args)]
pub struct Plan {
    /// An ONNX or a TFLite file, or a kernel graph whose name ends in .json
    #[arg(value_name = "MODEL|GRAPH.json")]
    pub source: PathBuf,
    #[command(flatten)]
    pub compile_args: CompileArgs,
    /// Write the plan (.json, .plan), its ids (.h, .rs), a picture (.svg), or the folded and fused model (.onnx); may be repeated
    #[arg(long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,
    /// Let up to N steps of a kernel graph's loop overlap, from 1 to 64 [default: as the graph says, or 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(anabranch_core::Plan::IN_FLIGHT_LIMIT)))]
    pub steps_in_flight: Option<u32>,
    /// Write N steps of the loop as a plan with no loop
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub unroll: Option<u32>,
    /// Leave the names out of a .plan file, to save flash; the ids are then for that file
    #[arg(long)]
    pub no_names: bool,
}

#[derive(Args)]
pub struct Compile {
    /// A TFLite file, or an ONNX file in float32 or int8
    pub model: PathBuf,
    /// cortex-m0, cortex-m4, cortex-m55 or rv32
    #[arg(long, value_name = "CHIP")]
    pub target: Chip,
    /// Write the crate here; without it, only say what the model needs
    #[arg(long, value_name = "FOLDER")]
    pub output: Option<PathBuf>,
    /// The name of the crate, and the prefix of its C functions [default: after the model's file]
    #[arg(long)]
    pub name: Option<String>,
    /// Take the fastest plan whose arena fits, as in 20000, 20kB or 20KiB [default: give up 1% of speed for 8% of memory]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub memory_limit: Option<u64>,
    /// A memory with an arena of its own, as in tcm=16KiB; may be repeated, the fastest first
    #[arg(long = "region", value_name = "NAME=BYTES", value_parser = parse_region)]
    pub regions: Vec<(String, u64)>,
    /// The length of a symbolic dimension; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    /// Where the crate finds anabranch-micro, which is core/micro of Anabranch's source [default: where this command was built from]
    #[arg(long, value_name = "FOLDER")]
    pub micro: Option<PathBuf>,
}

#[derive(Args)]
pub struct Pack {
    /// A table with the columns id, lower, upper and size, and perhaps alignment
    #[arg(value_name = "BUFFERS.csv")]
    pub buffers: PathBuf,
    /// Stop at the first packing within this, as in 1048576 or 1MiB [default: look for the smallest]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub capacity: Option<u64>,
    /// How long to search, where 1 is a few seconds and 0 is no search [default: 1, or 10 with --capacity]
    #[arg(long, value_name = "FACTOR", value_parser = parse_effort)]
    pub effort: Option<f64>,
    /// Write the list with its offsets, even if it does not fit
    #[arg(long, value_name = "FILE.csv")]
    pub output: Option<PathBuf>,
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse::<ByteSize>().ok().filter(|_| !text.contains('-'));
    bytes.map(|bytes| bytes.0).ok_or_else(|| "expected bytes, as in 1048576, 1MB or 1MiB".to_owned())
}

fn parse_region(text: &str) -> Result<(String, u64), String> {
    let (name, bytes) = text.rsplit_once('=').ok_or("expected NAME=BYTES, as in tcm=16KiB")?;
    Ok((name.trim().to_owned(), parse_bytes(bytes)?))
}

fn parse_effort(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&factor| factor >= 0.0)
        .ok_or_else(|| "expected a number from 0 up".to_owned())
}

/// Dimensions' names are opaque, and may hold `=` themselves.
fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, len) = text.rsplit_once('=').ok_or("expected NAME=N, as in batch=1")?;
    Ok((name.trim().to_owned(), len.trim().parse().map_err(|_| format!("{len:?} is not a length"))?))
}

/// `seed` picks the simulator's interleaving.
pub fn open_device(name: &str, seed: u64) -> anabranch::Result<Device> {
    let device = Device::open(name)?;
    Ok(if device.kind() == DeviceKind::Simulator {
        Simulation::new().seed(seed).start().device()
    } else {
        device
    })
}

impl DeviceArgs {
    pub fn options(&self, seed: u64) -> anabranch::Result<(CompileOptions, Device)> {
        let device = open_device(&self.device, seed)?;
        let streams = self.streams.map_or(device.default_streams(), usize::from);
        let mut options =
            CompileOptions::new().streams(streams).memory_limit(self.memory_limit.unwrap_or(u64::MAX));
        if let Some(limit) = self.folding_limit {
            options = options.folding_limit(limit);
        }
        Ok((options.tf32(self.tf32).device(device.clone()), device))
    }
}

impl CompileArgs {
    /// There is only one set of shapes, so the model need not be kept for others.
    pub fn options(&self, seed: u64) -> anabranch::Result<CompileOptions> {
        let options = self.device_args.options(seed)?.0.plan_cache(0);
        Ok(self.dims.iter().fold(options, |options, (name, len)| options.dim(name, *len)))
    }
}

impl Tracing {
    pub fn points(&self) -> Option<TracePoints> {
        self.trace
            .as_ref()
            .map(|_| self.trace_points.iter().fold(TracePoints::new(), |points, name| points.around(name)))
    }
}
