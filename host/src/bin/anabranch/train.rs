//! `anabranch train`

use std::path::Path;
use std::sync::Arc;

use anabranch::command::mismatched_loss;
use anabranch::{
    Batches, CompileOptions, DeviceKind, Loss, Model, Optimizer, Progress, Recipe, TrainOptions, Trained,
};
use indicatif::ProgressBar;

use crate::args::{self, LossName, OptimizerName};
use crate::job::Job;
use crate::paths::{check_distinct, check_output};
use crate::report::{Failure, Report, counted, print_message, progress_bar, usage};
use crate::signals::{Signals, TERMINATED};
use crate::{data, results};

const PROGRESS: &str = "{wide_bar} {human_pos}/{human_len} steps, {msg}, {eta} left";

pub fn train(arguments: &args::Train, job: Option<&Job>) -> Result<Report, Failure> {
    let stop = Arc::default();
    let signals = Signals::catch(Arc::clone(&stop))?;
    let (is_root, ranks) =
        job.map_or((true, 1), |job| (job.communicator.rank() == 0, job.communicator.ranks()));
    if is_root {
        check_output(arguments.output.as_deref(), "the trained model is", "onnx")?;
        check_output(arguments.trace.trace.as_deref(), "a trace is", "json")?;
    }
    let device_args = job.map(|job| job.device_args(&arguments.device_args));
    let (mut compile, device) =
        device_args.as_ref().unwrap_or(&arguments.device_args).options(arguments.seed)?;
    if let Some(job) = job
        && arguments.device_args.streams.is_none()
        && device.kind() == DeviceKind::Cpu
    {
        compile = compile.streams(job.cores().min(device.default_streams()));
    }
    if arguments.device_loop || arguments.no_device_loop {
        compile = compile.device_loop(arguments.device_loop);
    }
    let model = Model::load(&arguments.model)?;
    model.check_trainable()?;
    if is_root {
        check_files_distinct(arguments, &model)?;
    }
    let loss = arguments.loss.map(|loss| match loss {
        LossName::CrossEntropy => Loss::CrossEntropy,
        LossName::Mse => Loss::MeanSquaredError,
    });
    let (samples, loss) = data::read(&model, &arguments.data, loss)?;
    let batch = data::batch_size(&model, &samples, arguments.batch.map(|batch| batch as usize), ranks)?;
    let recipe = recipe(arguments, loss)?;
    let batches =
        samples.batches(batch, arguments.epochs, (!arguments.no_shuffle).then_some(arguments.seed))?;
    let holdout = arguments.holdout.as_deref().filter(|_| is_root);
    let held_out =
        holdout.map(|path| held_out(&model, &recipe, path, batch.div_ceil(ranks), &compile)).transpose()?;
    if is_root {
        results::check(arguments, &model)?;
    }

    let total = batches.per_epoch() * arguments.epochs;
    let bar =
        if is_root { progress_bar(total, PROGRESS).with_message("compiling") } else { ProgressBar::hidden() };
    let shown = bar.clone();
    let show = move |Progress { steps, losses, .. }: Progress<'_>| {
        shown.set_position(steps);
        shown.set_message(format!("loss {:.4}", losses.iter().sum::<f32>() / losses.len() as f32));
    };
    let mut options = options(arguments, &batches).compile(compile.clone()).stop_when(stop).on_progress(show);
    if let Some(job) = job {
        options = options.ranks(Arc::clone(&job.communicator));
    }
    let trained = model.train(&recipe, batches, options);
    bar.finish_and_clear();
    let trained = trained.map_err(|error| {
        if let Some(trained) = error.trained().filter(|_| is_root) {
            let is_complete = trained.steps() >= total;
            return results::save_after_failure(arguments, trained, is_complete, error.clone().into());
        }
        if arguments.loss.is_none() && mismatched_loss(&error).is_some() {
            return usage!("{error}; the labels chose that loss, and --loss chooses another");
        }
        error.into()
    })?;

    let mut report = Report::default();
    report.describe_device(&device);
    if ranks > 1 {
        report.line("ranks", format_args!("{ranks}, sharing batches of {batch}"));
    }
    report.field("ranks", ranks);
    describe(&mut report, &trained, &recipe, total);
    if is_root {
        results::write(&mut report, arguments, &trained, trained.steps() >= total)?;
    }
    report.field("interrupted", trained.steps() < total);
    if trained.steps() < total {
        // The signal may have gone to another rank.
        report.status = signals.status().unwrap_or(TERMINATED);
    } else if let Some(batches) = held_out {
        let accuracy = trained.model().accuracy(&recipe, batches, &compile);
        let accuracy =
            accuracy.map_err(|cause| results::ensure_checkpoint(arguments, &trained, cause.into()))?;
        report.line("holdout", format_args!("{:.1}% right", 100.0 * accuracy));
        report.field("accuracy", accuracy);
    }
    Ok(report)
}

/// With `--overwrite`, the trained model may take the place of the original.
fn check_files_distinct(arguments: &args::Train, model: &Model) -> Result<(), Failure> {
    let inputs: Vec<_> =
        [&arguments.data].into_iter().chain(&arguments.holdout).chain(model.data_files()).collect();
    let (output, checkpoint, trace) =
        (arguments.output.as_ref(), arguments.checkpoint.as_ref(), arguments.trace.trace.as_ref());
    check_distinct([output, checkpoint, trace].into_iter().flatten(), &inputs)?;
    check_distinct(
        [output.filter(|_| !arguments.overwrite), checkpoint, trace].into_iter().flatten(),
        &[&arguments.model],
    )
}

/// The batches to count the accuracy on, if that can be done.
fn held_out(
    model: &Model,
    recipe: &Recipe,
    path: &Path,
    batch: usize,
    options: &CompileOptions,
) -> Result<Batches, Failure> {
    if recipe.loss() != Loss::CrossEntropy {
        return Err(usage!("--holdout counts the classes that are right, so it needs --loss cross-entropy",));
    }
    let (samples, _) = data::read(model, path, Some(recipe.loss()))?;
    let batch = data::batch_size(model, &samples, Some(batch), 1)?;
    let batches = samples.batches(batch, 1, None)?;
    let first_and_last = batches.clone().step_by((batches.per_epoch() as usize - 1).max(1));
    let checked = model
        .check_data(recipe, &samples, batch, options)
        .and_then(|()| model.accuracy(recipe, first_and_last, options));
    checked.map_err(|cause| usage!("{}: {cause}", path.display()))?;
    Ok(batches)
}

fn recipe(arguments: &args::Train, loss: Loss) -> Result<Recipe, Failure> {
    let optimizer = match (arguments.optimizer, arguments.momentum) {
        (OptimizerName::Sgd, momentum) => {
            Optimizer::sgd(arguments.lr.unwrap_or(0.01), momentum.unwrap_or(0.0))?
        }
        (OptimizerName::Adam, None) => Optimizer::adam(arguments.lr.unwrap_or(0.001))?,
        (OptimizerName::Adam, Some(_)) => return Err(usage!("--momentum is for --optimizer sgd")),
    };
    let mut recipe =
        arguments.frozen.iter().fold(Recipe::new(loss, optimizer), |recipe, pattern| recipe.freeze(pattern));
    recipe = arguments.trained.iter().fold(recipe, |recipe, pattern| recipe.train(pattern));
    if let Some(name) = &arguments.prediction {
        recipe = recipe.prediction(name);
    }
    Ok(recipe)
}

fn options(arguments: &args::Train, batches: &Batches) -> TrainOptions {
    let mut options = TrainOptions::new()
        .loss_window(batches.per_epoch())
        .resume(arguments.resume)
        .overwrite(arguments.overwrite);
    if arguments.random_weights {
        options = options.random_weights(arguments.seed);
    }
    if let Some(steps) = arguments.sink_size {
        options = options.sink_size(steps);
    }
    if let Some(steps) = arguments.checkpoint_every {
        options = options.checkpoint_every(steps);
    }
    if let Some(points) = arguments.trace.points() {
        options = options.trace(points);
    }
    if let Some(path) = &arguments.checkpoint {
        options = options.checkpoint(path);
    }
    if let Some(path) = arguments.checkpoint.as_ref().filter(|path| arguments.resume && !path.exists()) {
        print_message(format_args!(
            "note: {} does not exist yet, so training starts from the beginning",
            path.display()
        ));
    }
    options
}

fn describe(report: &mut Report, trained: &Trained, recipe: &Recipe, total: u64) {
    let (steps, resumed) = (trained.steps(), trained.resumed_steps());
    let step_us =
        (steps > resumed).then(|| trained.loop_time().as_secs_f64() * 1e6 / (steps - resumed) as f64);
    let form = trained.loop_form().map(|form| form.name());
    report.line("recipe", recipe);
    report.line("trains", counted(trained.parameters() as usize, "parameter"));
    report.line(
        "loop",
        format_args!("{}, computing on {}", form.unwrap_or("none"), counted(trained.streams(), "stream")),
    );
    if let Some(reason) = trained.fallback() {
        report.line("because", reason);
    }
    let earlier =
        if resumed > 0 { format!(", {resumed} of them from the checkpoint") } else { String::new() };
    let pace = step_us.map_or(String::new(), |step_us| format!("; {step_us:.1} µs each"));
    report.line("steps", format_args!("{steps} of {}{earlier}{pace}", total.max(steps)));
    if let Some(loss) = trained.loss() {
        report.line("loss", format_args!("{loss:.4}, the mean over the last epoch"));
    }
    report.field("parameters", trained.parameters());
    report.field("steps", steps);
    report.field("resumed_steps", resumed);
    report.field("loss", trained.loss());
    report.field("step_us", step_us);
    report.field("loop_form", form);
    report.field("fallback", trained.fallback());
    report.field("streams", trained.streams());
}
