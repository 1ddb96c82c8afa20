//! What a simulator is told, and what it answers.

use crate::graph::Region;
use crate::resources::{Handle, StaleHandle};
use crate::storage::CapacityError;

/// The type of a simulated stream's handle.
#[derive(Debug)]
pub enum Stream {}

/// The type of a simulated event's handle.
#[derive(Debug)]
pub enum Event {}

/// The type of a simulated buffer's handle.
#[derive(Debug)]
pub enum Buffer {}

/// An operation's declaration that it reads or writes some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    pub(super) buffer: Handle<Buffer>,
    pub(super) region: Region,
    pub(super) is_write: bool,
}

impl Use {
    /// It reads `region`.
    pub const fn read(buffer: Handle<Buffer>, region: Region) -> Self {
        Self { buffer, region, is_write: false }
    }

    /// It writes `region`, and may read it.
    pub const fn write(buffer: Handle<Buffer>, region: Region) -> Self {
        Self { buffer, region, is_write: true }
    }
}

/// Something that the host can query or wait for. Make one with `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// All that is queued on a stream.
    Stream(Handle<Stream>),
    /// An event's latest record.
    Event(Handle<Event>),
}

impl From<Handle<Stream>> for Goal {
    fn from(stream: Handle<Stream>) -> Self {
        Self::Stream(stream)
    }
}

impl From<Handle<Event>> for Goal {
    fn from(event: Handle<Event>) -> Self {
        Self::Event(event)
    }
}

/// A launch, record or wait whose turn has come. Whoever receives it does its work at once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Turn<L> {
    /// What it was called when it was queued.
    pub label: L,
    /// Where it runs.
    pub stream: Handle<Stream>,
    /// When it starts on the virtual clock.
    pub start: u64,
    /// When it ends.
    pub finish: u64,
}

/// How many things exist; all zero once a program has cleaned up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Streams not yet destroyed.
    pub streams: usize,
    /// Events not yet destroyed.
    pub events: usize,
    /// Buffers not yet freed.
    pub buffers: usize,
}

/// Why a simulator's call failed. Operations are named by their labels. A race, a deadlock or a loss halts
/// the device, and every later call fails in the same way.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum SimError<L> {
    /// `first` and `second` use the same bytes of `buffer`, one writes, and nothing orders them.
    #[error("race on buffer {buffer}: nothing orders {first} and {second}")]
    Race { first: L, second: L, buffer: Handle<Buffer> },
    /// `wait` needs `record`, which is queued behind `blocker`, and that can never end either.
    #[error("deadlock: {wait} needs {record}, which is queued behind {blocker}")]
    Deadlock { wait: L, record: L, blocker: L },
    /// The host waits for work that is held by `wait`, whose event has no record.
    #[error("deadlock: the host waits for {wait}, and nothing has recorded that event")]
    NeverRecorded { wait: L },
    /// The device was lost on request.
    #[error("the device is lost")]
    Lost,
    /// The driver `call` with this number failed on request.
    #[error("driver call {call} failed, as the simulator was told to make it")]
    Injected { call: u64 },
    /// The virtual clock reached the timeout first.
    #[error("timed out")]
    Timeout,
    /// The host waited for an event that has no record.
    #[error("the event has not been recorded")]
    Unrecorded,
    /// The host freed or used a buffer that queued work uses.
    #[error("queued work uses the buffer")]
    InUse,
    /// A use runs to byte `end` of a buffer that has only `bytes`.
    #[error("a use runs to byte {end} of a buffer that has only {bytes}")]
    OutOfBounds { end: u64, bytes: u64 },
    /// A stream, event or buffer no longer exists.
    #[error(transparent)]
    Stale(#[from] StaleHandle),
    /// One of the simulator's tables is full.
    #[error(transparent)]
    Full(#[from] CapacityError),
}
