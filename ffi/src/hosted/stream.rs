//! Streams.

use std::ffi::c_void;

use anabranch::{Device, DeviceTensor, Stream};

use super::device::anb_device;
use super::event::anb_event;
use super::failure::{Failure, guard};
use super::registry::{find, insert, remove};
use super::tensor::{anb_tensor, copy_from_tensor, tensor_from};
use super::timeout;
use crate::boundary::{Out, bytes_in, bytes_out};
use crate::status::*;

/// A queue of work that runs in order. After a failure it skips its work until `anb_stream_recover`.
#[repr(transparent)]
pub struct anb_stream(pub(super) u64);

/// Makes a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_stream_new(device: anb_device, stream: *mut anb_stream) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(stream)? };
        out.give(anb_stream(insert(find::<Device>(device.0)?.create_stream()?)))
    })
}

/// Queues the filling of `target` with the `bytes` that `data` has now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_stream_upload(
    stream: anb_stream,
    data: *const c_void,
    bytes: usize,
    target: anb_tensor,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let data = unsafe { bytes_in(data, bytes)? };
        let target = find::<DeviceTensor>(target.0)?;
        Ok(find::<Stream>(stream.0)?.upload(&tensor_from(target.ty(), data)?, &target)?)
    })
}

/// Waits for the stream's work, and copies `source` to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_stream_read(
    stream: anb_stream,
    source: anb_tensor,
    data: *mut c_void,
    bytes: usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let data = unsafe { bytes_out(data, bytes)? };
        copy_from_tensor(&find::<Stream>(stream.0)?.read(&*find(source.0)?)?, data)
    })
}

/// Queues a call of `callback`, with `ANB_OK` or the stream's failure. Later work waits until it returns. It may come
/// on another thread, and cannot call the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_stream_callback(
    stream: anb_stream,
    callback: Option<unsafe extern "C" fn(context: *mut c_void, status: anb_status)>,
    context: *mut c_void,
) -> anb_status {
    guard(|| {
        let (callback, context) = (callback.ok_or(ANB_NULL)?, context.expose_provenance());
        let call = move |outcome: anabranch::Result<()>| {
            let status = outcome.map_or_else(|error| Failure::from(error).status, |()| ANB_OK);
            // SAFETY: by the conventions, a callback is valid and returns.
            unsafe { callback(std::ptr::with_exposed_provenance_mut(context), status) }
        };
        Ok(find::<Stream>(stream.0)?.callback(call)?)
    })
}

/// Records `event`: it is reached when all that has been queued here is done.
#[unsafe(no_mangle)]
pub extern "C" fn anb_stream_record(stream: anb_stream, event: anb_event) -> anb_status {
    guard(|| Ok(find::<Stream>(stream.0)?.record(&*find(event.0)?)?))
}

/// Holds later work until the latest record of `event` is reached, or if it has none yet, the first.
#[unsafe(no_mangle)]
pub extern "C" fn anb_stream_wait(stream: anb_stream, event: anb_event) -> anb_status {
    guard(|| Ok(find::<Stream>(stream.0)?.wait(&*find(event.0)?)?))
}

/// Waits for all that has been queued.
#[unsafe(no_mangle)]
pub extern "C" fn anb_stream_sync(stream: anb_stream, timeout_ns: u64) -> anb_status {
    guard(|| Ok(find::<Stream>(stream.0)?.sync(timeout(timeout_ns))?))
}

/// Whether all that has been queued is done. This does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_stream_is_done(stream: anb_stream, is_done: *mut bool) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(is_done)? };
        out.give(find::<Stream>(stream.0)?.is_done()?)
    })
}

/// Waits for all that has been queued, and lets a failed stream work again.
#[unsafe(no_mangle)]
pub extern "C" fn anb_stream_recover(stream: anb_stream) -> anb_status {
    guard(|| Ok(find::<Stream>(stream.0)?.recover().map(drop)?))
}

/// Finishes the stream's work, and destroys it.
#[unsafe(no_mangle)]
pub extern "C" fn anb_stream_free(stream: anb_stream) -> anb_status {
    guard(|| remove::<Stream>(stream.0))
}
