//! The library's one error type.

use std::any::Any;
use std::fmt::{self, Debug, Display};
use std::io;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind};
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
    /// The flag to stop was set while a loop of the model was running.
    Stopped,
}

/// A failure, with a message that names its cause. Where that is another error, such as an [`io::Error`] or what
/// one's own kernel returned, [`source`](std::error::Error::source) gives it.
#[derive(Clone)]
pub struct Error(Box<Details>);

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// What `main` and `unwrap` print: the message, the kind, and the causes that the message leaves out.
impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}]", self.kind())?;
        // The message ends with that of the source itself.
        for cause in std::iter::successors(std::error::Error::source(self), |cause| cause.source()).skip(1) {
            write!(f, "\n  caused by: {cause}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_ref()?.0.as_deref()?)
    }
}

/// Boxed, so that a kernel's `Result` is one register.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<Source>>,
    /// Data for the caller, such as the work so far, of a type that only the module which failed knows.
    payload: Option<Arc<dyn Any + Send + Sync>>,
    faults: Vec<String>,
    smallest_arena_bytes: Option<u64>,
    step: Option<u32>,
}

// The source and the payload are only ever read.
impl UnwindSafe for Details {}
impl RefUnwindSafe for Details {}

/// A user's error may panic when it is dropped, which can happen on any of our threads.
struct Source(Option<BoxedError>);

impl Drop for Source {
    fn drop(&mut self) {
        _ = catch_unwind(AssertUnwindSafe(|| drop(self.0.take()))).map_err(panicked);
    }
}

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
        let mut error = Self::new(ErrorKind::DoesNotFit, message);
        error.0.smallest_arena_bytes = Some(smallest);
        error
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            source: None,
            payload: None,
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

    /// Keeps `cause` as the source. The message must already tell of it.
    pub(crate) fn with_source(mut self, cause: impl Into<BoxedError>) -> Self {
        self.0.source = Some(Arc::new(Source(Some(cause.into()))));
        self
    }

    pub(crate) fn io(cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, &cause).with_source(cause)
    }

    /// Input that a library's parser has refused.
    pub(crate) fn malformed(what: impl Display, cause: impl Into<BoxedError>) -> Self {
        let cause = cause.into();
        failure!(Invalid, "{what} ({cause})").with_source(cause)
    }

    pub(crate) fn with_payload(mut self, payload: impl Any + Send + Sync) -> Self {
        self.0.payload = Some(Arc::new(payload));
        self
    }

    pub(crate) fn payload<T: Any>(&self) -> Option<&T> {
        self.0.payload.as_ref()?.downcast_ref()
    }

    /// What users' code returned. One of our own errors keeps its kind.
    pub(crate) fn from_user(cause: BoxedError) -> Self {
        match cause.downcast() {
            Ok(own) => *own,
            Err(cause) => Self::new(ErrorKind::Kernel, &cause).with_source(cause),
        }
    }

    pub(crate) fn unsafe_plan(faults: Vec<String>) -> Self {
        let mut error = failure!(UnsafePlan, "the plan is unsafe: {}", faults.join("; "));
        error.0.faults = faults;
        error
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

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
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
        $crate::error::failure!(Invalid, $($message)*)
    };
}

macro_rules! unsupported {
    ($($message:tt)*) => {
        $crate::error::failure!(Unsupported, $($message)*)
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

pub(crate) use {ensure, failure, invalid, unsupported};

#[test]
fn the_source_outlives_context_and_clones_and_debug_reads_as_a_sentence() {
    use std::error::Error as _;

    let error = Error::io(io::Error::new(io::ErrorKind::NotFound, "it is gone")).about("m.onnx").clone();
    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(source.kind(), io::ErrorKind::NotFound);
    assert_eq!(format!("{error:?}"), "m.onnx: it is gone [Io]");
    assert!(
        Error::from_user("x".parse::<u8>().unwrap_err().into())
            .source()
            .unwrap()
            .is::<std::num::ParseIntError>()
    );

    let nested = Error::malformed("not a model", error);
    assert_eq!(format!("{nested:?}"), "not a model (m.onnx: it is gone) [Invalid]\n  caused by: it is gone");
}
