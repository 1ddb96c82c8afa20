//! `anabranch run`

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anabranch::{
    CompileOptions, Device, Executable, LoopForm, Model, ModelBuilder, OfflineModel, Tensor, Trace,
};
use cpu_time::ProcessTime;
use signal_hook::consts::SIGINT;

use crate::report::{Failure, Report, counted};
use crate::{args, inputs, paths, summary};

struct ModelFile {
    /// For an offline model, one with the same inputs, by which to read them.
    model: Model,
    offline: Option<OfflineModel>,
}

impl ModelFile {
    fn load(path: &Path, device: &str) -> anabranch::Result<Self> {
        if !paths::has_extension(path, "om") {
            return Ok(Self { model: Model::load(path)?, offline: None });
        }
        let device = if device.trim().eq_ignore_ascii_case("auto") { "acl:0" } else { device };
        let offline = OfflineModel::load(&Device::open(device)?, path)?;
        // A model needs an output.
        let blank = ModelBuilder::new(20).weight("\0", Tensor::scalar(0)).output("\0");
        let model = offline
            .inputs()
            .fold(blank, |model, (name, ty)| model.input(name, ty.dtype(), ty.shape().to_vec()));
        Ok(Self { model: model.build()?, offline: Some(offline) })
    }

    fn compile(self, options: &CompileOptions) -> anabranch::Result<Executable> {
        self.offline.map_or_else(|| self.model.compile(options), |offline| offline.compile(options))
    }
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

pub fn save_trace(report: &mut Report, trace: &Trace, path: &Path) -> Result<(), Failure> {
    trace.save(path)?;
    let omitted = if trace.omitted() > 0 {
        format!(", without the last {} entries", trace.omitted())
    } else {
        String::new()
    };
    report.line("wrote", format_args!("{}{omitted}", path.display()));
    Ok(())
}

pub fn run(arguments: &args::Run) -> Result<Report, Failure> {
    // A model's loop may never end, and a run has nothing to save.
    let always = Arc::new(AtomicBool::new(true));
    _ = signal_hook::flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, always);
    paths::check_output(arguments.output.as_deref(), "outputs are", "npz")?;
    paths::check_output(arguments.trace.trace.as_deref(), "a trace is", "json")?;
    let mut options = arguments.compile_args.options(arguments.seed)?;
    if let Some(points) = arguments.trace.points() {
        options = options.trace_points(points);
    }
    let start = Instant::now();
    let source = ModelFile::load(&arguments.model, &arguments.compile_args.device_args.device)?;
    let load_ms = milliseconds_since(start);
    let read = inputs::files(&arguments.model, &source.model, &arguments.compile_args.inputs);
    paths::check_distinct(arguments.output.iter().chain(&arguments.trace.trace), &read)?;
    let mut inputs = inputs::read(&source.model, &arguments.compile_args.inputs)?;

    let start = Instant::now();
    let mut executable = source.compile(&options.inputs(&inputs))?;
    let compile_ms = milliseconds_since(start);
    let is_seeded = arguments.compile_args.inputs.is_empty() && executable.inputs().len() > 0;
    if is_seeded {
        inputs = inputs::seeded(&executable, arguments.seed)?;
    }

    // Random operators give other values in later runs. The clone makes the next run allocate, so that is not timed.
    let outputs = executable.run(&inputs)?.clone();
    executable.run(&inputs)?;
    let mut times = Vec::new();
    let cpu_start = ProcessTime::now();
    for _ in 0..arguments.repeat {
        let start = Instant::now();
        executable.run(&inputs)?;
        times.push(milliseconds_since(start));
    }
    let cpu_ms = cpu_start.elapsed().as_secs_f64() * 1e3 / times.len() as f64;
    times.sort_by(f64::total_cmp);
    let median_ms = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0;

    let form = executable.loop_form();
    let fallback = executable.fallback().map(str::to_owned);
    // Tracing takes time, so it has a run of its own.
    let trace = arguments.trace.trace.as_ref().map(|path| {
        executable.start_trace();
        executable.run(&inputs).map(drop).map(|()| (path, executable.take_trace()))
    });

    let mut report = Report::default();
    report.describe_device(executable.device());
    report.describe_segments(&executable);
    report.describe_plan(executable.plan());
    if form != LoopForm::Replay {
        report.line("form", form.name());
    }
    if let Some(reason) = &fallback {
        report.line("because", reason);
    }
    let runs = if times.len() == 1 {
        "a warm run".to_owned()
    } else {
        format!("the median of {}", counted(times.len(), "warm run"))
    };
    report.line(
        "time",
        format_args!("{median_ms:.3} ms for {runs}; {load_ms:.1} ms to load, {compile_ms:.1} ms to compile"),
    );
    if is_seeded {
        report.line("inputs", format_args!("none given, so seeded at random (--seed {})", arguments.seed));
    }
    let summaries: Vec<_> =
        outputs.iter().map(|(name, tensor)| summary::add(&mut report, name, tensor)).collect();
    if let Some(path) = &arguments.output {
        outputs.save(path)?;
        report.line("wrote", path.display());
    }
    if let Some((path, trace)) = trace.transpose()? {
        save_trace(&mut report, &trace, path)?;
    }
    report.field("loop_form", form.name());
    report.field("fallback", fallback);
    report.field("load_ms", load_ms);
    report.field("compile_ms", compile_ms);
    report.field("median_ms", median_ms);
    report.field("cpu_ms", cpu_ms);
    report.field("seeded_inputs", is_seeded);
    report.field("outputs", summaries);
    Ok(report)
}
