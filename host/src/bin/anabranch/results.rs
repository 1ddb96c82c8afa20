//! The files that `train` leaves: what it was asked for, and otherwise a checkpoint that keeps the work.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anabranch::{Model, Trained};

use crate::report::{Failure, Report, print_message, usage};
use crate::{args, run};

/// Fails if the trained model could not be written, whatever its weights come to.
pub fn check(arguments: &args::Train, model: &Model) -> Result<(), Failure> {
    let Some(path) = &arguments.output else {
        if arguments.checkpoint.is_none() {
            print_message(
                "note: with neither --output nor --checkpoint, the trained weights will not be saved",
            );
        }
        return Ok(());
    };
    if !arguments.overwrite && anabranch::command::is_checkpoint(path) {
        return Err(usage!("{} holds a checkpoint; give --overwrite to replace it", path.display()));
    }
    let file = model.simplified_for_training().and_then(|model| model.to_onnx());
    let file = file.map_err(|cause| usage!("cannot write {}: {cause}", path.display()))?;
    Ok(anabranch::command::check_writable(path, file.len() as u64)?)
}

/// Tries every file before it reports a failure.
pub fn write(
    report: &mut Report,
    arguments: &args::Train,
    trained: &Trained,
    is_complete: bool,
) -> Result<(), Failure> {
    let mut outcome = Ok(());
    if let Some(path) = arguments.output.as_ref().filter(|_| is_complete) {
        let saved = save_model(trained, path);
        outcome = saved.map_err(|cause| ensure_checkpoint(arguments, trained, cause.into()));
        report.line("wrote", path.display());
    }
    let mut checkpoint = trained.checkpoint().map(Path::to_owned);
    if !is_complete && checkpoint.is_none() {
        checkpoint = Some(write_emergency_checkpoint(arguments, trained)?);
    }
    if let Some(path) = checkpoint {
        report.line("wrote", path.display());
        report.field("checkpoint", path.display().to_string());
        if !is_complete {
            report.line(
                "stopped",
                format_args!("by a signal; go on with --checkpoint {} --resume", path.display()),
            );
        }
    }
    let trace = arguments.trace.trace.as_ref().zip(trained.trace());
    outcome.and(trace.map_or(Ok(()), |(path, trace)| run::save_trace(report, trace, path)))
}

fn save_model(trained: &Trained, path: &Path) -> anabranch::Result<()> {
    trained.model().simplified_for_training()?.save(path)
}

/// After `train` has failed. If only its last checkpoint did, the trained model is still written.
pub fn save_after_failure(
    arguments: &args::Train,
    trained: &Trained,
    is_complete: bool,
    mut failure: Failure,
) -> Failure {
    if let Some(path) = arguments.output.as_ref().filter(|_| is_complete) {
        failure = failure.and(match save_model(trained, path) {
            Ok(()) => usage!("the trained model is in {}", path.display()),
            Err(cause) => cause.into(),
        });
    }
    ensure_checkpoint(arguments, trained, failure)
}

/// Makes sure that the last good state is in a file, and adds that file's name to `failure`.
pub fn ensure_checkpoint(arguments: &args::Train, trained: &Trained, failure: Failure) -> Failure {
    if trained.steps() == 0 {
        return failure;
    }
    match trained
        .checkpoint()
        .map_or_else(|| write_emergency_checkpoint(arguments, trained), |path| Ok(path.to_owned()))
    {
        Ok(path) => failure.with_checkpoint(&path, trained.steps()),
        Err(cause) => failure.and(cause),
    }
}

/// Writes a checkpoint under a free name: beside the output or the model, or where that disk is full, in the working or the
/// temporary folder.
fn write_emergency_checkpoint(arguments: &args::Train, trained: &Trained) -> Result<PathBuf, Failure> {
    let beside = arguments.output.as_ref().unwrap_or(&arguments.model);
    let name = Path::new(beside.file_name().unwrap_or_default());
    let save = |like: &Path| {
        let path = reserve_name(like).map_err(anabranch::Error::from)?;
        trained.save_checkpoint(&path).inspect_err(|_| _ = std::fs::remove_file(&path)).map(|()| path)
    };
    save(beside)
        .or_else(|cause| save(name).or_else(|_| save(&std::env::temp_dir().join(name))).map_err(|_| cause))
        .map_err(|cause| usage!("the weights could not be kept anywhere: {cause}"))
}

/// Creates `NAME.interrupted.safetensors`, or the first of `NAME.interrupted-2.safetensors` and so on that is free.
fn reserve_name(like: &Path) -> std::io::Result<PathBuf> {
    let (mut path, mut number) = (like.with_extension("interrupted.safetensors"), 1);
    loop {
        match File::create_new(&path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|_| path),
        }
        path = like.with_extension(format!("interrupted-{number}.safetensors"));
    }
}
