//! Streams that are threads. On the CPU these do the work. In front of a driver's streams they do what no driver
//! can: run Rust, skip work after a failure, and hold it for a record that has yet to be made.

mod replay;
mod table;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use replay::{KernelLauncher, Replayer};
use table::{Table, WorkerThread};
pub(super) use worker::{Replayable, Worker};

use super::backend::{DeviceId, Progress, Raw, Request, Resource};
use super::host::EventRecord;
use super::work::WorkLabel;
use super::{EventFlags, Stream, StreamFlags};
use crate::error::{Result, failure};
use crate::sync::{Mutex, lock, thread};

pub(super) const STREAM_LIMIT: usize = 1024;
pub(super) const EVENT_LIMIT: usize = 1 << 20;

pub(super) struct Threads {
    pub epoch: Instant,
    lanes: Mutex<Table>,
    /// Streams that were destroyed from a stream's thread, which must not wait for one.
    leaving: Mutex<Vec<WorkerThread>>,
}

impl Threads {
    pub fn new() -> Self {
        Self { epoch: Instant::now(), lanes: Mutex::new(Table::new()), leaving: Mutex::default() }
    }

    /// The thread works for `device`.
    pub fn create_stream(&self, device: DeviceId, flags: StreamFlags) -> Result<Raw> {
        self.join_finished();
        let lane = Arc::new(Worker::new(flags, self.epoch));
        let own = Arc::clone(&lane);
        let thread = thread::Builder::new()
            .name("anabranch".to_owned())
            .spawn(move || device.enter(|| own.work()))
            .map_err(|cause| failure!(Device, "no thread for a stream: {cause}"))?;
        lane.wait_for_start();
        let added = lock(&self.lanes).add_stream(WorkerThread { lane, thread });
        added.or_else(|worker| {
            self.dismiss(device, worker).and(Err(failure!(Device, "out of memory for a stream")))
        })
    }

    pub fn destroy_stream(&self, device: DeviceId, stream: Raw) -> Result<()> {
        let worker = lock(&self.lanes).remove_stream(stream)?;
        self.dismiss(device, worker)
    }

    pub fn drain(&self, stream: Raw) -> Result<()> {
        lock(&self.lanes).abandon_needs(stream)?;
        self.lane(stream)?.sync(None).into_done().map(drop)
    }

    pub fn create_event(&self, flags: EventFlags) -> Result<Raw> {
        lock(&self.lanes).add_event(flags.contains(EventFlags::FAST_SYNC))
    }

    pub fn destroy_event(&self, event: Raw) -> Result<()> {
        lock(&self.lanes).remove_event(event)
    }

    /// Leaves the request to the stream's thread.
    pub fn submit(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()> {
        lock(&self.lanes).submit(stream, label, request, |lane, task| lane.push_task(task))
    }

    /// As [`submit`](Self::submit), but what takes no time is done here and now if the thread has nothing left.
    pub fn pass_through(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()> {
        lock(&self.lanes).submit(stream, label, request, Worker::run_or_push)
    }

    pub fn progress(&self, goal: Resource, deadline: Option<Instant>) -> Result<Progress> {
        match goal {
            Resource::Event(event) => {
                let record = self.latest_record(event)?;
                record.wait(deadline);
                Ok(record.progress())
            }
            _ => self.lane(goal.raw()).map(|lane| lane.sync(deadline)),
        }
    }

    pub fn latest_record(&self, event: Raw) -> Result<Arc<EventRecord>> {
        lock(&self.lanes).latest_record(event)
    }

    pub fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        let times = self.latest_record(start)?.time().zip(self.latest_record(end)?.time());
        Ok(times.map(|(start, end)| end.saturating_sub(start)))
    }

    pub fn lane(&self, stream: Raw) -> Result<Arc<Worker>> {
        lock(&self.lanes).lane(stream)
    }

    pub fn workers_of(&self, streams: &[Stream]) -> Result<Vec<Arc<Worker>>> {
        streams.iter().map(|stream| self.lane(stream.raw()?)).collect()
    }

    fn dismiss(&self, device: DeviceId, WorkerThread { lane, thread }: WorkerThread) -> Result<()> {
        lane.close();
        if device.is_current() {
            lock(&self.leaving).push(WorkerThread { lane, thread });
            return Ok(());
        }
        _ = thread.join();
        lane.take_failure().map_or(Ok(()), Err)
    }

    fn join_finished(&self) {
        let finished: Vec<_> =
            lock(&self.leaving).extract_if(.., |worker| Arc::strong_count(&worker.lane) == 1).collect();
        finished.into_iter().for_each(|worker| _ = worker.thread.join());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let own = thread::current().id();
        let leaving = std::mem::take(&mut *lock(&self.leaving));
        leaving
            .into_iter()
            .map(|worker| worker.thread)
            .filter(|thread| thread.thread().id() != own)
            .for_each(|thread| _ = thread.join());
    }
}
