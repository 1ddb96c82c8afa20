//! What each kind of device implements.
//!
//! # Rules for every method
//!
//! - **Validation is done once, above.** A handle is alive and came from this back end, tensors are on this device and
//!   of the right types, and the limits in [`Properties`] hold. A back end reports only what cannot be foreseen, such
//!   as exhausted memory or a lost device.
//! - **Any thread may call,** several at once, but never from the device's own kernels and callbacks. The methods that
//!   destroy or free are the exception, since a kernel may drop anything.
//! - **No method waits for queued work** unless its comment says so.
//! - **A failure leaves nothing behind.** A method that creates has made nothing, and one that destroys or frees has
//!   still done so.

mod handles;
mod reentry;
mod runner;
mod streams;

use std::any::Any;

use anabranch_core::DeviceInfo;
pub(crate) use handles::{EventHandle, MemoryHandle, OwnedHandle, Raw, StreamHandle};
pub(crate) use reentry::{DeviceId, allow_reentry};
pub(crate) use runner::{Buffers, Launch, PlanRunner, Ports};
pub(crate) use streams::{Progress, Request, Streams, Wait};

use super::work::WorkLabel;
use super::{DeviceKind, Reservation};
use crate::compile::LinkedPlan;
use crate::error::{Error, Result};
use crate::targets::Target;

/// What is known of a device once it is open.
pub(crate) struct Properties {
    pub id: DeviceId,
    pub kind: DeviceKind,
    pub name: String,
    pub description: String,
    pub default_streams: usize,
    pub stream_limit: usize,
    pub event_limit: usize,
    /// The most steps of a loop that it runs at once. That is 1 where an event cannot count its records.
    pub in_flight_limit: u32,
}

/// The compile options that only some devices act on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BackendOptions {
    pub allows_tf32: bool,
    /// `None` leaves it to the device.
    pub uses_device_loop: Option<bool>,
}

/// One open device.
pub(crate) trait Backend: Any + Send + Sync {
    fn properties(&self) -> &Properties;
    /// Asks the driver at most once with success.
    fn info(&self) -> Result<DeviceInfo>;
    fn streams(&self) -> &dyn Streams;

    /// Allocates zeros in the [device's memory](Self::device_memory). If the device has none, the caller allocates the
    /// bytes on the host, and the handle only names them.
    fn allocate(&self, bytes: usize) -> Result<MemoryHandle>;
    /// No queued work uses the memory. Some drivers wait for the whole device here.
    fn free(&self, memory: MemoryHandle) -> Result<()>;
    /// `None` if the device computes in the host's memory.
    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        None
    }

    /// What programs are lowered for, to run here.
    fn target(&self, options: BackendOptions) -> Result<Target>;
    /// Readies a proved plan for that target to run on the `reservation`'s streams, which outlive the result and are
    /// idle. The reservation grows to as many as the plan needs, and may stay so after a failure.
    fn load(
        &self,
        reservation: &mut Reservation,
        plan: LinkedPlan,
        options: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>>;

    /// Only the simulator has one.
    fn observer(&self) -> Option<&dyn Observer> {
        None
    }
}

/// Memory that the host cannot address. Each copy is in no stream's order, and is over when its call returns, even
/// after a failure.
///
/// # Safety
///
/// Of each unsafe method: the device's bytes belong to a tensor or an arena that the caller holds.
pub(crate) trait DeviceMemory {
    unsafe fn upload(&self, source: &[u8], target: Raw) -> Result<()>;
    unsafe fn download(&self, source: Raw, target: &mut [u8]) -> Result<()>;
    unsafe fn zero(&self, target: Raw, bytes: usize) -> Result<()>;
    /// Fails if the device cannot use this memory of the user's, as far as the driver tells.
    fn check_usable(&self, address: Raw, bytes: usize) -> Result<()>;
}

/// Is told what the host does between driver calls, which a real driver never learns.
pub(crate) trait Observer {
    /// The host has queued work and holds none of our locks, so queued work may now run on its thread.
    fn yield_now(&self);
    /// The host is about to read or write `memory`, which no queued work uses. Fails if that is a race.
    fn check_host_access(&self, memory: MemoryHandle, label: WorkLabel, is_write: bool) -> Result<()>;
    /// The user has been given this error from destroying a stream or an event. A drop would have lost it.
    fn mark_error_reported(&self, error: &Error);
}
