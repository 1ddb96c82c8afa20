//! `anabranch plan` and `anabranch verify`

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch::{Device, ErrorKind, Executable, KernelGraph, Model, Plan, Tensors};

use crate::paths::{self, has_extension};
use crate::report::{ANSWER_IS_NO, Failure, Report, counted, usage};
use crate::{args, inputs, loops};

pub fn plan(arguments: &args::Plan) -> Result<Report, Failure> {
    let args::Plan { source, compile_args, outputs, .. } = arguments;
    let is_model = !has_extension(source, "json") && !has_extension(source, "plan");
    for path in outputs {
        check_output(path, is_model)?;
    }
    paths::check_distinct(outputs, &[source])?;
    let mut report = Report::default();
    if !is_model {
        return finish(report, &plan_graph(arguments)?, "in the graph's units of cost", arguments);
    }
    if arguments.steps_in_flight.is_some() || arguments.unroll.is_some() {
        return Err(usage!("--steps-in-flight and --unroll apply to kernel graphs, not to models"));
    }
    let options = compile_args.options(0)?;
    let model = Model::load(source)?;
    paths::check_distinct(outputs, &inputs::files(source, &model, &compile_args.inputs))?;
    let given = inputs::read(&model, &compile_args.inputs)?;
    let stop = Arc::new(AtomicBool::new(false));
    let mut executable = model.compile(&options.inputs(&given).stop_when(Arc::clone(&stop)))?;
    report.describe_device(executable.device());
    if executable.plan().kernels() == 0 && executable.inputs().len() == model.inputs().len() {
        let inputs = if given.is_empty() { inputs::seeded(&executable, 0)? } else { given };
        if !plan_segments(&mut executable, &inputs, stop)? {
            report.line("note", "a loop did not end soon, so the segments after it are not planned");
        }
    }
    report.describe_segments(&executable);
    for path in outputs.iter().filter(|path| has_extension(path, "onnx")) {
        let dims: Vec<_> = compile_args.dims.iter().map(|(name, len)| (name.as_str(), *len)).collect();
        model.with_dims(&dims)?.simplified()?.save(path)?;
    }
    finish(report, executable.plan(), "ns, roughly estimated", arguments)
}

/// Only a run finds the shapes of later segments. Returns whether it came to its end.
fn plan_segments(
    executable: &mut Executable,
    inputs: &Tensors,
    stop: Arc<AtomicBool>,
) -> Result<bool, Failure> {
    const PATIENCE: Duration = Duration::from_secs(5);
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        stop.store(true, Ordering::Relaxed);
    });
    match executable.run(inputs) {
        Err(error) if error.kind() == ErrorKind::Stopped => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

fn plan_graph(arguments: &args::Plan) -> Result<Plan, Failure> {
    let args::Plan { source, compile_args, steps_in_flight, .. } = arguments;
    if !compile_args.dims.is_empty() || !compile_args.inputs.is_empty() {
        return Err(usage!("--dim and --input apply to models, not to kernel graphs"));
    }
    let args::DeviceArgs { device, streams, memory_limit, .. } = &compile_args.device_args;
    let device = Device::open(device)?;
    let mut graph = KernelGraph::load(source)?;
    if let Some(steps) = *steps_in_flight {
        graph = graph.with_steps_in_flight(steps)?;
    }
    let streams = streams.map_or(device.default_streams().max(graph.streams_needed()), usize::from);
    Ok(graph.plan_within(streams, memory_limit.unwrap_or(u64::MAX))?)
}

fn check_output(path: &Path, is_model: bool) -> Result<(), Failure> {
    let mut extensions = ["json", "plan", "h", "rs", "svg"].into_iter().chain(is_model.then_some("onnx"));
    if !extensions.any(|extension| has_extension(path, extension)) {
        return Err(usage!(
            "cannot write {}: a plan is .json or .plan, its ids are .h or .rs, its picture is .svg, and only a model gives .onnx",
            path.display()
        ));
    }
    Ok(anabranch::command::check_writable(path, 0)?)
}

fn finish(mut report: Report, plan: &Plan, unit: &str, arguments: &args::Plan) -> Result<Report, Failure> {
    let unrolled = arguments.unroll.map(|steps| plan.unrolled(steps)).transpose()?;
    let (looped, plan) = (plan, unrolled.as_ref().unwrap_or(plan));
    report.describe_plan(plan);
    if looped.is_loop() || arguments.steps_in_flight.is_some() {
        loops::describe(&mut report, looped, unit);
    }
    if let Some(steps) = arguments.unroll {
        report.line("unrolled", counted(steps as usize, "step"));
    }
    // A loop's step has its latency instead.
    if !plan.is_loop() {
        report.line("makespan", format_args!("{} {unit}", plan.makespan().unwrap_or(0)));
    }
    report.field("makespan", plan.makespan());
    for path in &arguments.outputs {
        if !has_extension(path, "onnx") {
            if arguments.no_names { plan.save_without_names(path) } else { plan.save(path) }?;
        }
        report.line("wrote", path.display());
    }
    Ok(report)
}

pub fn verify(path: &Path) -> Result<Report, Failure> {
    let mut report = Report::default();
    let faults = match Plan::load(path).and_then(|plan| plan.graph().check_reads().map(|()| plan)) {
        Ok(plan) => {
            report.describe_plan(&plan);
            Vec::new()
        }
        Err(error) if error.kind() == ErrorKind::UnsafePlan => {
            report.line("unsafe", counted(error.faults().len(), "fault"));
            error.faults().iter().for_each(|fault| report.line("fault", fault));
            report.status = ANSWER_IS_NO;
            error.faults().to_vec()
        }
        Err(error) => return Err(error.into()),
    };
    report.field("safe", faults.is_empty());
    report.field("faults", faults);
    Ok(report)
}
