//! Owners of a runtime's streams, events and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use super::{RawEvent, RawStream, Rows, Runtime};
use crate::device::StreamFlags;
use crate::device::backend::Raw;
use crate::error::{Context, Result};
use crate::signal::poll_until;

/// A driver's stream. It has no order with any other, not even the vendor's default stream.
///
/// # Lending memory
///
/// Queued work outlives the call that queues it, and a device's address can be the host's memory too. So whoever names
/// memory in a call *lends* it to the work, and promises that until the work is over:
///
/// 1. All the bytes that the work touches stay allocated, and are the caller's to use in that way.
/// 2. The host holds no reference to bytes that the work writes, and does not write those that it reads.
///
/// A stream that is capturing only stores the work. The promise is then made by whoever launches that.
pub(in crate::device) struct Stream {
    runtime: Arc<dyn Runtime>,
    pub raw: RawStream,
}

impl Stream {
    pub fn new(runtime: &Arc<dyn Runtime>) -> Result<Self> {
        Self::with(runtime, 0, StreamFlags::FAST_SYNC)
    }

    pub fn with(runtime: &Arc<dyn Runtime>, priority: i32, flags: StreamFlags) -> Result<Self> {
        Ok(Self { raw: runtime.create_stream(priority, flags)?, runtime: Arc::clone(runtime) })
    }

    /// # Safety
    ///
    /// `raw` is a live stream of this runtime's, which nothing else destroys.
    pub unsafe fn adopt(runtime: &Arc<dyn Runtime>, raw: RawStream) -> Self {
        Self { runtime: Arc::clone(runtime), raw }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.runtime.synchronize(self.raw) }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        unsafe { self.runtime.is_stream_done(self.raw) }
    }

    pub fn await_callback(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.runtime.await_callback(self.raw) }
    }

    /// Waits for the stream even if queuing work on it has failed, and returns the first failure. However the wait
    /// fails, the work is over by then, so its memory can be used again.
    pub fn sync_then<T>(&self, queued: Result<T>) -> Result<T> {
        let waited = self.synchronize().inspect_err(|_| _ = poll_until(None, || self.is_done()));
        queued.and_then(|value| waited.map(|()| value))
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { self.runtime.record(self.raw, event.raw_in(&self.runtime)) }
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { self.runtime.wait(self.raw, event.raw_in(&self.runtime)) }
    }

    /// # Safety
    ///
    /// The bytes are [lent](Self#lending-memory).
    pub unsafe fn fill(&self, target: Raw, value: u8, bytes: usize) -> Result<()> {
        match bytes {
            0 => Ok(()),
            // SAFETY: the stream is alive, and the caller lends the memory.
            _ => unsafe { self.runtime.fill(self.raw, target, value, bytes) },
        }
    }

    /// # Safety
    ///
    /// Both ranges are [lent](Self#lending-memory).
    pub unsafe fn copy(&self, source: Raw, target: Raw, bytes: usize) -> Result<()> {
        match bytes {
            0 => Ok(()),
            // SAFETY: the stream is alive, and the caller lends the memory.
            _ => unsafe { self.runtime.copy(self.raw, source, target, bytes) },
        }
    }

    /// # Safety
    ///
    /// The rows on both sides are [lent](Self#lending-memory), so `source` outlives this borrow.
    pub unsafe fn upload(&self, source: &Pinned, offset: usize, target: Raw, rows: Rows) -> Result<()> {
        let Some(source) = source.rows(offset, rows) else { return Ok(()) };
        // SAFETY: the stream is alive, the pinned rows are in bounds, and the caller lends the memory.
        unsafe { self.runtime.upload(self.raw, source, target, rows) }
    }

    /// # Safety
    ///
    /// The rows on both sides are [lent](Self#lending-memory), so `target` outlives this borrow.
    pub unsafe fn download(&self, source: Raw, target: &Pinned, offset: usize, rows: Rows) -> Result<()> {
        let Some(target) = target.rows(offset, rows) else { return Ok(()) };
        // SAFETY: the stream is alive, the pinned rows are in bounds, and the caller lends the memory.
        unsafe { self.runtime.download(self.raw, source, target, rows) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        _ = unsafe { self.runtime.destroy_stream(self.raw) };
    }
}

pub(in crate::device) struct Event {
    runtime: Arc<dyn Runtime>,
    pub raw: RawEvent,
}

impl Event {
    /// One that only orders.
    pub fn new(runtime: &Arc<dyn Runtime>) -> Result<Self> {
        Self::with(runtime, false, true)
    }

    pub fn with(runtime: &Arc<dyn Runtime>, is_timed: bool, spins: bool) -> Result<Self> {
        Ok(Self { raw: runtime.create_event(is_timed, spins)?, runtime: Arc::clone(runtime) })
    }

    /// # Safety
    ///
    /// `raw` is a live event of this runtime's, which nothing else destroys.
    pub unsafe fn adopt(runtime: &Arc<dyn Runtime>, raw: RawEvent) -> Self {
        Self { runtime: Arc::clone(runtime), raw }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        unsafe { self.runtime.is_event_done(self.raw) }
    }

    /// Returns whether it was reached in time.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<bool> {
        match deadline {
            // SAFETY: the event is alive.
            None => unsafe { self.runtime.synchronize_event(self.raw) }.map(|()| true),
            Some(_) => poll_until(deadline, || self.is_done()),
        }
    }

    /// `None` unless both have been reached.
    pub fn since(&self, start: &Self) -> Result<Option<Duration>> {
        // SAFETY: both are alive.
        unsafe { self.runtime.elapsed(start.raw_in(&self.runtime), self.raw) }
    }

    /// Another driver would take the handle for one of its own.
    fn raw_in(&self, runtime: &Arc<dyn Runtime>) -> RawEvent {
        assert!(Arc::ptr_eq(&self.runtime, runtime), "the event belongs to another device");
        self.raw
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its last use. Waits that are queued still hold.
        _ = unsafe { self.runtime.destroy_event(self.raw) };
    }
}

/// Device memory, which starts with whatever its last owner left. Not every driver waits for queued work before it
/// frees, so the owner must.
pub(in crate::device) struct Allocation {
    runtime: Arc<dyn Runtime>,
    pub address: Raw,
}

impl Allocation {
    pub fn new(runtime: &Arc<dyn Runtime>, bytes: usize) -> Result<Self> {
        let address = runtime.allocate(bytes.max(1)).context(|| format!("{bytes} bytes of device memory"))?;
        Ok(Self { address, runtime: Arc::clone(runtime) })
    }

    /// Unlike a drop, this returns the failure.
    pub(super) fn free(&mut self) -> Result<()> {
        match std::mem::take(&mut self.address) {
            0 => Ok(()),
            // SAFETY: the address was ours, and is now forgotten. Whoever lent it to work has waited for that.
            address => unsafe { self.runtime.free(address) },
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        _ = self.free();
    }
}

/// Page-locked host memory, aligned to a cache line at least. It starts as zeros.
pub(in crate::device) struct Pinned {
    runtime: Arc<dyn Runtime>,
    start: AtomicPtr<u8>,
    pub len: usize,
    /// Where kernels see it, if they can.
    pub address: Option<Raw>,
}

impl Pinned {
    pub fn new(runtime: &Arc<dyn Runtime>, len: usize) -> Result<Self> {
        let (start, address) = runtime.pin(len.max(1)).context(|| format!("{len} bytes of pinned memory"))?;
        // SAFETY: these are the bytes that were just allocated.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { runtime: Arc::clone(runtime), start: AtomicPtr::new(start), len, address })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.load(Ordering::Relaxed)
    }

    /// # Safety
    ///
    /// No copy or kernel that uses it is queued.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and borrowed as `self` is.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }

    /// Where the rows at `offset` start, which it must hold; `None` if they are empty.
    fn rows(&self, offset: usize, Rows { bytes, stride, count }: Rows) -> Option<*mut u8> {
        (bytes > 0 && count > 0).then(|| {
            assert!(offset + (count - 1) * stride + bytes <= self.len);
            self.start().wrapping_add(offset)
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        _ = unsafe { self.runtime.unpin(self.start()) };
    }
}
