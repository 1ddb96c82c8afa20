//! The table of threads and events.
//!
//! Only a wait that comes before its event's first record can hang. Each stream and record therefore keeps
//! the unrecorded events that it depends on, nearly always none. That finds a cycle as it is closed, and
//! lets a stream be destroyed whatever it waits for.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_core::{Handle, HandleTable, StaleHandle};

use super::worker::Worker;
use crate::device::backend::{EventHandle, Request, StreamHandle};
use crate::device::host::{EventRecord, HostEvent, Task};
use crate::device::work::WorkLabel;
use crate::error::{Error, Result, failure};
use crate::heap::Heap;
use crate::sync::thread::JoinHandle;

/// The unrecorded events that a stream or a record depends on.
type Blockers = BTreeSet<EventHandle>;

pub(super) struct WorkerThread {
    pub worker: Arc<Worker>,
    pub thread: JoinHandle<()>,
}

struct StreamState {
    thread: WorkerThread,
    blockers: Blockers,
}

struct EventState {
    event: HostEvent,
    blockers: Blockers,
    /// The first wait that came before any record.
    early_wait: Option<WorkLabel>,
}

pub(super) struct Table {
    streams: HandleTable<StreamState, Heap>,
    events: HandleTable<EventState, Heap>,
}

fn stale(_: StaleHandle) -> Error {
    failure!(Device, "the device has no such stream or event")
}

impl Table {
    pub fn new() -> Self {
        Self { streams: HandleTable::new("streams"), events: HandleTable::new("events") }
    }

    pub fn add_stream(&mut self, thread: WorkerThread) -> Result<StreamHandle, WorkerThread> {
        let added = self.streams.insert(StreamState { thread, blockers: Blockers::new() });
        added.map(|handle| StreamHandle(handle.to_bits())).map_err(|full| full.item.thread)
    }

    pub fn remove_stream(&mut self, stream: StreamHandle) -> Result<WorkerThread> {
        self.abandon_waits_of(stream)?;
        self.streams.remove(Handle::from_bits(stream.0)).map(|state| state.thread).map_err(stale)
    }

    /// Fails the waits that could keep `stream` from ending.
    pub fn abandon_waits_of(&mut self, stream: StreamHandle) -> Result<()> {
        for event in self.stream(stream)?.blockers.clone() {
            self.abandon_waits_for(event, "a stream that depends on it was destroyed");
        }
        Ok(())
    }

    pub fn add_event(&mut self, spins: bool) -> Result<EventHandle> {
        let state = EventState { event: HostEvent::new(spins), blockers: Blockers::new(), early_wait: None };
        let handle = self.events.insert(state).map_err(|full| failure!(Device, "{full}"))?;
        Ok(EventHandle(handle.to_bits()))
    }

    pub fn remove_event(&mut self, event: EventHandle) -> Result<()> {
        self.abandon_waits_for(event, "the event was destroyed");
        self.events.remove(Handle::from_bits(event.0)).map(drop).map_err(stale)
    }

    pub fn worker(&mut self, stream: StreamHandle) -> Result<Arc<Worker>> {
        Ok(Arc::clone(&self.stream(stream)?.thread.worker))
    }

    pub fn latest_record(&mut self, event: EventHandle) -> Result<Arc<EventRecord>> {
        Ok(Arc::clone(&self.event(event)?.event.latest))
    }

    /// Makes a task of the request, and calls `enqueue` with it and the stream's worker.
    pub fn submit(
        &mut self,
        stream: StreamHandle,
        label: WorkLabel,
        request: Request,
        enqueue: impl FnOnce(&Worker, Task),
    ) -> Result<()> {
        let worker = self.worker(stream)?;
        let task = match request {
            Request::Work(work) => Task::Work(label, work),
            Request::Record(event) => self.record(stream, event, &label)?,
            Request::Wait { event, shares_failure } => self.wait(stream, event, label, shares_failure)?,
        };
        enqueue(&worker, task);
        Ok(())
    }

    fn stream(&mut self, stream: StreamHandle) -> Result<&mut StreamState> {
        self.streams.get_mut(Handle::from_bits(stream.0)).map_err(stale)
    }

    fn event(&mut self, event: EventHandle) -> Result<&mut EventState> {
        self.events.get_mut(Handle::from_bits(event.0)).map_err(stale)
    }

    fn wait(
        &mut self,
        stream: StreamHandle,
        event: EventHandle,
        label: WorkLabel,
        shares: bool,
    ) -> Result<Task> {
        let state = self.event(event)?;
        let mut blockers = state.blockers.clone();
        if !state.event.is_recorded {
            blockers.insert(event);
            state.early_wait.get_or_insert(label);
        }
        let task = state.event.wait(shares);
        self.stream(stream)?.blockers.extend(blockers);
        Ok(task)
    }

    fn record(&mut self, stream: StreamHandle, event: EventHandle, label: &WorkLabel) -> Result<Task> {
        let blockers = self.stream(stream)?.blockers.clone();
        let state = self.event(event)?;
        let early_wait = state.early_wait.take();
        if let Some(wait) = early_wait.as_ref().filter(|_| blockers.contains(&event)) {
            let error = failure!(
                Deadlock,
                "deadlock: {wait} needs {label}, which would be queued behind a wait for that event"
            );
            state.event.abandon(error.clone());
            self.replace_blocker(event, &Blockers::new());
            return Err(error);
        }
        state.blockers.clone_from(&blockers);
        let task = state.event.record();
        if early_wait.is_some() {
            self.replace_blocker(event, &blockers);
        }
        Ok(task)
    }

    /// Fails the waits for the first record of `event`, if there are any.
    fn abandon_waits_for(&mut self, event: EventHandle, reason: &str) {
        let Ok(state) = self.event(event) else { return };
        if let Some(wait) = state.early_wait.take() {
            state.event.abandon(failure!(Deadlock, "{wait} had no record to wait for when {reason}"));
            self.replace_blocker(event, &Blockers::new());
        }
    }

    fn replace_blocker(&mut self, event: EventHandle, with: &Blockers) {
        let streams = self.streams.values_mut().map(|state| &mut state.blockers);
        for blockers in streams.chain(self.events.values_mut().map(|state| &mut state.blockers)) {
            if blockers.remove(&event) {
                blockers.extend(with);
            }
        }
    }
}
