//! Work that the driver stores and replays: captured from ordinary streams, or built on streams that are bound to it.

use std::ptr::null_mut;
use std::sync::Arc;

use super::Card;
use super::context::acl;
use super::table::*;
use crate::device::accelerator::{Event, RawEvent, RawStream, Runtime, Stream, from_raw, to_raw};
use crate::device::backend::Raw;
use crate::error::{Result, catching_panics};

/// What ACL calls a model's running instance.
pub(in crate::device) struct ModelInstance {
    card: Arc<Card>,
    handle: Raw,
    bound: Vec<Arc<Stream>>,
    events: Vec<Arc<Event>>,
}

impl ModelInstance {
    /// Stores what `queue` queues on `origin`, and on the streams that it forks from there and joins again.
    ///
    /// # Safety
    ///
    /// `origin` is this card's.
    pub unsafe fn capture(
        card: &Arc<Card>,
        origin: &Stream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (stream, mut handle) = (origin.raw.ptr(), null_mut());
        // SAFETY: the stream is alive. In this mode other threads may go on with blocking copies.
        unsafe { acl!(card.context, aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED)) }?;
        // A stream that is still capturing could be neither waited for nor destroyed.
        let queued = catching_panics(queue);
        // SAFETY: the pointer is to a local.
        let ended = unsafe { acl!(card.context, aclmdlRICaptureEnd(stream, &mut handle)) };
        queued.and(ended.map(|()| Self::of(card, handle)))
    }

    /// Has `describe` bind streams and queue work on them. It returns the stream on which every path ends.
    pub fn build(
        card: &Arc<Card>,
        describe: impl FnOnce(&mut InstanceBuilder<'_>) -> Result<Arc<Stream>>,
    ) -> Result<Self> {
        let (control, mut handle) = (card.context.api.control.as_ref().map_err(Clone::clone)?, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { acl!(card.context, control => aclmdlRIBuildBegin(&mut handle, 0)) }?;
        let mut this = Self::of(card, handle);
        let last = describe(&mut InstanceBuilder { instance: &mut this, control })?;
        // SAFETY: both are alive.
        unsafe {
            acl!(card.context, control => aclmdlRIEndTask(handle, last.raw.ptr()))?;
            acl!(card.context, control => aclmdlRIBuildEnd(handle, null_mut())).map(|()| this)
        }
    }

    fn of(card: &Arc<Card>, handle: Handle) -> Self {
        Self { card: Arc::clone(card), handle: to_raw(handle), bound: Vec::new(), events: Vec::new() }
    }

    /// Runs it in the stream's order. On the older chips this blocks.
    ///
    /// # Safety
    ///
    /// The stream is this card's. `self`, and all the memory that its tasks name, are [lent](Stream#lending-memory).
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let (context, handle) = (&self.card.context, from_raw(self.handle));
        match &context.api.control {
            Ok(control) if !self.card.chip.captures => {
                // SAFETY: it is alive, and the caller lends the memory.
                stream
                    .synchronize()
                    .and_then(|()| unsafe { acl!(context, control => aclmdlRIExecute(handle, -1)) })
            }
            // SAFETY: likewise.
            _ => unsafe { acl!(context, aclmdlRIExecuteAsync(handle, stream.raw.ptr())) },
        }
    }
}

impl Drop for ModelInstance {
    fn drop(&mut self) {
        let (context, handle) = (&self.card.context, from_raw(self.handle));
        for (stream, control) in self.bound.iter().zip(context.api.control.iter().cycle()) {
            // SAFETY: both are alive.
            _ = unsafe { acl!(context, control => aclmdlRIUnbindStream(handle, stream.raw.ptr())) };
        }
        // SAFETY: this is its last use. Its streams are destroyed after it.
        _ = unsafe { acl!(context, aclmdlRIDestroy(handle)) };
    }
}

/// Binds streams to a model that is being built. Its methods take only streams that it has made.
pub(in crate::device) struct InstanceBuilder<'a> {
    instance: &'a mut ModelInstance,
    control: &'static Control,
}

impl InstanceBuilder<'_> {
    /// A head starts with each launch. Any other stream waits to be activated.
    pub fn stream(&mut self, is_head: bool) -> Result<Arc<Stream>> {
        let (ModelInstance { card, handle, bound, .. }, mut raw) = (&mut *self.instance, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { acl!(card.context, aclrtCreateStreamWithConfig(&mut raw, 0, ACL_STREAM_PERSISTENT)) }?;
        // SAFETY: the card has just made it.
        let stream = Arc::new(unsafe {
            Stream::adopt(&(Arc::clone(card) as Arc<dyn Runtime>), RawStream(to_raw(raw)))
        });
        let flag = if is_head { ACL_MODEL_STREAM_FLAG_HEAD } else { ACL_MODEL_STREAM_FLAG_DEFAULT };
        // SAFETY: both are alive.
        unsafe { acl!(card.context, self.control => aclmdlRIBindStream(from_raw(*handle), raw, flag)) }?;
        bound.push(Arc::clone(&stream));
        Ok(stream)
    }

    /// A classic event, which is the only kind that a bound stream takes.
    pub fn event(&mut self) -> Result<Arc<Event>> {
        let (ModelInstance { card, events, .. }, mut raw) = (&mut *self.instance, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { acl!(card.context, aclrtCreateEventWithFlag(&mut raw, ACL_EVENT_SYNC)) }?;
        // SAFETY: the card has just made it.
        let event =
            Arc::new(unsafe { Event::adopt(&(Arc::clone(card) as Arc<dyn Runtime>), RawEvent(to_raw(raw))) });
        events.push(Arc::clone(&event));
        Ok(event)
    }

    /// Waits for an event and clears it, which is what a wait means in a plan.
    pub fn wait_and_reset(&self, stream: &Stream, event: &Event) -> Result<()> {
        stream.wait(event)?;
        // SAFETY: both are alive, and the wait has checked that they are of one card.
        unsafe { acl!(self.instance.card.context, aclrtResetEvent(event.raw.ptr(), self.handle_of(stream))) }
    }

    /// Starts `other` from its first task.
    pub fn activate(&self, stream: &Stream, other: &Stream) -> Result<()> {
        let [stream, other] = [stream, other].map(|own| self.handle_of(own));
        // SAFETY: both are alive.
        unsafe { acl!(self.instance.card.context, self.control => aclrtActiveStream(other, stream)) }
    }

    /// Leaves `stream` for `other` if the int64 at the first address is below that at the second.
    pub fn switch_if_less(&self, stream: &Stream, addresses: [Raw; 2], other: &Stream) -> Result<()> {
        let ([left, right], [stream, other]) =
            (addresses.map(from_raw), [stream, other].map(|own| self.handle_of(own)));
        // SAFETY: the streams are alive, and only store the task. Whoever launches it lends the two words.
        unsafe {
            acl!(self.instance.card.context, self.control => aclrtSwitchStream(left, ACL_RT_LESS, right, ACL_RT_SWITCH_INT64, other, null_mut(), stream))
        }
    }

    /// Any other stream would run a task at once, with no launch to vouch for its memory.
    fn handle_of(&self, stream: &Stream) -> Handle {
        assert!(
            self.instance.bound.iter().any(|own| std::ptr::eq(&**own, stream)),
            "the stream is not bound"
        );
        stream.raw.ptr()
    }
}
