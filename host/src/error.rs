//! The library's one error type.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// An error of the named kind.
macro_rules! failure {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)*))
    };
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A model, graph, input or option is malformed, does not match, or is past a limit.
    Invalid,
    /// A valid model needs an operator, type or attribute that Anabranch lacks.
    Unsupported,
    /// The verifier rejected a plan; see [`Error::faults`].
    UnsafePlan,
    /// No plan fits the memory limit; see [`Error::smallest_arena_bytes`].
    DoesNotFit,
    /// The device is missing, is out of memory, streams or events, or failed.
    Device,
    /// A user's kernel, callback or test returned an error or panicked.
    Kernel,
    /// The loss is no longer a finite number.
    Diverged,
    /// A wait reached its timeout. What it waited for goes on.
    Timeout,
    /// The stream, event, array or queue has been destroyed or closed.
    Closed,
    /// A queue is empty, and its producer has said that no more will come.
    EndOfData,
    /// What fills a queue has failed.
    Producer,
    /// Queued work or a loaded plan is using the thing.
    Busy,
    /// The simulator found two operations on one tensor that nothing orders.
    Race,
    /// Streams wait for each other, or for a record that never comes.
    Deadlock,
    /// A step failed earlier, and the state that it was updating has been neither set nor reset since.
    HalfUpdated,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Boxed, so that a kernel's `Result` is one register.
#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    partial_result: Option<PartialResult>,
    faults: Vec<String>,
    smallest_arena_bytes: Option<u64>,
    step: Option<u32>,
}

/// What the work had come to, of a type that only the module which failed knows. Nothing changes it.
#[derive(Clone, Debug)]
struct PartialResult(Arc<dyn Any + Send + Sync>);

impl std::panic::UnwindSafe for PartialResult {}
impl std::panic::RefUnwindSafe for PartialResult {}

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a kernel of one's own returns it: `?` works on whatever implements `Error`, and
/// `Err("why".into())` makes one.
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// For [`ErrorKind::UnsafePlan`], a sentence for each of the first hundred faults.
    pub fn faults(&self) -> &[String] {
        &self.0.faults
    }

    /// For [`ErrorKind::DoesNotFit`], the smallest arena that was found. A limit of that many bytes is met.
    pub fn smallest_arena_bytes(&self) -> Option<u64> {
        self.0.smallest_arena_bytes
    }

    /// For a launch of several steps, the one that failed, counting from 0. The steps before it ran.
    pub fn step(&self) -> Option<u32> {
        self.0.step
    }

    pub(crate) fn does_not_fit(message: impl Display, smallest: u64) -> Self {
        Self(Box::new(Details {
            smallest_arena_bytes: Some(smallest),
            ..*Self::new(ErrorKind::DoesNotFit, message).0
        }))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            partial_result: None,
            faults: Vec::new(),
            smallest_arena_bytes: None,
            step: None,
        }))
    }

    /// Puts `subject` in front of the message.
    #[cold]
    pub(crate) fn about(mut self, subject: impl Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Says which step of a launch failed.
    pub(crate) fn in_step(mut self, step: u32) -> Self {
        self.0.step = Some(step);
        self.about(format_args!("step {step} of the launch"))
    }

    pub(crate) fn io(cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, cause)
    }

    pub(crate) fn with_partial_result(mut self, result: impl Any + Send + Sync) -> Self {
        self.0.partial_result = Some(PartialResult(Arc::new(result)));
        self
    }

    pub(crate) fn partial_result<T: Any>(&self) -> Option<&T> {
        self.0.partial_result.as_ref()?.0.downcast_ref()
    }

    /// What users' code returned. One of our own errors keeps its kind.
    pub(crate) fn from_user(cause: BoxedError) -> Self {
        cause.downcast().map_or_else(|cause| Self::new(ErrorKind::Kernel, cause), |own| *own)
    }

    pub(crate) fn unsafe_plan(faults: Vec<String>) -> Self {
        let error =
            Self::new(ErrorKind::UnsafePlan, format_args!("the plan is unsafe: {}", faults.join("; ")));
        Self(Box::new(Details { faults, ..*error.0 }))
    }
}

/// An error of one's own, as a test on the [simulator](crate::Simulation) may return. Ours keep their kinds.
impl From<BoxedError> for Error {
    fn from(cause: BoxedError) -> Self {
        Self::from_user(cause)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new(ErrorKind::Kernel, message)
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::new(ErrorKind::Kernel, message)
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::io(cause)
    }
}

/// Turns a panic in `work` into an error. This never unwinds.
#[inline(always)]
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(panicked(payload)))
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let error = failure!(Kernel, "it panicked: {}", panic_message(&*payload).unwrap_or("with no message"));
    // Dropping a payload runs users' code, which may panic with another such payload, without end.
    if let Err(next) = catch_unwind(AssertUnwindSafe(|| drop(payload)))
        && panic_message(&*next).is_none()
    {
        std::mem::forget(next);
    }
    error
}

fn panic_message(payload: &(dyn Any + Send)) -> Option<&str> {
    payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied())
}

pub(crate) trait Context {
    /// Puts what was being worked on in front of the message.
    fn context<D: Display>(self, subject: impl FnOnce() -> D) -> Self;
}

impl<T> Context for Result<T> {
    #[inline]
    fn context<D: Display>(self, subject: impl FnOnce() -> D) -> Self {
        self.map_err(|error| error.about(subject()))
    }
}

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::Invalid, format_args!($($message)*))
    };
}

macro_rules! unsupported {
    ($($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::Unsupported, format_args!($($message)*))
    };
}

/// Returns an `invalid!` error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)*));
        }
    };
}

pub(crate) use ensure;
pub(crate) use failure;
pub(crate) use invalid;
pub(crate) use unsupported;
