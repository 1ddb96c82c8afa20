//! What a subcommand has to say, for a person and as JSON.

use std::fmt::Display;
use std::io::{ErrorKind as IoErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch::{Device, Error, ErrorKind, Executable, Plan, RegionUse};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value, json};

pub const ANSWER_IS_NO: u8 = 1;
pub const BAD_INPUT: u8 = 2;
const RUN_FAILED: u8 = 3;

#[derive(Default)]
pub struct Report {
    lines: Vec<(String, String)>,
    fields: Map<String, Value>,
    pub status: u8,
    /// Whether the lines go to standard error, since the result itself is on standard output.
    pub is_aside: bool,
}

/// "1 wait", "2 waits".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Report {
    pub fn line(&mut self, label: &str, text: impl Display) {
        self.lines.push((label.to_owned(), text.to_string()));
    }

    pub fn field(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.to_owned(), value.into());
    }

    pub fn describe_device(&mut self, device: &Device) {
        self.line("device", format_args!("{} ({})", device.name(), device.description()));
        self.field("device", device.name());
    }

    pub fn describe_segments(&mut self, executable: &Executable) {
        let segments = executable.segments().count().max(1);
        if segments > 1 {
            self.line("segments", format_args!("{segments}, of which the costliest follows"));
        }
        self.field("segments", segments);
    }

    pub fn describe_plan(&mut self, plan: &Plan) {
        let kernels = counted(plan.kernels(), "kernel");
        let streams = counted(plan.streams(), "stream");
        let waits = counted(plan.waits(), "wait");
        let events = counted(plan.events(), "event");
        self.line("plan", format_args!("{kernels} on {streams}, {waits} on {events}; proved safe"));
        let commands = plan.verified().plan();
        if commands.is_pipelined() {
            let steps = counted(commands.steps_in_flight() as usize, "step");
            self.line("loop", format_args!("pipelined, with {steps} in flight"));
        } else if plan.is_loop() {
            self.line("loop", if plan.prefetches() { "sunk with prefetch" } else { "sunk" });
        }
        let against_bound = match plan.lower_bound_bytes() {
            Some(bound) if bound == plan.arena_bytes() => ", which is the lower bound".to_owned(),
            Some(bound) => format!(
                ", {:.2}× the lower bound of {}",
                plan.arena_bytes() as f64 / bound as f64,
                ByteSize(bound)
            ),
            None => String::new(),
        };
        self.line("arena", format_args!("{}{against_bound}", ByteSize(plan.arena_bytes())));
        self.describe_regions(plan);
        self.field("kernels", plan.kernels());
        self.field("streams", plan.streams());
        self.field("events", plan.events());
        self.field("waits", plan.waits());
        self.field("arena_bytes", plan.arena_bytes());
        if let Some(bound) = plan.lower_bound_bytes() {
            self.field("lower_bound_bytes", bound);
            self.field("optimal", plan.is_optimal());
        }
    }

    fn describe_regions(&mut self, plan: &Plan) {
        let mut regions = Vec::new();
        for RegionUse { name, capacity_bytes, arena_bytes, .. } in plan.regions() {
            self.line(
                "region",
                format_args!("{name:?}: {} of {}", ByteSize(arena_bytes), ByteSize(capacity_bytes)),
            );
            regions.push(json!({"name": name, "capacity": capacity_bytes, "arena_bytes": arena_bytes}));
        }
        if !regions.is_empty() {
            self.field("regions", regions);
        }
    }

    pub fn print(self, as_json: bool) -> ExitCode {
        let width = self.lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        let text = match as_json {
            true => format!("{}\n", Value::Object(self.fields)),
            false => self.lines.iter().map(|(label, text)| format!("{label:width$}  {text}\n")).collect(),
        };
        if self.is_aside && !as_json {
            print_message(text.trim_end());
        } else if let Err(failure) = unless_pipe_closed(std::io::stdout().write_all(text.as_bytes())) {
            return failure.print(false);
        }
        self.status.into()
    }
}

/// Takes the outcome of printing a result. A reader that has had enough is no failure.
pub fn unless_pipe_closed(printed: std::io::Result<()>) -> Result<(), Failure> {
    match printed {
        Err(cause) if cause.kind() != IoErrorKind::BrokenPipe => {
            Err(Failure::new(RUN_FAILED, format_args!("cannot print the result: {cause}")))
        }
        _ => Ok(()),
    }
}

/// A bar that shows only on a terminal, and leaves nothing behind.
pub fn progress_bar(len: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear)
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Keeps a rank from repeating what rank 0 prints.
#[cfg(feature = "mpi")]
pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

/// Prints a line on standard error, if that can be written.
pub fn print_message(message: impl Display) {
    if !IS_QUIET.load(Ordering::Relaxed) {
        _ = writeln!(std::io::stderr(), "{message}");
    }
}

/// A [`Failure`] of bad usage or input, with a message as for `format!`.
macro_rules! usage {
    ($($message:tt)*) => {
        $crate::report::Failure::new($crate::report::BAD_INPUT, format_args!($($message)*))
    };
}

pub(crate) use usage;

pub struct Failure {
    pub status: u8,
    message: String,
    /// What the JSON has beside `error`.
    fields: Map<String, Value>,
}

impl Failure {
    pub fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: message.to_string(), fields: Map::new() }
    }

    /// Adds where the work so far is kept.
    pub fn with_checkpoint(mut self, path: &Path, steps: u64) -> Self {
        self.message +=
            &format!("; the state after {} is in {}", counted(steps as usize, "step"), path.display());
        self.fields.insert("checkpoint".to_owned(), path.display().to_string().into());
        self
    }

    pub fn with_advice(self, advice: &str) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    /// Adds a second failure.
    pub fn and(self, other: Self) -> Self {
        Self { message: format!("{}; {}", self.message, other.message), ..self }
    }

    #[cfg(feature = "mpi")]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { message: format!("rank {rank}: {}", self.message), ..self }
    }

    pub fn print(mut self, as_json: bool) -> ExitCode {
        print_message(format_args!("error: {}", self.message));
        if as_json {
            self.fields.insert("error".to_owned(), self.message.into());
            _ = writeln!(std::io::stdout(), "{}", Value::Object(self.fields));
        }
        self.status.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io | ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::UnsafePlan => BAD_INPUT,
            ErrorKind::DoesNotFit => ANSWER_IS_NO,
            _ => RUN_FAILED,
        };
        let mut failure = Self::new(status, &error);
        if let Some(bytes) = error.smallest_arena_bytes() {
            failure.fields.insert("arena_bytes".to_owned(), bytes.into());
        }
        failure
    }
}
