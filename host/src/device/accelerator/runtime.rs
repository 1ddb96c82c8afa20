//! What a vendor supplies.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::DeviceInfo;

use super::from_raw;
use super::replay::VendorKernels;
use crate::compile::CompiledPlan;
use crate::device::StreamFlags;
use crate::device::backend::{BackendOptions, Properties, Raw};
use crate::error::Result;
use crate::targets::Target;

/// A driver's own handle for a stream, such as a `CUstream`.
#[derive(Clone, Copy)]
pub(in crate::device) struct RawStream(pub Raw);

#[derive(Clone, Copy)]
pub(in crate::device) struct RawEvent(pub Raw);

impl RawStream {
    pub fn ptr<T>(self) -> *mut T {
        from_raw(self.0)
    }
}

impl RawEvent {
    pub fn ptr<T>(self) -> *mut T {
        from_raw(self.0)
    }
}

/// Equal rows at equal distances, alike on both sides of a copy. There is at least one, and it is not empty.
#[derive(Clone, Copy)]
pub(in crate::device) struct Rows {
    pub bytes: usize,
    pub stride: usize,
    pub count: usize,
}

impl Rows {
    pub fn flat(bytes: usize) -> Self {
        Self { bytes, stride: bytes, count: 1 }
    }
}

/// One device of a vendor's, with calls that any thread can make. Only the owners in `objects` hold its handles.
///
/// A wait is for the event's latest record at the time of the call, and for nothing if there is none.
///
/// # Safety
///
/// Of each unsafe method: the handles are alive, and one that is destroyed or freed is not used again. Device addresses
/// are [lent](super::Stream#lending-memory). Host memory is pinned, and stays so until the copy is over.
pub(in crate::device) trait Runtime: Send + Sync {
    /// Runs `call` with the device's context current.
    fn enter(&self, call: &mut dyn FnMut()) -> Result<()>;

    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<RawStream>;
    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()>;
    unsafe fn synchronize(&self, stream: RawStream) -> Result<()>;
    unsafe fn is_stream_done(&self, stream: RawStream) -> Result<bool>;
    /// Sleeps until the stream has got to a callback, if the driver has a way to wake a thread for one.
    unsafe fn await_callback(&self, _stream: RawStream) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, is_timed: bool, spins: bool) -> Result<RawEvent>;
    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()>;
    unsafe fn record(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    unsafe fn wait(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()>;
    unsafe fn is_event_done(&self, event: RawEvent) -> Result<bool>;
    /// `None` unless both have been reached.
    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<Option<Duration>>;

    /// The size is not 0.
    fn allocate(&self, bytes: usize) -> Result<Raw>;
    unsafe fn free(&self, address: Raw) -> Result<()>;
    /// Fails for memory that the device cannot use, as far as the driver tells.
    fn check_memory(&self, address: Raw, bytes: usize) -> Result<()>;
    /// The size is not 0. Also gives the address at which kernels see the memory, if they can.
    fn pin(&self, bytes: usize) -> Result<(*mut u8, Option<Raw>)>;
    unsafe fn unpin(&self, start: *mut u8) -> Result<()>;

    unsafe fn fill(&self, stream: RawStream, target: Raw, value: u8, bytes: usize) -> Result<()>;
    unsafe fn copy(&self, stream: RawStream, source: Raw, target: Raw, bytes: usize) -> Result<()>;
    unsafe fn upload(&self, stream: RawStream, source: *const u8, target: Raw, rows: Rows) -> Result<()>;
    unsafe fn download(&self, stream: RawStream, source: Raw, target: *mut u8, rows: Rows) -> Result<()>;
}

/// A vendor's kernels and graphs.
pub(in crate::device) trait Vendor: std::any::Any + Send + Sync {
    fn runtime(&self) -> Arc<dyn Runtime>;
    /// Is called once, as the device is opened.
    fn properties(&self) -> Result<Properties>;
    fn info(&self) -> &DeviceInfo;
    fn target(&self, options: BackendOptions) -> Target;
    /// Compiles or looks up the kernels of a plan for that target.
    fn load(&self, plan: &CompiledPlan, options: BackendOptions) -> Result<Box<dyn VendorKernels>>;
}
