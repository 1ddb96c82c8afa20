//! Streams, events, memory and copies.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{
    self, CU_MEMHOSTALLOC_DEVICEMAP, CUDA_MEMCPY2D, CUevent_flags, CUmemorytype, CUpointer_attribute,
    CUstream_flags,
};

use super::Gpu;
use super::gpu::cu;
use crate::device::StreamFlags;
use crate::device::accelerator::{RawEvent, RawStream, Rows, Runtime, to_raw};
use crate::device::backend::Raw;
use crate::error::{Result, ensure};

const HOST: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_HOST;
const DEVICE: CUmemorytype = CUmemorytype::CU_MEMORYTYPE_DEVICE;

/// The driver looks only at the addresses of each side's own type.
fn rows_copy(
    rows: Rows,
    [source, target]: [CUmemorytype; 2],
    host: *mut c_void,
    device: Raw,
) -> CUDA_MEMCPY2D {
    CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: source,
        srcHost: host,
        srcDevice: device,
        srcArray: null_mut(),
        srcPitch: rows.stride,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: target,
        dstHost: host,
        dstDevice: device,
        dstArray: null_mut(),
        dstPitch: rows.stride,
        WidthInBytes: rows.bytes,
        Height: rows.count,
    }
}

#[allow(
    unsafe_op_in_unsafe_fn,
    reason = "each unsafe method is the driver's own call, on the same conditions"
)]
impl Runtime for Gpu {
    fn enter(&self, call: &mut dyn FnMut()) -> Result<()> {
        self.in_context(call)
    }

    fn create_stream(&self, priority: i32, _: StreamFlags) -> Result<RawStream> {
        let (mut stream, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { cu!(self, cuStreamCreateWithPriority(&mut stream, flags, priority)) }
            .map(|()| RawStream(to_raw(stream)))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        cu!(self, cuStreamDestroy_v2(stream.ptr()))
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        cu!(self, cuStreamSynchronize(stream.ptr()))
    }

    unsafe fn is_stream_done(&self, stream: RawStream) -> Result<bool> {
        self.is_ready("cuStreamQuery", cu!(@status self, cuStreamQuery(stream.ptr())))
    }

    fn create_event(&self, is_timed: bool, spins: bool) -> Result<RawEvent> {
        let untimed = if is_timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let blocking = if spins { 0 } else { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 };
        let mut event = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(self, cuEventCreate(&mut event, untimed | blocking)) }.map(|()| RawEvent(to_raw(event)))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        cu!(self, cuEventDestroy_v2(event.ptr()))
    }

    unsafe fn record(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        cu!(self, cuEventRecord(event.ptr(), stream.ptr()))
    }

    unsafe fn wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        cu!(self, cuStreamWaitEvent(stream.ptr(), event.ptr(), 0))
    }

    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        cu!(self, cuEventSynchronize(event.ptr()))
    }

    unsafe fn is_event_done(&self, event: RawEvent) -> Result<bool> {
        self.is_ready("cuEventQuery", cu!(@status self, cuEventQuery(event.ptr())))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<Option<Duration>> {
        // This is spelt out as cudarc lacks it if another crate asks for CUDA 13.
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> u32;
        let (mut milliseconds, elapsed) = (0f32, self.libraries.driver.cuEventElapsedTime.cast::<Elapsed>());
        let status = self.in_context(|| elapsed(&mut milliseconds, start.ptr(), end.ptr()));
        let is_ready = self.is_ready("cuEventElapsedTime", status)?;
        Ok(is_ready.then(|| Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()))
    }

    fn allocate(&self, bytes: usize) -> Result<Raw> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(self, cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
    }

    unsafe fn free(&self, address: Raw) -> Result<()> {
        cu!(self, cuMemFree_v2(address))
    }

    fn check_memory(&self, address: Raw, bytes: usize) -> Result<()> {
        for end in [address, address.saturating_add(bytes.max(1) as u64 - 1)] {
            let (mut ordinal, attribute) = (-1, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
            // SAFETY: this attribute is an `int`.
            let known =
                unsafe { cu!(self, cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, end)) };
            ensure!(
                known.is_ok() && ordinal == self.ordinal as i32,
                "{end:#x} is not in the memory of cuda:{}",
                self.ordinal
            );
        }
        Ok(())
    }

    fn pin(&self, bytes: usize) -> Result<(*mut u8, Option<Raw>)> {
        let (mut start, mut address) = (null_mut(), 0);
        // SAFETY: the pointers are to locals, and what is freed has just been allocated.
        unsafe {
            cu!(self, cuMemHostAlloc(&mut start, bytes, CU_MEMHOSTALLOC_DEVICEMAP))?;
            cu!(self, cuMemHostGetDevicePointer_v2(&mut address, start, 0))
                .inspect_err(|_| _ = self.unpin(start.cast()))?;
        }
        Ok((start.cast(), Some(address)))
    }

    unsafe fn unpin(&self, start: *mut u8) -> Result<()> {
        cu!(self, cuMemFreeHost(start.cast()))
    }

    unsafe fn fill(&self, stream: RawStream, target: Raw, value: u8, bytes: usize) -> Result<()> {
        cu!(self, cuMemsetD8Async(target, value, bytes, stream.ptr()))
    }

    unsafe fn copy(&self, stream: RawStream, source: Raw, target: Raw, bytes: usize) -> Result<()> {
        cu!(self, cuMemcpyDtoDAsync_v2(target, source, bytes, stream.ptr()))
    }

    unsafe fn upload(&self, stream: RawStream, source: *const u8, target: Raw, rows: Rows) -> Result<()> {
        let (source, stream) = (source.cast_mut().cast(), stream.ptr());
        match rows.count {
            1 => cu!(self, cuMemcpyHtoDAsync_v2(target, source, rows.bytes, stream)),
            _ => cu!(self, cuMemcpy2DAsync_v2(&rows_copy(rows, [HOST, DEVICE], source, target), stream)),
        }
    }

    unsafe fn download(&self, stream: RawStream, source: Raw, target: *mut u8, rows: Rows) -> Result<()> {
        let (target, stream) = (target.cast(), stream.ptr());
        match rows.count {
            1 => cu!(self, cuMemcpyDtoHAsync_v2(target, source, rows.bytes, stream)),
            _ => cu!(self, cuMemcpy2DAsync_v2(&rows_copy(rows, [DEVICE, HOST], target, source), stream)),
        }
    }
}
