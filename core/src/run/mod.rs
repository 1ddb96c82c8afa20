//! Replays a verified plan on a [`Driver`]. Nothing here can panic.

#![deny(clippy::indexing_slicing)]

mod arena;
mod arenas;
mod compiled;
mod controls;
mod cursor;
mod executor;
mod pipeline;

use core::task::Poll;

pub use arena::Arena;
pub use arenas::{Arenas, ArenasError};
pub use compiled::CompiledCursor;
pub use controls::Controls;
pub use cursor::{Cursor, Flag, Step};
pub use executor::{Executor, PipelinedExecutor};

use crate::ids::{EventId, KernelId, StreamId};
use crate::plan::TracePoint;

/// Whatever runs kernels. No method may block on another stream.
///
/// - A driver that runs each kernel to its end needs only [`launch`](Self::launch).
/// - One whose engines work in the background adds [`poll`](Self::poll).
/// - One with queues and events of its own leaves `poll` ready, and queues [`record`](Self::record) and
///   [`wait`](Self::wait). An [`Executor`] issues each record before its wait. In a pipelined plan an event can be
///   several records ahead, and have several waits: waiting for its latest record is safe, but a wait must not clear it.
pub trait Driver {
    /// Why a call failed.
    type Error;

    /// Starts `kernel` on `stream`.
    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), Self::Error>;

    /// Whether `stream` is ready for its next command, or for its end.
    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), Self::Error>> {
        let _ = stream;
        Poll::Ready(Ok(()))
    }

    /// Called when `stream` has raised `event`.
    fn record(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        let _ = (stream, event);
        Ok(())
    }

    /// Called when `stream` has taken a record of `event`, and so not if that would be from before the first step.
    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        let _ = (stream, event);
        Ok(())
    }

    /// Called in a loop when `stream` enters the step with this number, counting from 0 in each launch. The
    /// stream's launches belong to that step until the next call. In a pipelined plan, a stream can go back and forth
    /// between steps.
    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), Self::Error> {
        let _ = (stream, step);
        Ok(())
    }

    /// Whether the fetch that `stream` has just run found no batch. Saying so also cancels a loop cleanly.
    fn has_ended(&mut self, stream: StreamId) -> Result<bool, Self::Error> {
        let _ = stream;
        Ok(false)
    }

    /// Called when `stream` passes a trace point.
    fn trace(&mut self, stream: StreamId, point: TracePoint) -> Result<(), Self::Error> {
        let _ = (stream, point);
        Ok(())
    }
}
