//! An accelerator's streams: each is the driver's, with a thread in front of it.
//!
//! Kernels, copies, records and waits pass straight through while that thread is idle; it takes over only for Rust code
//! and for waits whose record is not yet issued. The device therefore never waits for the host, and no call that waits
//! for the device can deadlock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Event;
use super::eager::EagerStream;
use super::transfer::Transfers;
use crate::device::backend::{DeviceId, EventHandle, Progress, Request, StreamHandle, Streams, Wait};
use crate::device::threads::Threads;
use crate::device::work::WorkLabel;
use crate::device::{EventFlags, StreamFlags};
use crate::error::{Result, failure};
use crate::sync::{Mutex, lock};

/// A handle names both a stream or event of `threads` and the driver's behind it.
pub(super) struct DriverStreams {
    pub threads: Threads,
    streams: Mutex<HashMap<StreamHandle, Arc<EagerStream>>>,
    /// Held while a record or a wait is submitted, so that the threads and the driver agree on the latest record.
    events: Mutex<Events>,
    transfers: Arc<Transfers>,
}

type Events = HashMap<EventHandle, DriverEvent>;

struct DriverEvent {
    /// The one that is timed, and that users see.
    own: Arc<Event>,
    /// Recorded only once, so that a later record cannot move a wait that a thread still holds.
    latest: Arc<Event>,
    is_recorded: bool,
    spins: bool,
}

fn find(events: &mut Events, event: EventHandle) -> Result<&mut DriverEvent> {
    events.get_mut(&event).ok_or_else(|| failure!(Device, "the device has no such event"))
}

impl DriverStreams {
    pub fn new(device: DeviceId, transfers: &Arc<Transfers>) -> Self {
        let transfers = Arc::clone(transfers);
        Self { threads: Threads::new(device), streams: Mutex::default(), events: Mutex::default(), transfers }
    }

    pub fn get(&self, stream: StreamHandle) -> Result<Arc<EagerStream>> {
        let found = lock(&self.streams).get(&stream).cloned();
        found.ok_or_else(|| failure!(Device, "the device has no such stream"))
    }

    fn own_event(&self, event: EventHandle) -> Result<Arc<Event>> {
        Ok(Arc::clone(&find(&mut lock(&self.events), event)?.own))
    }

    fn new_event(&self, is_timed: bool, spins: bool) -> Result<Arc<Event>> {
        Event::with(&self.transfers.runtime, is_timed, spins).map(Arc::new)
    }
}

/// The work is done once the thread has `issued` it, and then the device `is_done` with it.
fn progress(issued: Progress, is_done: impl FnOnce() -> Result<bool>) -> Result<Progress> {
    Ok(if matches!(issued, Progress::Done(_)) && is_done()? { issued } else { Progress::Pending })
}

impl Streams for DriverStreams {
    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<StreamHandle> {
        let eager = EagerStream::new(&self.transfers, priority, flags)?;
        let stream = self.threads.create_stream(priority, flags)?;
        lock(&self.streams).insert(stream, Arc::new(eager));
        Ok(stream)
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        let issued = self.threads.destroy_stream(stream);
        let finished = self.get(stream).and_then(|eager| eager.finish());
        let _dropped_unlocked = lock(&self.streams).remove(&stream);
        issued.and(finished)
    }

    fn drain(&self, stream: StreamHandle) -> Result<()> {
        self.threads.drain(stream).and(self.get(stream)?.finish())
    }

    fn create_event(&self, flags: EventFlags) -> Result<EventHandle> {
        let spins = flags.contains(EventFlags::FAST_SYNC);
        let own = self.new_event(flags.contains(EventFlags::TIMING), spins)?;
        let latest = self.new_event(false, spins)?;
        let event = self.threads.create_event(flags)?;
        lock(&self.events).insert(event, DriverEvent { own, latest, is_recorded: false, spins });
        Ok(event)
    }

    fn destroy_event(&self, event: EventHandle) -> Result<()> {
        lock(&self.events).remove(&event);
        self.threads.destroy_event(event)
    }

    fn submit(&self, stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()> {
        let eager = self.get(stream)?;
        eager.retire();
        let pass = |request| self.threads.pass_through(stream, label.clone(), request);
        match request {
            Request::Work(work) => pass(Request::Work(eager.translate(work))),
            Request::Record(event) => {
                let mut events = lock(&self.events);
                let event = find(&mut events, event)?;
                if event.is_recorded {
                    event.latest = self.new_event(false, event.spins)?;
                }
                pass(Request::Work(eager.record([&event.own, &event.latest].map(Arc::clone))))?;
                pass(request).map(|()| event.is_recorded = true)
            }
            Request::Wait { event, .. } => {
                let mut events = lock(&self.events);
                let latest = Arc::clone(&find(&mut events, event)?.latest);
                pass(request).and_then(|()| pass(Request::Work(eager.wait(latest))))
            }
        }
    }

    fn sync_stream(&self, stream: StreamHandle, wait: Wait) -> Result<Progress> {
        let deadline = wait.deadline();
        progress(self.threads.worker(stream)?.sync(deadline), || self.get(stream)?.wait_until(deadline))
    }

    fn sync_event(&self, event: EventHandle, wait: Wait) -> Result<Progress> {
        let deadline = wait.deadline();
        let mut events = lock(&self.events);
        let record = self.threads.latest_record(event)?;
        let latest = Arc::clone(&find(&mut events, event)?.latest);
        drop(events);
        progress(record.sync(deadline), || latest.wait(deadline))
    }

    fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        self.own_event(end)?.since(&*self.own_event(start)?)
    }

    fn clear_failure(&self, stream: StreamHandle) -> Result<()> {
        self.threads.clear_failure(stream)
    }

    fn now(&self) -> Duration {
        self.threads.now()
    }

    fn retire(&self) {
        let streams: Vec<_> = lock(&self.streams).values().cloned().collect();
        streams.iter().for_each(|eager| eager.retire());
    }

    fn native_stream(&self, stream: StreamHandle) -> Result<u64> {
        Ok(self.get(stream)?.stream.raw.0)
    }

    fn native_event(&self, event: EventHandle) -> Result<u64> {
        Ok(self.own_event(event)?.raw.0)
    }
}
