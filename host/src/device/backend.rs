//! What each kind of device implements. Types, owners and handles are checked above it, once for all.

use std::any::Any;
use std::cell::Cell;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::DeviceInfo;

use super::work::{Work, WorkLabel};
use super::{Arena, DeviceTensor, Event, EventFlags, LoopForm, StreamFlags, Tracer};
use crate::compile::LinkedPlan;
use crate::device::Reservation;
use crate::error::{Error, Result, ensure, failure};
use crate::sync::thread_local;
use crate::targets::Target;

/// A driver's own handle.
pub(crate) type Raw = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Stream(Raw),
    Event(Raw),
    Memory(Raw),
}

impl Resource {
    pub fn raw(self) -> Raw {
        let (Self::Stream(raw) | Self::Event(raw) | Self::Memory(raw)) = self;
        raw
    }
}

pub(crate) enum Request {
    Work(Work),
    Record(Raw),
    /// A stream that `shares_failure` stops if the recording one had failed.
    Wait {
        event: Raw,
        shares_failure: bool,
    },
}

/// How far a stream or an event has got.
pub(crate) enum Progress {
    Pending,
    Done,
    /// Over, but some work before it failed.
    Failed(Error),
}

impl Progress {
    pub fn after(failure: Option<Error>) -> Self {
        failure.map_or(Self::Done, Self::Failed)
    }

    /// The outcome of a query.
    pub fn into_done(self) -> Result<bool> {
        match self {
            Self::Pending => Ok(false),
            Self::Done => Ok(true),
            Self::Failed(error) => Err(error),
        }
    }

    /// The outcome of a wait for `what`.
    pub fn into_result(self, what: impl Display, timeout: Option<Duration>) -> Result<()> {
        let timed_out = || failure!(Timeout, "{what} was not done within {:?}", timeout.unwrap_or_default());
        self.into_done()?.then_some(()).ok_or_else(timed_out)
    }
}

pub(crate) trait Backend: Any + Send + Sync {
    fn name(&self) -> String;
    fn description(&self) -> String;
    fn default_streams(&self) -> usize;
    fn stream_limit(&self) -> usize;
    fn event_limit(&self) -> usize;
    fn info(&self) -> Result<DeviceInfo>;
    /// The clock that timeouts run on.
    fn now(&self) -> Duration;

    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<Raw>;
    fn stop_on_failure(&self, stream: Raw) -> Result<()>;
    fn create_event(&self, flags: EventFlags) -> Result<Raw>;
    /// The memory starts as zeros.
    fn allocate(&self, bytes: usize) -> Result<Raw>;
    /// How the host gets at the device's memory, if that is not the host's own.
    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        None
    }
    /// What the driver's own interface calls a stream or an event.
    fn native_handle(&self, resource: Resource) -> Result<u64> {
        Ok(resource.raw())
    }
    /// Waits for a stream's work first. The resource is gone even if this fails. Unlike any other call, it may
    /// come from the device's own work.
    fn release(&self, resource: Resource) -> Result<()>;

    /// Waits for a stream's work as releasing it would, but leaves the stream.
    fn drain(&self, stream: Raw) -> Result<()> {
        self.sync(Resource::Stream(stream), None)?.into_done().map(drop)
    }

    fn submit(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()>;
    /// Says that the caller holds none of our locks, so that a device with no threads may run some work.
    fn yield_now(&self) {}
    /// Says that the host has been given this failure of a release, which a drop would have lost.
    fn mark_error_reported(&self, _: &Error) {}
    /// Says that the host is about to use this memory, which no queued work does.
    fn touch(&self, memory: Raw, label: WorkLabel, is_write: bool) -> Result<()>;
    /// Takes a stream, or an event that has been recorded.
    fn query(&self, goal: Resource) -> Result<Progress>;
    fn sync(&self, goal: Resource, timeout: Option<Duration>) -> Result<Progress>;
    /// The time between two events that are done; `None` if one has been recorded again.
    fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>>;
    fn forget_failure(&self, stream: Raw) -> Result<()>;

    /// What programs are lowered for, to run here.
    fn target(&self, tuning: BackendOptions) -> Result<Target>;
    /// Makes a plan for that target ready to run on `streams`, which grow to as many as it needs and outlive it.
    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        tuning: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>>;
}

/// Memory that the host cannot address. Its [`Raw`] handles are the device's addresses.
pub(crate) trait DeviceMemory {
    /// Copies now, in no stream's order.
    ///
    /// # Safety
    ///
    /// As many bytes from the address on belong to a tensor or an arena that the caller holds.
    unsafe fn upload(&self, source: &[u8], target: Raw) -> Result<()>;
    /// # Safety
    ///
    /// As for [`upload`](Self::upload).
    unsafe fn download(&self, source: Raw, target: &mut [u8]) -> Result<()>;
    /// # Safety
    ///
    /// As for [`upload`](Self::upload).
    unsafe fn zero(&self, target: Raw, bytes: usize) -> Result<()>;
    /// Lets go of the tensors that finished work still holds.
    fn retire(&self);
    /// Fails for memory that the device cannot use, as far as the driver tells.
    fn check_memory(&self, address: Raw, bytes: usize) -> Result<()>;
}

/// The compile options that only some devices act on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackendOptions {
    pub allows_tf32: bool,
    /// `None` leaves it to the device.
    pub uses_device_loop: Option<bool>,
}

/// A plan that is ready to replay.
pub(crate) trait PlanRunner: Send + Sync {
    /// Returns how many steps ran.
    ///
    /// # Safety
    ///
    /// Until this returns, nothing else writes the state, or reads it after [`Launch::before_update`].
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32>;

    /// How the device replays the plan, if not command by command as the plan says, and why not in a better way.
    fn form(&self) -> Option<(LoopForm, Option<&str>)> {
        None
    }

    /// The bytes of each tensor that the latest launch fetched for `step`, which is after any that it collected.
    /// `None` if that launch fetched straight into the arena.
    fn fetched(&self, _step: u32) -> Option<Vec<Vec<u8>>> {
        None
    }

    /// The device's memory that holds copies of the host's inputs and outputs.
    fn staging_bytes(&self) -> u64 {
        0
    }

    /// Frees that, until a launch needs it again.
    fn release_staging(&mut self) {}
}

/// The memory that an executable lends to a launch. The state is in the code's order.
pub(crate) struct Buffers<'a> {
    pub state: &'a [DeviceTensor],
    pub arena: &'a mut Arena,
}

/// A launch's inputs and outputs, in the code's order.
pub(crate) enum Ports<'a, 'b> {
    Host {
        inputs: &'a mut dyn Iterator<Item = &'b [u8]>,
        outputs: &'a mut dyn Iterator<Item = &'b mut [u8]>,
    },
    /// Only for [`DeviceMemory`] memory.
    Device {
        inputs: &'a [&'a DeviceTensor],
        outputs: &'a [&'a DeviceTensor],
    },
}

#[derive(Clone, Default)]
pub(crate) struct Launch {
    /// A plan with no loop runs once.
    pub steps: u32,
    /// Runs one kernel at a time, over poisoned memory, in the legal order that this seed picks.
    pub shuffle: Option<u64>,
    /// What every kernel that changes the state must wait for.
    pub before_update: Option<Arc<Event>>,
    pub tracer: Option<Arc<Tracer>>,
}

/// Releases a driver's resource when it is dropped.
pub(crate) struct OwnedHandle {
    backend: Arc<dyn Backend>,
    resource: Resource,
    is_released: bool,
}

impl OwnedHandle {
    pub fn new(backend: &Arc<dyn Backend>, resource: Resource) -> Self {
        Self { backend: Arc::clone(backend), resource, is_released: false }
    }

    /// Stands for a resource that someone else releases.
    pub fn borrowed(backend: &Arc<dyn Backend>, resource: Resource) -> Self {
        Self { backend: Arc::clone(backend), resource, is_released: true }
    }

    pub fn native_handle(&self) -> Result<u64> {
        self.backend.native_handle(self.resource)
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn resource(&self) -> Resource {
        self.resource
    }

    pub fn raw(&self) -> Raw {
        self.resource.raw()
    }

    /// Releases it now and tells how that went. If another thread is in a call with it, that one will, and this
    /// only ends a stream's work.
    pub fn release(self: Arc<Self>) -> Result<()> {
        let mut owned = match Arc::try_unwrap(self) {
            Ok(owned) => owned,
            Err(shared) if matches!(shared.resource, Resource::Stream(_)) => {
                return shared.backend.drain(shared.raw());
            }
            Err(_) => return Ok(()),
        };
        owned.is_released = true;
        owned
            .backend
            .release(owned.resource)
            .inspect_err(|failure| owned.backend.mark_error_reported(failure))
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        if !self.is_released {
            // Those who want to hear of a failure destroy explicitly.
            _ = self.backend.release(self.resource);
        }
    }
}

/// Tells one backend from all others that exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceId(usize);

thread_local! {
    /// The backend whose work this thread is running.
    static CURRENT_DEVICE: Cell<Option<DeviceId>> = const { Cell::new(None) };
}

impl DeviceId {
    pub fn of(backend: &dyn Backend) -> Self {
        Self(std::ptr::from_ref(backend).addr())
    }

    /// Runs `work`, which does not unwind, as this backend's.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        let before = CURRENT_DEVICE.with(|current| current.replace(Some(self)));
        let outcome = work();
        CURRENT_DEVICE.with(|current| current.set(before));
        outcome
    }

    pub fn is_current(self) -> bool {
        CURRENT_DEVICE.with(Cell::get) == Some(self)
    }

    /// Work that waited for its own device could wait for itself.
    pub fn check_no_reentry(self) -> Result<()> {
        ensure!(!self.is_current(), "a kernel or callback cannot call its own device");
        Ok(())
    }
}

/// Lets our own code call the device from within its work, where it is known not to wait for itself.
pub(crate) fn allow_reentry<T>(call: impl FnOnce() -> T) -> T {
    let before = CURRENT_DEVICE.with(Cell::take);
    let outcome = call();
    CURRENT_DEVICE.with(|current| current.set(before));
    outcome
}
