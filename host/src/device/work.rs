//! What can be queued on a stream, and what it is called in messages.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Handle;

use super::tensor::Claim;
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
pub(crate) struct WorkLabel(Arc<Caption>);

#[derive(Debug)]
struct Caption {
    name: WorkName,
    stream: Option<Handle<Stream>>,
    origin: &'static Location<'static>,
}

impl WorkLabel {
    #[track_caller]
    pub fn new(name: WorkName, stream: Option<Handle<Stream>>) -> Self {
        Self(Arc::new(Caption { name, stream, origin: Location::caller() }))
    }
}

impl fmt::Display for WorkLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Caption { name, stream, origin } = &*self.0;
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
    /// Fills equal parts of the write, each with the next read where it says so, and else with zeros.
    Join(Vec<bool>),
    Kernel(Kernel),
    Callback(Box<dyn FnOnce(Result<()>) + Send>),
    Pause(Duration),
    /// A piece of a loaded plan, which minds its own memory and failures. It takes about this long, and is
    /// told when it ends.
    Planned(Duration, Box<dyn FnOnce(Duration) + Send>),
    /// Work for an accelerator's own stream. It is instant unless the launcher is the user's code.
    Native {
        launch: NativeLaunch,
        is_instant: bool,
    },
    /// Calls of a driver, which are made even after a failure, and told of it. Those that never wait for the device
    /// are instant.
    Driver {
        is_instant: bool,
        calls: DriverCalls,
    },
}

/// An operation, with its hold on the tensors that it uses.
pub(crate) struct Work {
    pub(super) reads: Vec<Claim>,
    pub(super) writes: Vec<Claim>,
    pub(super) body: WorkKind,
}

impl Work {
    pub(super) fn new(reads: &[&DeviceTensor], writes: &[&DeviceTensor], body: WorkKind) -> Self {
        let claim = |tensors: &[&DeviceTensor]| tensors.iter().copied().map(Claim::on).collect();
        Self { reads: claim(reads), writes: claim(writes), body }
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

    /// The clone shares the elements until the host writes to them, which copies them first.
    pub(super) fn upload(source: &Tensor, target: &DeviceTensor) -> Self {
        Self::new(&[], &[target], WorkKind::Upload(source.clone()))
    }

    pub fn download(sources: &[&DeviceTensor], receive: impl FnOnce(Vec<Tensor>) + Send + 'static) -> Self {
        Self::new(sources, &[], WorkKind::Download(Box::new(receive)))
    }

    /// Copies `parts` one after another into `target`, which is as large as all. `None` is zeros.
    pub fn join<'a>(
        parts: impl IntoIterator<Item = Option<&'a DeviceTensor>>,
        target: &DeviceTensor,
    ) -> Self {
        let mut sources = Vec::new();
        let is_copied =
            parts.into_iter().map(|part| part.inspect(|&part| sources.push(part)).is_some()).collect();
        Self::new(&sources, &[target], WorkKind::Join(is_copied))
    }

    pub(super) fn callback(callback: impl FnOnce(Result<()>) + Send + 'static) -> Self {
        Self::new(&[], &[], WorkKind::Callback(Box::new(callback)))
    }

    pub(super) fn pause(duration: Duration) -> Self {
        Self::new(&[], &[], WorkKind::Pause(duration))
    }

    /// Each tensor, and whether it is written.
    pub(super) fn uses(&self) -> impl Iterator<Item = (&DeviceTensor, bool)> + Clone {
        let reads = self.reads.iter().map(|claim| (claim.tensor(), false));
        reads.chain(self.writes.iter().map(|claim| (claim.tensor(), true)))
    }

    /// Whether a tensor that is written is listed a second time.
    pub(super) fn aliases(&self) -> bool {
        let mentions = |write: &Claim| {
            self.uses().filter(|(tensor, _)| tensor.address() == write.tensor().address()).count()
        };
        self.writes.iter().any(|write| mentions(write) > 1)
    }
}
