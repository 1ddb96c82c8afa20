//! `anabranch plan` and `anabranch verify`

use std::path::Path;

use anabranch::{Device, ErrorKind, KernelGraph, Model, Plan};

use crate::paths::{self, has_extension};
use crate::report::{ANSWER_IS_NO, Failure, Report, counted};
use crate::{args, inputs};

pub fn plan(arguments: &args::Plan) -> Result<Report, Failure> {
    let is_model = !["json", "plan"].iter().any(|extension| has_extension(&arguments.source, extension));
    for path in &arguments.outputs {
        check_output(path, is_model)?;
    }
    paths::check_distinct(&arguments.outputs, &[&arguments.source])?;
    let compile_args = &arguments.compile_args;
    let mut report = Report::default();
    if !is_model {
        if !compile_args.dims.is_empty() || !compile_args.inputs.is_empty() {
            return Err(Failure::usage("--dim and --input apply to models, not to kernel graphs"));
        }
        let device = Device::open(&compile_args.device_args.device)?;
        let graph = KernelGraph::load(&arguments.source)?;
        let streams = compile_args
            .device_args
            .streams
            .map_or(device.default_streams().max(graph.streams_needed()), usize::from);
        return finish(
            report,
            &graph.plan_within(streams, compile_args.device_args.memory_limit.unwrap_or(u64::MAX))?,
            "in the graph's units of cost",
            arguments,
        );
    }
    let options = compile_args.options(0)?;
    let model = Model::load(&arguments.source)?;
    paths::check_distinct(
        &arguments.outputs,
        &inputs::files(&arguments.source, &model, &compile_args.inputs),
    )?;
    let executable = model.compile(&options.inputs(&inputs::read(&model, &compile_args.inputs)?))?;
    report.describe_device(executable.device());
    for path in arguments.outputs.iter().filter(|path| has_extension(path, "onnx")) {
        let dims: Vec<_> = compile_args.dims.iter().map(|(name, len)| (name.as_str(), *len)).collect();
        model.with_dims(&dims)?.simplified()?.save(path)?;
    }
    finish(report, executable.plan(), "ns, roughly estimated", arguments)
}

fn check_output(path: &Path, is_model: bool) -> Result<(), Failure> {
    let mut extensions = ["json", "plan", "h", "rs", "svg"].into_iter().chain(is_model.then_some("onnx"));
    let Some(extension) = extensions.find(|extension| has_extension(path, extension)) else {
        return Err(Failure::usage(format_args!(
            "cannot write {}: a plan is .json or .plan, its ids are .h or .rs, its picture is .svg, and only a model gives .onnx",
            path.display()
        )));
    };
    paths::check_output(Some(path), "plans are", extension)
}

fn finish(mut report: Report, plan: &Plan, unit: &str, arguments: &args::Plan) -> Result<Report, Failure> {
    report.describe_plan(plan);
    report.line("makespan", format_args!("{} {unit}", plan.makespan().unwrap_or(0)));
    report.field("makespan", plan.makespan());
    for path in &arguments.outputs {
        if !has_extension(path, "onnx") {
            plan.save(path)?;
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
