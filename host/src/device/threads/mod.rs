//! Streams that are threads. On the CPU these do the work. In front of a driver's streams they do what no driver
//! can: run Rust, skip work after a failure, and hold it for a record that has yet to be made.

mod placement;
mod replay;
mod table;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use replay::Replayer;
use table::{Table, WorkerThread};
pub(super) use worker::{Replayable, Worker};

use super::backend::{DeviceId, EventHandle, Progress, Request, StreamHandle, Streams, Wait};
use super::host::EventRecord;
use super::work::WorkLabel;
use super::{EventFlags, Stream, StreamFlags};
use crate::error::{Result, failure};
use crate::sync::{Mutex, lock, thread};

pub(super) const STREAM_LIMIT: usize = 1024;
pub(super) const EVENT_LIMIT: usize = 1 << 20;

pub(super) struct Threads {
    device: DeviceId,
    epoch: Instant,
    table: Mutex<Table>,
    /// The threads of streams that were destroyed from the device's own work, which must not wait for them.
    unjoined: Mutex<Vec<WorkerThread>>,
}

impl Threads {
    pub fn new(device: DeviceId) -> Self {
        Self { device, epoch: Instant::now(), table: Mutex::new(Table::new()), unjoined: Mutex::default() }
    }

    /// As [`submit`](Self::submit), but an instant request is done by the caller if the stream's thread is idle.
    pub fn pass_through(&self, stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()> {
        lock(&self.table).submit(stream, label, request, Worker::run_or_push)
    }

    pub fn latest_record(&self, event: EventHandle) -> Result<Arc<EventRecord>> {
        lock(&self.table).latest_record(event)
    }

    pub fn worker_of(&self, stream: &Stream) -> Result<Arc<Worker>> {
        self.worker(stream.handle()?.get())
    }

    pub fn worker(&self, stream: StreamHandle) -> Result<Arc<Worker>> {
        lock(&self.table).worker(stream)
    }

    fn stop(&self, WorkerThread { worker, thread }: WorkerThread) -> Result<()> {
        worker.close();
        if self.device.is_current() {
            lock(&self.unjoined).push(WorkerThread { worker, thread });
            return Ok(());
        }
        _ = thread.join();
        worker.take_failure().map_or(Ok(()), Err)
    }

    fn join_finished(&self) {
        let finished: Vec<_> =
            lock(&self.unjoined).extract_if(.., |left| Arc::strong_count(&left.worker) == 1).collect();
        finished.into_iter().for_each(|finished| _ = finished.thread.join());
    }
}

impl Streams for Threads {
    fn create_stream(&self, _: i32, flags: StreamFlags) -> Result<StreamHandle> {
        self.join_finished();
        let worker = Arc::new(Worker::new(flags, self.epoch));
        let (device, own) = (self.device, Arc::clone(&worker));
        let thread = thread::Builder::new()
            .name("anabranch".to_owned())
            .spawn(move || device.enter(|| own.serve()))
            .map_err(|cause| failure!(Device, "no thread for a stream: {cause}").with_source(cause))?;
        // A thread allocates as it starts, which must not fall within a warm run that has no work for it.
        worker.sync(None);
        let added = lock(&self.table).add_stream(WorkerThread { worker, thread });
        added.or_else(|thread| self.stop(thread).and(Err(failure!(Device, "out of memory for a stream"))))
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        let thread = lock(&self.table).remove_stream(stream)?;
        self.stop(thread)
    }

    fn drain(&self, stream: StreamHandle) -> Result<()> {
        lock(&self.table).abandon_waits_of(stream)?;
        self.worker(stream)?.sync(None).into_done().map(drop)
    }

    fn create_event(&self, flags: EventFlags) -> Result<EventHandle> {
        lock(&self.table).add_event(flags.contains(EventFlags::FAST_SYNC))
    }

    fn destroy_event(&self, event: EventHandle) -> Result<()> {
        lock(&self.table).remove_event(event)
    }

    fn submit(&self, stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()> {
        lock(&self.table).submit(stream, label, request, Worker::push_task)
    }

    fn sync_stream(&self, stream: StreamHandle, wait: Wait) -> Result<Progress> {
        Ok(self.worker(stream)?.sync(wait.deadline()))
    }

    fn sync_event(&self, event: EventHandle, wait: Wait) -> Result<Progress> {
        Ok(self.latest_record(event)?.sync(wait.deadline()))
    }

    fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let times = self.latest_record(start)?.time().zip(self.latest_record(end)?.time());
        Ok(times.map(|(start, end)| end.saturating_sub(start)))
    }

    fn clear_failure(&self, stream: StreamHandle) -> Result<()> {
        self.worker(stream).map(|worker| drop(worker.take_failure()))
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let unjoined = std::mem::take(&mut *lock(&self.unjoined));
        for WorkerThread { thread, .. } in unjoined {
            if thread.thread().id() != thread::current().id() {
                _ = thread.join();
            }
        }
    }
}
