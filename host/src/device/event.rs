//! A point in a stream's work that others can wait for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Handle;

use super::backend::{EventHandle, OwnedHandle, Progress, Wait};
use super::{Device, EventFlags};
use crate::error::{Error, Result, ensure, failure};
use crate::sync::atomic::{AtomicBool, Ordering};

pub(super) struct Entry {
    /// Shared with calls in progress. If the event is destroyed meanwhile, the last of those releases it.
    handle: Arc<OwnedHandle<EventHandle>>,
    /// Whether a plan, container or download depends on it.
    is_held: bool,
}

/// Orders one stream after another, or the host after a stream. See [`Stream::record`](super::Stream::record)
/// and [`Stream::wait`](super::Stream::wait). It may be dropped as soon as those have been called.
pub struct Event {
    device: Device,
    id: Handle<Event>,
    flags: EventFlags,
    is_recorded: AtomicBool,
}

impl Device {
    /// An event with [`EventFlags::FAST_SYNC`].
    pub fn create_event(&self) -> Result<Event> {
        self.create_event_with(EventFlags::FAST_SYNC)
    }

    /// An event with these flags.
    pub fn create_event_with(&self, flags: EventFlags) -> Result<Event> {
        self.new_event(flags, false)
    }

    /// How many events there are, those of plans, arrays and queues included.
    pub fn live_events(&self) -> usize {
        self.tables().events.len()
    }

    /// Destroys every event but those of plans, arrays, queues and downloads. It goes on after a failure, and
    /// returns the first.
    pub fn destroy_all_events(&self) -> Result<()> {
        self.backend()?;
        let mut tables = self.tables();
        let ids: Vec<_> =
            tables.events.iter().filter(|(_, entry)| !entry.is_held).map(|(id, _)| id).collect();
        let removed: Vec<_> = ids.into_iter().filter_map(|id| tables.events.remove(id).ok()).collect();
        drop(tables);
        let unused = removed.into_iter().filter_map(|entry| Arc::into_inner(entry.handle));
        unused.map(OwnedHandle::release).fold(Ok(()), Result::and)
    }

    pub(crate) fn create_held_event(&self) -> Result<Event> {
        self.new_event(EventFlags::FAST_SYNC, true)
    }

    fn new_event(&self, flags: EventFlags, is_held: bool) -> Result<Event> {
        let backend = self.backend()?;
        self.tables().events.check_room(1).map_err(|full| failure!(Device, "{full}"))?;
        let event = backend.streams().create_event(flags)?;
        let handle =
            OwnedHandle::new(backend, event, |backend, event| backend.streams().destroy_event(event));
        let added = self.tables().events.insert(Entry { handle: Arc::new(handle), is_held });
        let id = added.map_err(|full| failure!(Device, "{full}"))?.cast();
        Ok(Event { device: self.clone(), id, flags, is_recorded: AtomicBool::new(false) })
    }
}

impl Event {
    /// Waits for the latest record, of which there must be one. Returns the failure of any work before it.
    pub fn sync(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let timeout = timeout.into();
        self.progress(timeout)?.into_result(self, timeout)
    }

    /// Whether the latest record has been reached; `false` if there is none. This does not block.
    pub fn is_done(&self) -> Result<bool> {
        let handle = self.handle()?;
        Ok(self.is_recorded() && handle.streams().sync_event(handle.get(), Wait::Poll)?.into_done()?)
    }

    /// The time from `start` to this event, or zero if this one came first. Both need
    /// [`EventFlags::TIMING`], and this waits for both.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.device.check_owns("event", &start.device)?;
        let reached = |event: &Self| {
            ensure!(event.flags.contains(EventFlags::TIMING), "{event} was made without EventFlags::TIMING");
            event.sync(None).and_then(|()| event.handle())
        };
        let (end, start) = (reached(self)?, reached(start)?);
        let elapsed = end.streams().elapsed(start.get(), end.get())?;
        elapsed.ok_or_else(|| failure!(Busy, "one of the events was recorded again"))
    }

    /// Its id, which no other event of the device ever has.
    pub fn id(&self) -> Handle<Event> {
        self.id
    }

    /// The driver's own handle for it. On CUDA that is a `CUevent`.
    pub fn native_handle(&self) -> Result<u64> {
        let handle = self.handle()?;
        handle.streams().native_event(handle.get())
    }

    /// The flags that it was made with.
    pub fn flags(&self) -> EventFlags {
        self.flags
    }

    /// Where it belongs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// As [`sync`](Self::sync), but the failure of work before the record is the value, and no error.
    pub(crate) fn wait_ignoring_failure(&self, timeout: Option<Duration>) -> Result<Option<Error>> {
        match self.progress(timeout)? {
            Progress::Done(failure) => Ok(failure),
            pending => pending.into_result(self, timeout).map(|()| None),
        }
    }

    pub(super) fn mark_recorded(&self) {
        self.is_recorded.store(true, Ordering::Release);
    }

    pub(super) fn handle(&self) -> Result<Arc<OwnedHandle<EventHandle>>> {
        self.device.backend()?;
        let handle = self.device.tables().events.get(self.id.cast()).map(|entry| Arc::clone(&entry.handle));
        handle.map_err(|_| failure!(Closed, "{self} has been destroyed"))
    }

    fn is_recorded(&self) -> bool {
        self.is_recorded.load(Ordering::Acquire)
    }

    fn progress(&self, timeout: Option<Duration>) -> Result<Progress> {
        let handle = self.handle()?;
        ensure!(self.is_recorded(), "{self} has not been recorded, so there is nothing to wait for");
        handle.streams().sync_event(handle.get(), Wait::Block(timeout))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let entry = self.device.tables().events.remove(self.id.cast());
        drop(entry);
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {}", self.id)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({} of {})", self.id, self.device.name())
    }
}
