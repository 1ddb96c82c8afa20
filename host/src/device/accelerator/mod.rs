//! What CUDA and Ascend share: a device with memory, streams and events of its own, behind a [`Vendor`].
//!
//! A stream is the driver's, with a thread in front of it. Kernels, copies, records and waits pass straight through
//! while that thread is idle; it takes over only for Rust code and for waits whose record is not yet issued. The
//! device therefore never waits for the host, and no call that waits for the device can deadlock.

mod eager;
mod external;
mod objects;
mod replay;
mod runtime;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::DeviceInfo;
use eager::EagerStream;
pub(super) use external::ExternalKernel;
pub(crate) use external::raw_closure;
pub(super) use objects::{Allocation, Event, Pinned, Stream};
pub(super) use replay::{Captured, Engine, Feed, Native, Recorder, Ring, RingNeeds, WeakCache};
pub(super) use runtime::{Profile, Rows, Runtime, Vendor};
use transfer::Transfers;

use super::backend::{
    Backend, BackendOptions, DeviceId, DeviceMemory, PlanRunner, Progress, Raw, Request, Resource,
};
use super::threads::Threads;
use super::work::WorkLabel;
use super::{EventFlags, StreamFlags};
use crate::compile::LinkedPlan;
use crate::device::Reservation;
use crate::error::{Result, failure};
use crate::signal::deadline_after;
use crate::sync::{Mutex, lock};
use crate::targets::Target;

/// An Inception block has four branches.
const DEFAULT_STREAMS: usize = 4;

pub(super) fn to_raw<T>(handle: *mut T) -> Raw {
    handle.expose_provenance() as Raw
}

pub(super) fn from_raw<T>(raw: Raw) -> *mut T {
    std::ptr::with_exposed_provenance_mut(raw as usize)
}

pub(super) struct Accelerator {
    threads: Threads,
    objects: Mutex<Objects>,
    /// The memory of tensors and arenas, by address.
    allocations: Mutex<HashMap<Raw, Allocation>>,
    constants: replay::Constants,
    transfers: Arc<Transfers>,
    profile: Profile,
    pub vendor: Box<dyn Vendor>,
}

/// By the handles of their threads' twins. Whoever submits a record or a wait holds this, so that both agree.
#[derive(Default)]
struct Objects {
    queues: HashMap<Raw, Arc<EagerStream>>,
    events: HashMap<Raw, Events>,
}

struct Events {
    /// The one that is timed, and that users see.
    own: Arc<Event>,
    /// Recorded only once, so that a later record cannot move a wait that a thread still holds.
    latest: Arc<Event>,
    is_recorded: bool,
    spins: bool,
}

impl Objects {
    fn queue(&self, stream: Raw) -> Result<Arc<EagerStream>> {
        self.queues.get(&stream).cloned().ok_or_else(|| failure!(Device, "the device has no such stream"))
    }

    fn events(&mut self, event: Raw) -> Result<&mut Events> {
        self.events.get_mut(&event).ok_or_else(|| failure!(Device, "the device has no such event"))
    }
}

impl Accelerator {
    pub fn new(vendor: impl Vendor) -> Result<Self> {
        let (profile, transfers) = (vendor.profile()?, Arc::new(Transfers::new(vendor.runtime())));
        Ok(Self {
            threads: Threads::new(),
            objects: Mutex::default(),
            allocations: Mutex::default(),
            constants: replay::Constants::default(),
            transfers,
            profile,
            vendor: Box::new(vendor),
        })
    }

    fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.transfers.runtime
    }

    fn queue(&self, stream: Raw) -> Result<Arc<EagerStream>> {
        lock(&self.objects).queue(stream)
    }

    /// Waits first for the thread to issue the work, and then for the device to do it.
    fn progress(&self, goal: Resource, deadline: Option<Instant>) -> Result<Progress> {
        let (issued, is_done) = match goal {
            Resource::Event(event) => {
                let mut objects = lock(&self.objects);
                let (mark, latest) =
                    (self.threads.latest_record(event)?, Arc::clone(&objects.events(event)?.latest));
                drop(objects);
                mark.wait(deadline);
                let issued = mark.progress();
                let is_done = !matches!(issued, Progress::Pending) && latest.wait(deadline)?;
                (issued, is_done)
            }
            _ => {
                let issued = self.threads.progress(goal, deadline)?;
                let is_done =
                    !matches!(issued, Progress::Pending) && self.queue(goal.raw())?.wait_until(deadline)?;
                (issued, is_done)
            }
        };
        Ok(if is_done { issued } else { Progress::Pending })
    }
}

impl Backend for Accelerator {
    fn name(&self) -> String {
        self.profile.name.clone()
    }

    fn description(&self) -> String {
        self.profile.description.clone()
    }

    fn default_streams(&self) -> usize {
        DEFAULT_STREAMS
    }

    fn stream_limit(&self) -> usize {
        self.profile.stream_limit
    }

    fn event_limit(&self) -> usize {
        self.profile.event_limit
    }

    fn info(&self) -> Result<DeviceInfo> {
        Ok(self.profile.info.clone())
    }

    fn now(&self) -> Duration {
        self.threads.epoch.elapsed()
    }

    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<Raw> {
        let queue = EagerStream::new(&self.transfers, priority, flags)?;
        let stream = self.threads.create_stream(DeviceId::of(self), flags)?;
        lock(&self.objects).queues.insert(stream, Arc::new(queue));
        Ok(stream)
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, flags: EventFlags) -> Result<Raw> {
        let spins = flags.contains(EventFlags::FAST_SYNC);
        let own = Arc::new(Event::with(self.runtime(), flags.contains(EventFlags::TIMING), spins)?);
        let latest = Arc::new(Event::with(self.runtime(), false, spins)?);
        let event = self.threads.create_event(flags)?;
        lock(&self.objects).events.insert(event, Events { own, latest, is_recorded: false, spins });
        Ok(event)
    }

    fn allocate(&self, bytes: usize) -> Result<Raw> {
        let memory = self.transfers.zeroed(bytes)?;
        let address = memory.address;
        lock(&self.allocations).insert(address, memory);
        Ok(address)
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }

    fn native_handle(&self, resource: Resource) -> Result<u64> {
        match resource {
            Resource::Stream(stream) => Ok(self.queue(stream)?.stream.raw),
            Resource::Event(event) => Ok(lock(&self.objects).events(event)?.own.raw),
            Resource::Memory(address) => Ok(address),
        }
    }

    fn release(&self, resource: Resource) -> Result<()> {
        match resource {
            Resource::Stream(stream) => {
                let issued = self.threads.destroy_stream(DeviceId::of(self), stream);
                let finished = self.queue(stream).and_then(|queue| queue.finish());
                let queue = lock(&self.objects).queues.remove(&stream);
                drop(queue);
                issued.and(finished)
            }
            Resource::Event(event) => {
                lock(&self.objects).events.remove(&event);
                self.threads.destroy_event(event)
            }
            Resource::Memory(address) => {
                let memory = lock(&self.allocations).remove(&address);
                memory.ok_or_else(|| failure!(Device, "the device has no memory at {address:#x}"))?.free()
            }
        }
    }

    fn drain(&self, stream: Raw) -> Result<()> {
        self.threads.drain(stream).and(self.queue(stream)?.finish())
    }

    fn submit(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()> {
        let queue = self.queue(stream)?;
        queue.retire();
        let pass = |request| self.threads.pass_through(stream, label.clone(), request);
        match request {
            Request::Work(work) => pass(Request::Work(queue.translate(work))),
            Request::Record(event) => {
                let mut objects = lock(&self.objects);
                let events = objects.events(event)?;
                if events.is_recorded {
                    events.latest = Arc::new(Event::with(self.runtime(), false, events.spins)?);
                }
                pass(Request::Work(queue.record([&events.own, &events.latest].map(Arc::clone))))?;
                pass(request).map(|()| events.is_recorded = true)
            }
            Request::Wait { event, .. } => {
                let mut objects = lock(&self.objects);
                let latest = Arc::clone(&objects.events(event)?.latest);
                pass(request).and_then(|()| pass(Request::Work(queue.wait(latest))))
            }
        }
    }

    fn touch(&self, _: Raw, _: WorkLabel, _: bool) -> Result<()> {
        Ok(())
    }

    fn query(&self, goal: Resource) -> Result<Progress> {
        self.progress(goal, Some(self.threads.epoch))
    }

    fn sync(&self, goal: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.progress(goal, deadline_after(timeout))
    }

    fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        let own = |event| lock(&self.objects).events(event).map(|events| Arc::clone(&events.own));
        own(end)?.since(&*own(start)?)
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.threads.lane(stream).map(|lane| drop(lane.take_failure()))
    }

    fn target(&self, tuning: BackendOptions) -> Result<Target> {
        Ok(self.vendor.target(tuning))
    }

    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        tuning: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>> {
        Ok(Box::new(replay::LoadedPlan::new(self, streams, plan, tuning)?))
    }
}

impl DeviceMemory for Accelerator {
    unsafe fn upload(&self, source: &[u8], target: Raw) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.transfers.upload(source, target) }
    }

    unsafe fn download(&self, source: Raw, target: &mut [u8]) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.transfers.download(source, target) }
    }

    unsafe fn zero(&self, target: Raw, bytes: usize) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.transfers.zero(target, bytes) }
    }

    fn retire(&self) {
        let queues: Vec<_> = lock(&self.objects).queues.values().cloned().collect();
        queues.iter().for_each(|queue| queue.retire());
    }

    fn check_memory(&self, address: Raw, bytes: usize) -> Result<()> {
        self.runtime().check_memory(address, bytes)
    }
}
