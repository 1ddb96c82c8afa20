//! What a vendor supplies for a loaded plan: launches of its kernels, and captures of a step.

use std::sync::Arc;

use anabranch_core::{Action, KernelId, StreamId};

use super::{Dispatcher, Feed};
use crate::device::LoopForm;
use crate::device::accelerator::{Event, Runtime, Stream};
use crate::error::{Error, Result};
use crate::plan::Plan;

pub(in crate::device) trait VendorKernels: Send + Sync {
    /// Queues one of the vendor's own kernels on `target`, which stands for the plan's `stream`.
    ///
    /// # Safety
    ///
    /// As for [`Dispatcher::issue`].
    unsafe fn issue(
        &self,
        dispatcher: &Dispatcher,
        target: &Stream,
        stream: StreamId,
        kernel: KernelId,
    ) -> Result<()>;
    /// Starts a launch, which has queued no kernel yet.
    ///
    /// # Safety
    ///
    /// `self` is kept until the stream is idle.
    unsafe fn reset(&self, stream: &Stream, has_feed: bool) -> Result<()>;
    /// The first bad value that a kernel is known to have met.
    fn fault(&self, plan: &Plan) -> Option<Error>;

    /// The forms to try before stream replay, best first, and why there is no better.
    fn forms(&self, plan: &Plan) -> (Vec<LoopForm>, Option<String>);
    fn ring_options(&self) -> RingOptions {
        RingOptions::default()
    }
    /// Has libraries do now what they put off until first use, and so would do during a capture. It changes nothing
    /// but features, and waits for the stream.
    ///
    /// # Safety
    ///
    /// As for [`Dispatcher::issue`], until this returns. No kernel of the plan is queued.
    unsafe fn warm_up(&self, _dispatcher: &Dispatcher, _stream: &Stream) -> Result<()> {
        Ok(())
    }
    /// Stores a step on the buffers that are bound, in one of those forms. None of it runs yet.
    fn capture(
        &self,
        dispatcher: &Dispatcher,
        feed: Option<&Feed>,
        form: LoopForm,
    ) -> Result<Box<dyn CapturedStep>>;
}

/// What a vendor asks of a feed's rings.
#[derive(Default)]
pub(in crate::device) struct RingOptions {
    /// Whether even a small batch is uploaded as soon as it is fetched.
    pub uploads_every_batch: bool,
    /// How much of each slot of results is the vendor's.
    pub header_bytes: usize,
}

/// A step that the driver can replay.
///
/// # Safety
///
/// Of each unsafe method: the buffers that were bound at the capture are [lent](Stream#lending-memory), and so are
/// the step itself, its dispatcher and its feed.
pub(in crate::device) trait CapturedStep: Send + Sync {
    /// Queues it once. This is for a plan with no feed.
    unsafe fn launch(&mut self, stream: &Stream) -> Result<()>;
    /// Starts a loop at step 0.
    fn rewind(&mut self);
    /// Without waiting, queues what it can of the steps below `allowed`, and lets the feed know of those that are done.
    /// Returns the fault of the step after those, if it has one.
    unsafe fn advance(&mut self, feed: &Feed, stream: &Stream, allowed: u32) -> Result<Option<Error>>;
    /// Whether the device goes through all the steps that are allowed with no further call.
    fn runs_unattended(&self) -> bool;
}

/// Streams and events to capture a step on. They are not the plan's own, which another thread may wait for at any
/// time, and so invalidate the capture.
pub(in crate::device) struct CaptureStreams {
    streams: Vec<Stream>,
    events: Vec<Event>,
    /// For forking and joining.
    link: Event,
}

impl CaptureStreams {
    pub fn new(runtime: &Arc<dyn Runtime>, plan: &Plan) -> Result<Self> {
        let streams = (0..plan.streams().max(1)).map(|_| Stream::new(runtime)).collect::<Result<_>>()?;
        let events = (0..plan.events()).map(|_| Event::new(runtime)).collect::<Result<_>>()?;
        Ok(Self { streams, events, link: Event::new(runtime)? })
    }

    /// The stream that the others fork from and join again.
    pub fn origin(&self) -> &Stream {
        &self.streams[0]
    }

    /// Queues one step, whose waits a capture makes edges. `issue` is as [`Dispatcher::issue`], but takes every kernel.
    pub fn queue_step(
        &self,
        plan: &Plan,
        issue: impl Fn(&Stream, StreamId, KernelId) -> Result<()>,
    ) -> Result<()> {
        let (origin, others) = (self.origin(), &self.streams[1..]);
        for other in others {
            origin.record(&self.link)?;
            other.wait(&self.link)?;
        }
        let queued = plan.step_commands().into_iter().try_for_each(|(stream, action)| {
            let target = &self.streams[stream.index()];
            match action {
                Action::Launch(kernel) => issue(target, stream, kernel),
                Action::Record(event) => target.record(&self.events[event.index()]),
                Action::Wait(event) => target.wait(&self.events[event.index()]),
                _ => Ok(()),
            }
        });
        // The streams are joined even after a failure, or the capture could not end.
        let joined =
            others.iter().map(|other| other.record(&self.link).and_then(|()| origin.wait(&self.link)));
        joined.fold(queued, Result::and)
    }
}
