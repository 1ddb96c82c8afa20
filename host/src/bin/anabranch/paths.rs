//! What is checked of the files that the command is given, before any work is done.

use std::path::Path;

use anabranch::command::is_same_file;

use crate::report::{Failure, usage};

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Fails if `what` cannot be written to `path`.
pub fn check_output(path: Option<&Path>, what: &str, extension: &str) -> Result<(), Failure> {
    let Some(path) = path else { return Ok(()) };
    if !has_extension(path, extension) {
        return Err(usage!("{what} written as .{extension}, so {} must end in that", path.display()));
    }
    Ok(anabranch::command::check_writable(path, 0)?)
}

/// Fails if writing one of `outputs` would lose one of `inputs`, or another of them.
pub fn check_distinct(
    outputs: impl IntoIterator<Item = impl AsRef<Path>>,
    inputs: &[impl AsRef<Path>],
) -> Result<(), Failure> {
    let outputs = Vec::from_iter(outputs);
    for (number, output) in outputs.iter().map(AsRef::as_ref).enumerate() {
        if inputs.iter().any(|input| is_same_file(input.as_ref(), output)) {
            return Err(usage!("{} is also an input; give the output another name", output.display()));
        }
        if let Some(other) =
            outputs[..number].iter().map(AsRef::as_ref).find(|other| is_same_file(other, output))
        {
            return Err(usage!(
                "{} and {} are the same file, and each output needs a file of its own",
                other.display(),
                output.display()
            ));
        }
    }
    Ok(())
}
