//! What is checked of the files that the command is given, before any work is done.

use std::path::Path;

use crate::report::Failure;

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Fails if `what` cannot be written to `path`.
pub fn check_output(path: Option<&Path>, what: &str, extension: &str) -> Result<(), Failure> {
    let Some(path) = path else { return Ok(()) };
    if !has_extension(path, extension) {
        return Err(Failure::usage(format_args!(
            "{what} written as .{extension}, so {} must end in that",
            path.display()
        )));
    }
    Ok(anabranch::check_writable(path)?)
}

/// Fails if writing `output` would lose one of `inputs`.
pub fn check_apart(output: Option<&Path>, inputs: &[impl AsRef<Path>]) -> Result<(), Failure> {
    let Some((output, real)) = output.and_then(|path| Some((path, path.canonicalize().ok()?))) else {
        return Ok(());
    };
    if inputs.iter().any(|input| input.as_ref().canonicalize().is_ok_and(|input| input == real)) {
        return Err(Failure::usage(format_args!(
            "{} is also an input; give the output another name",
            output.display()
        )));
    }
    Ok(())
}
