//! Streams, events, memory, copies and callbacks.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use super::Card;
use super::context::acl;
use super::table::*;
use crate::device::StreamFlags;
use crate::device::accelerator::{RawEvent, RawStream, Rows, Runtime, from_raw, to_raw};
use crate::device::backend::Raw;
use crate::error::{Result, ensure};
use crate::targets::acl::ALIGNMENT;

/// How long a callback's thread sleeps before it looks whether the stream has failed, which would strand it.
const REPORT_MILLISECONDS: i32 = 100;

thread_local!(static WAS_CALLED_BACK: Cell<bool> = const { Cell::new(false) });

/// The driver calls it from `aclrtProcessReport`, on the thread that waits.
extern "C" fn note_callback(_: *mut c_void) {
    WAS_CALLED_BACK.set(true);
}

/// The driver knows a thread by this, and not by the kernel's number.
fn this_thread() -> u64 {
    #[cfg(unix)]
    // SAFETY: it has no preconditions.
    return unsafe { libc::pthread_self() } as u64;
    #[cfg(not(unix))]
    0
}

#[allow(
    unsafe_op_in_unsafe_fn,
    reason = "each unsafe method is the driver's own call, on the same conditions"
)]
impl Card {
    /// Releases up to 8.1 queue only copies between aligned addresses. Others wait for the stream, and then block.
    fn can_queue(&self, addresses: [Raw; 2]) -> bool {
        self.context.api.pools.is_some() || addresses.iter().all(|address| address.is_multiple_of(ALIGNMENT))
    }

    unsafe fn copy_rows(
        &self,
        stream: RawStream,
        source: Raw,
        target: Raw,
        rows: Rows,
        kind: aclrtMemcpyKind,
    ) -> Result<()> {
        (0..rows.count)
            .map(|row| [source, target].map(|start| start + (row * rows.stride) as u64))
            .try_for_each(|ends| {
                let ([source, target], bytes) = (ends.map(from_raw::<c_void>), rows.bytes);
                if self.can_queue(ends) {
                    return acl!(
                        self.context,
                        aclrtMemcpyAsync(target, bytes, source, bytes, kind, stream.ptr())
                    );
                }
                self.synchronize(stream)
                    .and_then(|()| acl!(self.context, aclrtMemcpy(target, bytes, source, bytes, kind)))
            })
    }

    unsafe fn process_reports(&self, stream: RawStream) -> Result<()> {
        WAS_CALLED_BACK.set(false);
        acl!(
            self.context,
            aclrtLaunchCallback(note_callback, null_mut(), ACL_CALLBACK_NO_BLOCK, stream.ptr())
        )?;
        while !WAS_CALLED_BACK.get() {
            self.context.in_context(|| {
                match (self.context.api.core.aclrtProcessReport)(REPORT_MILLISECONDS) {
                    ACL_ERROR_RT_REPORT_TIMEOUT | ACL_ERROR_RT_THREAD_SUBSCRIBE => {
                        self.context.api.take_error_text();
                        self.is_stream_done(stream).map(drop)
                    }
                    status => self.context.check("aclrtProcessReport", status),
                }
            })?;
        }
        self.synchronize(stream)
    }
}

#[allow(
    unsafe_op_in_unsafe_fn,
    reason = "each unsafe method is the driver's own call, on the same conditions"
)]
impl Runtime for Card {
    fn enter(&self, call: &mut dyn FnMut()) -> Result<()> {
        self.context.in_context(|| Ok(()).inspect(|()| call()))
    }

    /// The manual calls the priority reserved.
    fn create_stream(&self, _: i32, flags: StreamFlags) -> Result<RawStream> {
        let known = [
            (StreamFlags::FAST_LAUNCH, ACL_STREAM_FAST_LAUNCH),
            (StreamFlags::FAST_SYNC, ACL_STREAM_FAST_SYNC),
        ];
        let (bits, mut stream) =
            (known.iter().filter(|(own, _)| flags.contains(*own)).map(|(_, bit)| bit).sum(), null_mut());
        // SAFETY: the pointer is to a local, and what is destroyed has just been made.
        unsafe {
            acl!(self.context, aclrtCreateStreamWithConfig(&mut stream, 0, bits))?;
            acl!(self.context, aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE))
                .inspect_err(|_| _ = self.destroy_stream(RawStream(to_raw(stream))))?;
        }
        Ok(RawStream(to_raw(stream)))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        acl!(self.context, aclrtDestroyStream(stream.ptr()))
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        acl!(self.context, aclrtSynchronizeStream(stream.ptr()))
    }

    unsafe fn is_stream_done(&self, stream: RawStream) -> Result<bool> {
        let mut status = ACL_STREAM_STATUS_NOT_READY;
        acl!(self.context, aclrtStreamQuery(stream.ptr(), &mut status))
            .map(|()| status == ACL_STREAM_STATUS_COMPLETE)
    }

    /// The calling thread is the stream's callback thread meanwhile. Users' code runs afterwards, outside the driver.
    unsafe fn await_callback(&self, stream: RawStream) -> Result<()> {
        acl!(self.context, aclrtSubscribeReport(this_thread(), stream.ptr()))?;
        let processed = self.process_reports(stream);
        processed.and(acl!(self.context, aclrtUnSubscribeReport(this_thread(), stream.ptr())))
    }

    /// These are the events that need no reset. The classic kind is for bound streams alone.
    fn create_event(&self, is_timed: bool, _: bool) -> Result<RawEvent> {
        let (timing, mut event) = (if is_timed { ACL_EVENT_TIME_LINE } else { 0 }, null_mut());
        let flags = ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | timing;
        // SAFETY: the pointer is to a local.
        unsafe { acl!(self.context, aclrtCreateEventExWithFlag(&mut event, flags)) }
            .map(|()| RawEvent(to_raw(event)))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        acl!(self.context, aclrtDestroyEvent(event.ptr()))
    }

    unsafe fn record(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        acl!(self.context, aclrtRecordEvent(event.ptr(), stream.ptr()))
    }

    unsafe fn wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        acl!(self.context, aclrtStreamWaitEvent(stream.ptr(), event.ptr()))
    }

    unsafe fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        acl!(self.context, aclrtSynchronizeEvent(event.ptr()))
    }

    unsafe fn is_event_done(&self, event: RawEvent) -> Result<bool> {
        let mut status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
        acl!(self.context, aclrtQueryEventStatus(event.ptr(), &mut status))
            .map(|()| status == ACL_EVENT_RECORDED_STATUS_COMPLETE)
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<Option<Duration>> {
        if !(self.is_event_done(start)? && self.is_event_done(end)?) {
            return Ok(None);
        }
        let mut milliseconds = 0.0;
        acl!(self.context, aclrtEventElapsedTime(&mut milliseconds, start.ptr(), end.ptr()))?;
        Ok(Some(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()))
    }

    fn allocate(&self, bytes: usize) -> Result<Raw> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { acl!(self.context, aclrtMalloc(&mut start, bytes, ACL_MEM_MALLOC_HUGE_FIRST)) }
            .map(|()| to_raw(start))
    }

    unsafe fn free(&self, address: Raw) -> Result<()> {
        acl!(self.context, aclrtFree(from_raw(address)))
    }

    fn check_memory(&self, address: Raw, _: usize) -> Result<()> {
        ensure!(
            address.is_multiple_of(ALIGNMENT),
            "{address:#x} is not aligned to {ALIGNMENT} bytes, as Ascend needs"
        );
        Ok(())
    }

    fn pin(&self, bytes: usize) -> Result<(*mut u8, Option<Raw>)> {
        let mut start = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { acl!(self.context, aclrtMallocHost(&mut start, bytes)) }.map(|()| (start.cast(), None))
    }

    unsafe fn unpin(&self, start: *mut u8) -> Result<()> {
        acl!(self.context, aclrtFreeHost(start.cast()))
    }

    unsafe fn fill(&self, stream: RawStream, target: Raw, value: u8, bytes: usize) -> Result<()> {
        if self.can_queue([target; 2]) {
            return acl!(
                self.context,
                aclrtMemsetAsync(from_raw(target), bytes, value.into(), bytes, stream.ptr())
            );
        }
        self.synchronize(stream)
            .and_then(|()| acl!(self.context, aclrtMemset(from_raw(target), bytes, value.into(), bytes)))
    }

    unsafe fn copy(&self, stream: RawStream, source: Raw, target: Raw, bytes: usize) -> Result<()> {
        self.copy_rows(stream, source, target, Rows::flat(bytes), ACL_MEMCPY_DEVICE_TO_DEVICE)
    }

    unsafe fn upload(&self, stream: RawStream, source: *const u8, target: Raw, rows: Rows) -> Result<()> {
        self.copy_rows(stream, to_raw(source.cast_mut()), target, rows, ACL_MEMCPY_HOST_TO_DEVICE)
    }

    unsafe fn download(&self, stream: RawStream, source: Raw, target: *mut u8, rows: Rows) -> Result<()> {
        self.copy_rows(stream, source, to_raw(target), rows, ACL_MEMCPY_DEVICE_TO_HOST)
    }
}
