//! The part of a back end that queues work and waits for it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::{EventHandle, StreamHandle};
use crate::device::work::{Work, WorkLabel};
use crate::device::{EventFlags, StreamFlags};
use crate::error::{Error, Result, failure};
use crate::signal::deadline_after;

/// A device's streams and events. The [rules for every method](super) hold.
///
/// A stream keeps its first failure, and skips its kernels and copies until that is cleared.
pub(crate) trait Streams {
    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<StreamHandle>;
    /// Waits for the stream's work, and returns its failure. A wait for an event with no record fails, and so cannot
    /// hold this up. Called from the device's own work, it leaves the stream to end by itself.
    fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Waits as `destroy_stream` does but leaves the stream, which another thread is in a call with.
    fn drain(&self, stream: StreamHandle) -> Result<()>;
    fn create_event(&self, flags: EventFlags) -> Result<EventHandle>;
    /// Records and waits that are queued still hold, but for waits that have no record, which fail.
    fn destroy_event(&self, event: EventHandle) -> Result<()>;

    /// Queues the request. This runs none of the user's code, so the caller may hold a container's lock. Work is not
    /// left queued after a failure.
    fn submit(&self, stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()>;
    /// Waits for all that has been queued so far. An error is the driver's; that of the work is in the `Progress`.
    fn sync_stream(&self, stream: StreamHandle, wait: Wait) -> Result<Progress>;
    /// The same for the event's latest record, of which there is one.
    fn sync_event(&self, event: EventHandle, wait: Wait) -> Result<Progress>;
    /// The time between two timed events that were done; `None` if one has since been recorded again.
    fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;
    /// Lets a failed stream, which has been waited for, work again.
    fn clear_failure(&self, stream: StreamHandle) -> Result<()>;
    /// The clock that timeouts run on.
    fn now(&self) -> Duration;

    /// Lets go of the tensors of finished work, for a back end that does not do so as the work ends.
    fn retire(&self) {}
    /// The vendor's handle, for the user. Where there is no vendor, any number that tells it from the others.
    fn native_stream(&self, stream: StreamHandle) -> Result<u64> {
        Ok(stream.0)
    }
    /// The same for an event.
    fn native_event(&self, event: EventHandle) -> Result<u64> {
        Ok(event.0)
    }
}

pub(crate) enum Request {
    Work(Work),
    Record(EventHandle),
    /// Binds to the event's latest record, or if there is none, to its first.
    Wait {
        event: EventHandle,
        /// Whether the waiting stream fails too if the recording one had failed.
        shares_failure: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Wait {
    /// Only asks.
    Poll,
    /// Blocks, up to the timeout if there is one.
    Block(Option<Duration>),
}

impl Wait {
    /// When it gives up, on the real clock.
    pub fn deadline(self) -> Option<Instant> {
        match self {
            Self::Poll => Some(Instant::now()),
            Self::Block(timeout) => deadline_after(timeout),
        }
    }
}

/// How far a stream or an event has got.
pub(crate) enum Progress {
    Pending,
    /// With the failure of any work before it.
    Done(Option<Error>),
}

impl Progress {
    /// The outcome of a poll.
    pub fn into_done(self) -> Result<bool> {
        match self {
            Self::Pending => Ok(false),
            Self::Done(None) => Ok(true),
            Self::Done(Some(failure)) => Err(failure),
        }
    }

    /// The outcome of a wait for `what`.
    pub fn into_result(self, what: impl Display, timeout: Option<Duration>) -> Result<()> {
        let timed_out = || failure!(Timeout, "{what} was not done within {:?}", timeout.unwrap_or_default());
        self.into_done()?.then_some(()).ok_or_else(timed_out)
    }
}
