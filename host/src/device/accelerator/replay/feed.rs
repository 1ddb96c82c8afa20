//! Keeps a sunk loop's graph running.
//!
//! A stream's thread runs the fetch ahead of the device, into a ring. The caller's thread launches the graph whenever
//! it has work, and runs the collecting kernels behind it, from another ring. They are two threads so that data may
//! depend on earlier results.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anabranch_core::{KernelRole, StreamId};

use super::ring::{Ring, SlotLayout};
use super::{CapturedStep, Dispatcher};
use crate::device::accelerator::{Pinned, Stream};
use crate::device::threads::{Replayable, Worker};
use crate::error::{Error, Result, catching_panics};
use crate::signal::poll_until;
use crate::sync::{Mutex, lock};

/// The host may be this many nanoseconds of steps ahead or behind, which is also how long a stop takes.
const LOOKAHEAD_NANOSECONDS: u64 = 4_000_000;
const MAX_SLOTS: u64 = 64;
const MAX_RING_BYTES: u64 = 64 << 20;

/// A batch this large is uploaded beside the step before, and not read across the bus within its own.
const UPLOADED_BYTES: usize = 256 << 10;

/// Counts of steps, in pinned memory. Loads and stores are atomic across the bus but other operations are not, so
/// the device writes only `done`, which has a cache line to itself.
#[repr(C)]
pub(in crate::device) struct StepCounts {
    /// The steps whose batches have been fetched.
    fetched: AtomicU32,
    /// The steps whose results have room in the ring.
    room: AtomicU32,
    /// The steps that this launch will run in all.
    limit: AtomicU32,
    _unused: [u32; 13],
    pub done: AtomicU32,
}

pub(in crate::device) struct Feed {
    pub dispatcher: Arc<Dispatcher>,
    /// Of each ring.
    pub slots: u32,
    pub batches: Option<Ring>,
    pub results: Option<Ring>,
    pub steps: Pinned,
    fetch_failure: Mutex<Option<Error>>,
}

impl Feed {
    /// `None` if the plan runs one step, and uses no array or queue.
    pub(super) fn new(dispatcher: &Arc<Dispatcher>) -> Result<Option<Arc<Self>>> {
        let Dispatcher { plan, linked, vendor, runtime, .. } = &**dispatcher;
        let kernels = plan.verified().graph().kernels();
        let blocking = linked.kernels().filter(|&kernel| linked.is_blocking(kernel));
        let (fetches, collectors): (Vec<_>, Vec<_>) =
            blocking.partition(|kernel| kernels[kernel.index()].role() == KernelRole::Fetch);
        if !plan.is_loop() && collectors.is_empty() {
            return Ok(None);
        }
        let options = vendor.ring_options();
        let batch = SlotLayout::new(plan, &fetches, 0);
        let result = SlotLayout::new(plan, &collectors, options.header_bytes);
        let bytes: usize = batch.iter().chain(&result).map(|layout| layout.bytes).sum();
        let by_time = LOOKAHEAD_NANOSECONDS / plan.makespan().unwrap_or(0).max(1);
        let slots = by_time.min(MAX_RING_BYTES / bytes.max(1) as u64).clamp(2, MAX_SLOTS) as u32;
        let is_uploaded =
            batch.as_ref().is_some_and(|batch| options.uploads_every_batch || batch.bytes >= UPLOADED_BYTES);
        Ok(Some(Arc::new(Self {
            dispatcher: Arc::clone(dispatcher),
            slots,
            batches: batch.map(|batch| Ring::new(runtime, batch, slots, is_uploaded)).transpose()?,
            results: result.map(|result| Ring::new(runtime, result, slots, false)).transpose()?,
            steps: Pinned::new(runtime, size_of::<StepCounts>())?,
            fetch_failure: Mutex::default(),
        })))
    }

    pub fn steps(&self) -> &StepCounts {
        // SAFETY: pinned memory is aligned and starts as zeros, and all that changes is atomic.
        unsafe { &*self.steps.start().cast() }
    }

    /// Returns how many steps ran. The device and `fetcher` have stopped by then, whatever has happened.
    ///
    /// # Safety
    ///
    /// As for [`CapturedStep`], until this returns. The last run is over.
    pub(super) unsafe fn run(
        self: &Arc<Self>,
        graph: &mut dyn CapturedStep,
        fetcher: &Worker,
        limit: u32,
    ) -> Result<u32> {
        let (steps, stream) = (self.steps(), self.dispatcher.stream(StreamId::new(0)));
        steps.done.store(0, Relaxed);
        steps.limit.store(limit, Relaxed);
        steps.fetched.store(if self.batches.is_some() { 0 } else { limit }, Relaxed);
        steps.room.store(if self.results.is_some() { self.slots } else { limit }, Release);
        graph.rewind();
        if self.batches.is_some() {
            fetcher.push_replay(Arc::clone(self) as _, StreamId::new(0));
        }
        // SAFETY: the stream is waited for below, which not even a panic can skip.
        let outcome = catching_panics(|| unsafe { self.launch_and_collect(graph, stream) });
        if outcome.is_err() {
            self.dispatcher.status.note_failure(0);
            steps.limit.store(0, Release);
        }
        fetcher.sync(None);
        let fetch_failure = lock(&self.fetch_failure).take();
        stream.sync_then(outcome).and_then(|steps| fetch_failure.map_or(Ok(steps), Err))
    }

    /// # Safety
    ///
    /// As for [`CapturedStep`].
    unsafe fn launch_and_collect(&self, graph: &mut dyn CapturedStep, stream: &Stream) -> Result<u32> {
        let (plan, steps) = (&self.dispatcher.plan, self.steps());
        let handles_each_step = self.results.is_some() || !graph.runs_unattended();
        let (mut collected, mut done) = (0, 0);
        while collected < steps.limit.load(Acquire) {
            poll_until(None, || {
                let allowed = steps.fetched.load(Acquire).min(steps.room.load(Relaxed));
                // SAFETY: the caller lends the buffers, and the host has left the slots of the allowed steps.
                let fault = unsafe { graph.advance(self, stream, allowed) }?;
                done = steps.done.load(Acquire);
                match fault {
                    Some(fault) if collected == done => Err(plan.in_step(fault, done)),
                    Some(_) => Ok(true),
                    None => Ok(done >= steps.limit.load(Acquire) || (handles_each_step && collected < done)),
                }
            })?;
            if let Some(ring) = &self.results {
                for step in collected..done {
                    // SAFETY: the device has finished this step, and has no room for the slot's next.
                    unsafe { ring.run_kernels(&self.dispatcher, step) }
                        .map_err(|error| plan.in_step(error, step))?;
                    steps.room.store((step + 1).saturating_add(self.slots), Release);
                }
            }
            collected = done;
        }
        Ok(collected)
    }
}

impl Replayable for Feed {
    fn run_stream(&self, _: StreamId) {
        let Dispatcher { plan, status, .. } = &*self.dispatcher;
        let Some(ring) = &self.batches else { return };
        let steps = self.steps();
        for step in 0..steps.limit.load(Acquire) {
            // A batch stays in its slot until its results are collected, so that a failure can put it back.
            let is_free = || step - steps.done.load(Acquire) < self.slots && step < steps.room.load(Acquire);
            _ = poll_until(None, || Ok(status.has_failed() || is_free()));
            if status.has_failed() {
                return;
            }
            // SAFETY: the device has finished the slot's last step, and is not yet allowed this one.
            let fetched = catching_panics(|| unsafe { ring.run_kernels(&self.dispatcher, step) });
            if fetched.is_err() || status.has_data_ended() {
                *lock(&self.fetch_failure) = fetched.err().map(|error| plan.in_step(error, step));
                steps.limit.fetch_min(step, Release);
                return;
            }
            steps.fetched.store(step + 1, Release);
        }
    }
}
