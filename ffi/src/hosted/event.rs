//! Events.

use anabranch::{Device, Event, EventFlags};

use super::device::anb_device;
use super::failure::guard;
use super::registry::{find, insert, remove};
use super::timeout;
use crate::boundary::Out;
use crate::status::*;

/// Orders one stream after another, or the host after a stream.
#[repr(transparent)]
pub struct anb_event(pub(super) u64);

/// Makes an event. One that `is_timed` notes when it is reached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_event_new(
    device: anb_device,
    is_timed: bool,
    event: *mut anb_event,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(event)? };
        let timing = if is_timed { EventFlags::TIMING } else { EventFlags::NONE };
        out.give(anb_event(insert(
            find::<Device>(device.0)?.create_event_with(timing | EventFlags::FAST_SYNC)?,
        )))
    })
}

/// Waits for the event's latest record, of which there must be one, and returns the failure of any work before it.
#[unsafe(no_mangle)]
pub extern "C" fn anb_event_sync(event: anb_event, timeout_ns: u64) -> anb_status {
    guard(|| Ok(find::<Event>(event.0)?.sync(timeout(timeout_ns))?))
}

/// Whether the latest record has been reached. This does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_event_is_done(event: anb_event, is_done: *mut bool) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(is_done)? };
        out.give(find::<Event>(event.0)?.is_done()?)
    })
}

/// Waits for two timed events, and gives the time from `start` to `end`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_event_elapsed(
    start: anb_event,
    end: anb_event,
    nanoseconds: *mut u64,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let out = unsafe { Out::new(nanoseconds)? };
        let elapsed = find::<Event>(end.0)?.elapsed_since(&*find(start.0)?)?;
        out.give(elapsed.as_nanos().try_into().unwrap_or(u64::MAX))
    })
}

/// Gives up the handle. Records and waits that are queued still hold.
#[unsafe(no_mangle)]
pub extern "C" fn anb_event_free(event: anb_event) -> anb_status {
    guard(|| remove::<Event>(event.0))
}
