//! Streams, events and copies.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUDA_MEMCPY2D, CUevent_flags, CUmemorytype, CUstream_flags};

use super::gpu::cu;
use super::{Gpu, Handle, Pinned};
use crate::error::Result;
use crate::signal::poll_until;

/// It has no order with any other, not even the legacy default stream.
pub(in crate::device) struct Stream {
    pub(super) gpu: Arc<Gpu>,
    pub(super) handle: Handle<sys::CUstream_st>,
}

/// Equal rows at equal distances, alike on both sides of a copy.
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

    /// The rows at `offset` in `pinned`, which must hold them.
    fn within(self, pinned: &Pinned, offset: usize) -> *mut std::ffi::c_void {
        assert!(offset + (self.count - 1) * self.stride + self.bytes <= pinned.len);
        pinned.start().wrapping_add(offset).cast()
    }

    fn copy(
        self,
        source: CUmemorytype,
        target: CUmemorytype,
        host: *mut std::ffi::c_void,
        device: u64,
    ) -> CUDA_MEMCPY2D {
        // The driver looks only at the addresses of each side's own type.
        CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: source,
            srcHost: host,
            srcDevice: device,
            srcArray: null_mut(),
            srcPitch: self.stride,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: target,
            dstHost: host,
            dstDevice: device,
            dstArray: null_mut(),
            dstPitch: self.stride,
            WidthInBytes: self.bytes,
            Height: self.count,
        }
    }
}

const HOST: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_HOST;
const DEVICE: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_DEVICE;

impl Stream {
    pub fn new(gpu: &Arc<Gpu>, priority: i32) -> Result<Self> {
        let (mut handle, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { cu!(gpu, cuStreamCreateWithPriority(&mut handle, flags, priority)) }?;
        Ok(Self { gpu: Arc::clone(gpu), handle: Handle(handle) })
    }

    pub fn native(&self) -> u64 {
        self.handle.0.expose_provenance() as u64
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { cu!(self.gpu, cuStreamSynchronize(self.handle.0)) }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        self.gpu.is_ready("cuStreamQuery", unsafe { cu!(@status self.gpu, cuStreamQuery(self.handle.0)) })
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { cu!(self.gpu, cuEventRecord(event.handle.0, self.handle.0)) }
    }

    /// An event that has never been recorded orders nothing.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { cu!(self.gpu, cuStreamWaitEvent(self.handle.0, event.handle.0, 0)) }
    }

    pub fn fill(&self, target: u64, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: the host holds no reference to device memory.
        if bytes == 0 {
            Ok(())
        } else {
            unsafe { cu!(self.gpu, cuMemsetD8Async(target, value, bytes, self.handle.0)) }
        }
    }

    pub fn copy(&self, source: u64, target: u64, bytes: usize) -> Result<()> {
        let stream = self.handle.0;
        // SAFETY: the host holds no reference to device memory.
        if bytes == 0 {
            Ok(())
        } else {
            unsafe { cu!(self.gpu, cuMemcpyDtoDAsync_v2(target, source, bytes, stream)) }
        }
    }

    pub fn upload(&self, source: &Pinned, offset: usize, target: u64, rows: Rows) -> Result<()> {
        if rows.bytes == 0 || rows.count == 0 {
            return Ok(());
        }
        let (source, stream) = (rows.within(source, offset), self.handle.0);
        // SAFETY: the rows are in bounds, and whoever borrows pinned bytes rules out queued copies.
        unsafe {
            match rows.count {
                1 => cu!(self.gpu, cuMemcpyHtoDAsync_v2(target, source, rows.bytes, stream)),
                _ => cu!(self.gpu, cuMemcpy2DAsync_v2(&rows.copy(HOST, DEVICE, source, target), stream)),
            }
        }
    }

    pub fn download(&self, source: u64, target: &Pinned, offset: usize, rows: Rows) -> Result<()> {
        if rows.bytes == 0 || rows.count == 0 {
            return Ok(());
        }
        let (target, stream) = (rows.within(target, offset), self.handle.0);
        // SAFETY: as for an upload.
        unsafe {
            match rows.count {
                1 => cu!(self.gpu, cuMemcpyDtoHAsync_v2(target, source, rows.bytes, stream)),
                _ => cu!(self.gpu, cuMemcpy2DAsync_v2(&rows.copy(DEVICE, HOST, target, source), stream)),
            }
        }
    }

    /// Waits for what `queued` has queued even if that failed, and returns the first failure. However the wait
    /// fails, the work is over by then, so its memory can be used again.
    pub fn settle<T>(&self, queued: Result<T>) -> Result<T> {
        let waited = self.synchronize().inspect_err(|_| _ = poll_until(None, || self.is_done()));
        queued.and_then(|value| waited.map(|()| value))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is its last use. The driver finishes its work first.
        _ = unsafe { cu!(self.gpu, cuStreamDestroy_v2(self.handle.0)) };
    }
}

pub(in crate::device) struct Event {
    gpu: Arc<Gpu>,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    /// One that only orders.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Self::with(gpu, false, true)
    }

    pub fn with(gpu: &Arc<Gpu>, is_timed: bool, spins: bool) -> Result<Self> {
        let untimed = if is_timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let blocking = if spins { 0 } else { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 };
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(gpu, cuEventCreate(&mut handle, untimed | blocking)) }?;
        Ok(Self { gpu: Arc::clone(gpu), handle: Handle(handle) })
    }

    pub fn native(&self) -> u64 {
        self.handle.0.expose_provenance() as u64
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.gpu.is_ready("cuEventQuery", unsafe { cu!(@status self.gpu, cuEventQuery(self.handle.0)) })
    }

    /// Returns whether it was reached in time.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<bool> {
        match deadline {
            // SAFETY: the event is alive.
            None => unsafe { cu!(self.gpu, cuEventSynchronize(self.handle.0)) }.map(|()| true),
            Some(_) => poll_until(deadline, || self.is_done()),
        }
    }

    /// `None` unless both have been reached.
    pub fn since(&self, start: &Self) -> Result<Option<Duration>> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> u32;
        let (mut milliseconds, elapsed) = (0f32, self.gpu.libraries.driver.cuEventElapsedTime);
        // SAFETY: both are alive. The type is spelt out as cudarc lacks it if another crate asks for CUDA 13.
        let call = || unsafe { elapsed.cast::<Elapsed>()(&mut milliseconds, start.handle.0, self.handle.0) };
        let is_ready = self.gpu.is_ready("cuEventElapsedTime", self.gpu.bound(call))?;
        Ok(is_ready.then(|| Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its last use. Waits that are queued still hold.
        _ = unsafe { cu!(self.gpu, cuEventDestroy_v2(self.handle.0)) };
    }
}
