//! What can be queued on a stream, and what it is called in messages.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Handle;

use super::tensor::Claims;
use super::{DeviceTensor, Event, Stream};
use crate::error::{BoxedError, Error, Result};
use crate::tensor::{Tensor, View, ViewMut};

#[derive(Clone, Debug)]
pub(crate) enum WorkName {
    Kernel(Arc<str>),
    /// A kernel of a plan, which no line of the user's queued.
    Planned(Arc<str>),
    Record(Handle<Event>),
    Wait(Handle<Event>),
    Plain(&'static str),
}

impl fmt::Display for WorkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(name) | Self::Planned(name) => write!(f, "kernel {name:?}"),
            Self::Record(event) => write!(f, "the record of event {event}"),
            Self::Wait(event) => write!(f, "the wait for event {event}"),
            Self::Plain(text) => f.write_str(text),
        }
    }
}

/// What an operation is, where it runs, and the line that queued it.
#[derive(Clone, Debug)]
pub(crate) struct WorkLabel(Arc<LabelParts>);

#[derive(Debug)]
struct LabelParts {
    name: WorkName,
    stream: Option<Handle<Stream>>,
    origin: &'static Location<'static>,
}

impl WorkLabel {
    #[track_caller]
    pub fn new(name: WorkName, stream: Option<Handle<Stream>>) -> Self {
        Self(Arc::new(LabelParts { name, stream, origin: Location::caller() }))
    }
}

impl fmt::Display for WorkLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LabelParts { name, stream, origin } = &*self.0;
        match stream {
            Some(stream) => write!(f, "{name} on stream {stream}")?,
            None => write!(f, "{name} by the host")?,
        }
        match name {
            WorkName::Planned(_) => Ok(()),
            _ => write!(f, " ({}:{})", origin.file(), origin.line()),
        }
    }
}

pub(super) type Kernel = Box<dyn FnOnce(Vec<View<'_>>, Vec<ViewMut<'_>>) -> Result<()> + Send>;

/// Queues something on a driver's stream, given that and the address of each operand.
#[derive(Clone)]
pub(super) struct NativeLaunch(Arc<LaunchFn>);

type LaunchFn = dyn Fn(u64, &[u64]) -> Result<()> + Send + Sync;

impl NativeLaunch {
    /// `launch` may rely on the conditions of [`call`](Self::call).
    pub fn new(launch: impl Fn(u64, &[u64]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(launch))
    }

    /// # Safety
    ///
    /// The stream is alive, and the addresses are those of the operands that this was declared with. They and `self`
    /// last until the work is over.
    pub unsafe fn call(&self, stream: u64, addresses: &[u64]) -> Result<()> {
        (self.0)(stream, addresses)
    }
}

type DriverCalls = Box<dyn FnOnce(Option<&Error>) -> Result<()> + Send>;

pub(super) enum WorkKind {
    Upload(Tensor),
    Download(Box<dyn FnOnce(Vec<Tensor>) + Send>),
    /// Fills equal parts of the write: with the next read for each `true`, and with zeros for each `false`.
    Concat(Vec<bool>),
    Kernel(Kernel),
    Callback(Box<dyn FnOnce(Result<()>) + Send>),
    Pause(Duration),
    /// A command of a loaded plan, which claims no tensors and keeps its own failures. It takes this long on the
    /// simulator's clock, and is given the time at which it ends.
    Planned(Duration, Box<dyn FnOnce(Duration) + Send>),
    /// Work for an accelerator's own stream. It is instant unless `launch` is the user's code.
    Native {
        launch: NativeLaunch,
        is_instant: bool,
    },
    /// Calls of a driver, which are made even after the stream has failed, and are given that failure. They are
    /// instant if they never wait for the device.
    Driver {
        is_instant: bool,
        calls: DriverCalls,
    },
}

/// An operation, with its hold on the tensors that it uses.
pub(crate) struct Work {
    pub(super) claims: Claims,
    pub(super) kind: WorkKind,
}

impl Work {
    pub(super) fn new(reads: &[&DeviceTensor], writes: &[&DeviceTensor], kind: WorkKind) -> Self {
        Self { claims: Claims::new(reads, writes), kind }
    }

    /// Work that uses no tensor.
    pub(super) fn bare(kind: WorkKind) -> Self {
        Self { claims: Claims::default(), kind }
    }

    pub(super) fn kernel<const R: usize, const W: usize>(
        reads: [&DeviceTensor; R],
        writes: [&DeviceTensor; W],
        kernel: impl FnOnce([View<'_>; R], [ViewMut<'_>; W]) -> Result<(), BoxedError> + Send + 'static,
    ) -> Self {
        let kernel: Kernel = Box::new(|reads, writes| {
            let views = reads.try_into().ok().zip(writes.try_into().ok());
            let (reads, writes) = views.expect("there is a view for each tensor");
            kernel(reads, writes).map_err(Error::from_user)
        });
        Self::new(&reads, &writes, WorkKind::Kernel(kernel))
    }

    pub fn download(sources: &[&DeviceTensor], receive: impl FnOnce(Vec<Tensor>) + Send + 'static) -> Self {
        Self::new(sources, &[], WorkKind::Download(Box::new(receive)))
    }

    /// Copies `parts` one after another into `target`, which is as large as all. `None` is zeros.
    pub(super) fn concat<'a>(
        parts: impl IntoIterator<Item = Option<&'a DeviceTensor>>,
        target: &DeviceTensor,
    ) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let sources: Vec<_> = parts.iter().copied().flatten().collect();
        Self::new(&sources, &[target], WorkKind::Concat(parts.iter().map(Option::is_some).collect()))
    }

    pub(super) fn copy(source: &DeviceTensor, target: &DeviceTensor) -> Self {
        Self::concat([Some(source)], target)
    }
}
