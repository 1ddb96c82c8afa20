//! The table of threads and events.
//!
//! Only a wait that comes before its event's first record can hang. Each stream and record therefore keeps
//! the unrecorded events that it depends on, nearly always none. That finds a cycle as it is closed, and
//! lets a stream be destroyed whatever it waits for.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_core::{Handle, HandleTable, StaleHandle};

use super::worker::Worker;
use crate::device::backend::{Raw, Request};
use crate::device::host::{EventRecord, HostEvent, Task};
use crate::device::work::WorkLabel;
use crate::error::{Error, Result, failure};
use crate::heap::Heap;
use crate::sync::thread::JoinHandle;

/// Unrecorded events.
type Needs = BTreeSet<Raw>;

pub(super) struct WorkerThread {
    pub lane: Arc<Worker>,
    pub thread: JoinHandle<()>,
}

struct StreamState {
    worker: WorkerThread,
    needs: Needs,
}

struct EventState {
    records: HostEvent,
    needs: Needs,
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

    pub fn add_stream(&mut self, worker: WorkerThread) -> Result<Raw, WorkerThread> {
        let added = self.streams.insert(StreamState { worker, needs: Needs::new() });
        added.map(Handle::to_bits).map_err(|full| full.item.worker)
    }

    pub fn remove_stream(&mut self, stream: Raw) -> Result<WorkerThread> {
        self.abandon_needs(stream)?;
        self.streams.remove(Handle::from_bits(stream)).map(|state| state.worker).map_err(stale)
    }

    /// Fails the waits that could keep `stream` from ending.
    pub fn abandon_needs(&mut self, stream: Raw) -> Result<()> {
        let needs = self.streams.get(Handle::from_bits(stream)).map_err(stale)?.needs.clone();
        needs.into_iter().for_each(|event| self.abandon(event, "a stream that depends on it was destroyed"));
        Ok(())
    }

    pub fn add_event(&mut self, spins: bool) -> Result<Raw> {
        let event = EventState { records: HostEvent::new(spins), needs: Needs::new(), early_wait: None };
        self.events.insert(event).map(Handle::to_bits).map_err(|full| failure!(Device, "{full}"))
    }

    pub fn remove_event(&mut self, event: Raw) -> Result<()> {
        self.abandon(event, "the event was destroyed");
        self.events.remove(Handle::from_bits(event)).map(drop).map_err(stale)
    }

    pub fn lane(&self, stream: Raw) -> Result<Arc<Worker>> {
        self.streams.get(Handle::from_bits(stream)).map(|state| Arc::clone(&state.worker.lane)).map_err(stale)
    }

    pub fn latest_record(&self, event: Raw) -> Result<Arc<EventRecord>> {
        self.events
            .get(Handle::from_bits(event))
            .map(|state| Arc::clone(&state.records.latest))
            .map_err(stale)
    }

    pub fn submit(
        &mut self,
        stream: Raw,
        label: WorkLabel,
        request: Request,
        hand_over: impl FnOnce(&Worker, Task),
    ) -> Result<()> {
        let lane = self.lane(stream)?;
        let task = match request {
            Request::Work(work) => Task::Work(label, work),
            Request::Record(event) => self.record(stream, event, &label)?,
            Request::Wait { event, shares_failure } => self.wait(stream, event, label)?.wait(shares_failure),
        };
        hand_over(&lane, task);
        Ok(())
    }

    fn wait(&mut self, stream: Raw, event: Raw, label: WorkLabel) -> Result<&HostEvent> {
        let needs = &mut self.streams.get_mut(Handle::from_bits(stream)).map_err(stale)?.needs;
        let state = self.events.get_mut(Handle::from_bits(event)).map_err(stale)?;
        needs.extend(&state.needs);
        if !state.records.is_recorded {
            needs.insert(event);
            state.early_wait.get_or_insert(label);
        }
        Ok(&state.records)
    }

    fn record(&mut self, stream: Raw, event: Raw, label: &WorkLabel) -> Result<Task> {
        let needs = self.streams.get(Handle::from_bits(stream)).map_err(stale)?.needs.clone();
        let state = self.events.get_mut(Handle::from_bits(event)).map_err(stale)?;
        let early_wait = state.early_wait.take();
        if let Some(wait) = early_wait.as_ref().filter(|_| needs.contains(&event)) {
            let error = failure!(
                Deadlock,
                "deadlock: {wait} needs {label}, which would be queued behind a wait for that event"
            );
            state.records.abandon(error.clone());
            self.replace_need(event, &Needs::new());
            return Err(error);
        }
        state.needs.clone_from(&needs);
        let task = state.records.record();
        if early_wait.is_some() {
            self.replace_need(event, &needs);
        }
        Ok(task)
    }

    /// Fails the waits for the first record of `event`, if there are any.
    fn abandon(&mut self, event: Raw, reason: &str) {
        let Ok(state) = self.events.get_mut(Handle::from_bits(event)) else { return };
        if let Some(wait) = state.early_wait.take() {
            state.records.abandon(failure!(Deadlock, "{wait} had no record to wait for when {reason}"));
            self.replace_need(event, &Needs::new());
        }
    }

    fn replace_need(&mut self, event: Raw, with: &Needs) {
        let streams = self.streams.values_mut().map(|state| &mut state.needs);
        for needs in streams.chain(self.events.values_mut().map(|state| &mut state.needs)) {
            if needs.remove(&event) {
                needs.extend(with);
            }
        }
    }
}
