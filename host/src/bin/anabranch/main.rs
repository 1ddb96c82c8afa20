//! The `anabranch` command: it parses arguments, calls the library and prints.

mod args;
mod compile;
mod data;
mod devices;
mod generate;
mod inputs;
mod inspect;
mod job;
mod loops;
mod pack;
mod paths;
mod plan;
mod report;
mod results;
mod run;
mod signals;
mod summary;
mod train;

use std::process::ExitCode;

use args::{Arguments, Command};
use clap::Parser;
use report::usage;

fn main() -> ExitCode {
    // Left alone, a limit on files' sizes kills the process halfway through a write. Caught, it is a full disk.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let message = error.to_string();
            return usage!("{}", message.trim().trim_start_matches("error: ")).print(true);
        }
        Err(error) => error.exit(),
    };
    let outcome = match &arguments.command {
        Command::Devices => Ok(devices::list()),
        Command::Inspect { model } => inspect::inspect(model),
        Command::Run(options) => run::run(options),
        Command::Generate(options) => generate::generate(options, arguments.json),
        Command::Plan(options) => plan::plan(options),
        Command::Compile(options) => compile::compile(options),
        Command::Pack(options) => pack::pack(options),
        Command::Train(options) => return job::train(options, arguments.json),
        Command::Verify { plan } => plan::verify(plan),
    };
    match outcome {
        Ok(report) => report.print(arguments.json),
        Err(failure) => failure.print(arguments.json),
    }
}
