//! Keeps a sunk loop's graph running.
//!
//! A stream's thread runs the fetch ahead of the device, into a ring. The caller's thread launches the graph whenever
//! it has work, and runs the collecting kernels behind it, from another ring. They are two threads so that data may
//! depend on earlier results.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anabranch_core::{KernelId, KernelRole, StreamId};

use super::ring::{Contents, Ring};
use super::{Captured, Engine};
use crate::device::accelerator::{Pinned, Stream};
use crate::device::threads::{Replayable, Worker};
use crate::error::{Error, Result, catching_panics};
use crate::signal::poll_until;
use crate::sync::{Mutex, lock};

/// The host may be this many nanoseconds of steps ahead or behind, which is also how long a stop takes.
const SLACK: u64 = 4_000_000;
const MOST_SLOTS: u64 = 64;
const MOST_BYTES: u64 = 64 << 20;

/// Counts of steps, in pinned memory. Loads and stores are atomic across the bus but other operations are not, so
/// the device writes only `done`, which has a cache line to itself.
#[repr(C)]
pub(in crate::device) struct Steps {
    /// Those whose batch is there.
    fetched: AtomicU32,
    /// Those whose results have a slot.
    room: AtomicU32,
    /// All that there will be.
    limit: AtomicU32,
    _unused: [u32; 13],
    pub done: AtomicU32,
}

pub(in crate::device) struct Feed {
    pub engine: Arc<Engine>,
    /// Of each ring.
    pub slots: u32,
    pub batches: Option<Ring>,
    pub results: Option<Ring>,
    pub steps: Pinned,
    fetch_failure: Mutex<Option<Error>>,
}

impl Feed {
    /// `None` if the plan runs one step, and uses no array or queue.
    pub(super) fn new(engine: &Arc<Engine>) -> Result<Option<Arc<Self>>> {
        let (kernels, needs) = (engine.plan.verified().graph().kernels(), engine.native.ring_needs());
        let fed = (0..kernels.len() as u32).map(KernelId::new).filter(|&kernel| engine.is_fed(kernel));
        let (fetches, collectors): (Vec<_>, Vec<_>) =
            fed.partition(|kernel| kernels[kernel.index()].role() == KernelRole::Fetch);
        if !engine.plan.is_loop() && collectors.is_empty() {
            return Ok(None);
        }
        let (batch, result) =
            (Contents::new(engine, &fetches, 0), Contents::new(engine, &collectors, needs.header_bytes));
        let bytes: usize = batch.iter().chain(&result).map(|contents| contents.bytes).sum();
        let by_time = SLACK / engine.plan.makespan().unwrap_or(0).max(1);
        let slots = by_time.min(MOST_BYTES / bytes.max(1) as u64).clamp(2, MOST_SLOTS) as u32;
        let is_uploaded = batch.as_ref().is_some_and(|batch| batch.bytes >= needs.uploaded_bytes);
        Ok(Some(Arc::new(Self {
            engine: Arc::clone(engine),
            slots,
            batches: batch.map(|batch| Ring::new(engine, batch, slots, is_uploaded)).transpose()?,
            results: result.map(|result| Ring::new(engine, result, slots, false)).transpose()?,
            steps: Pinned::new(&engine.runtime, size_of::<Steps>())?,
            fetch_failure: Mutex::default(),
        })))
    }

    pub fn steps(&self) -> &Steps {
        // SAFETY: pinned memory is aligned and starts as zeros, and all that changes is atomic.
        unsafe { &*self.steps.start().cast() }
    }

    /// Returns how many steps ran. The device and `fetcher` have stopped by then, whatever has happened.
    ///
    /// # Safety
    ///
    /// As for [`Captured`], until this returns. The last run is over.
    pub(super) unsafe fn run(
        self: &Arc<Self>,
        graph: &mut dyn Captured,
        fetcher: &Worker,
        limit: u32,
    ) -> Result<u32> {
        let (steps, stream) = (self.steps(), self.engine.stream(StreamId::new(0)));
        steps.done.store(0, Relaxed);
        steps.limit.store(limit, Relaxed);
        steps.fetched.store(if self.batches.is_some() { 0 } else { limit }, Relaxed);
        steps.room.store(if self.results.is_some() { self.slots } else { limit }, Release);
        graph.rewind();
        if self.batches.is_some() {
            fetcher.push_replay(Arc::clone(self) as _, StreamId::new(0));
        }
        // SAFETY: the stream is waited for below, which not even a panic can skip.
        let outcome = catching_panics(|| unsafe { self.pump(graph, stream) });
        if outcome.is_err() {
            self.engine.status.note_failure();
            steps.limit.store(0, Release);
        }
        fetcher.sync(None);
        let fetch_failure = lock(&self.fetch_failure).take();
        stream.sync_then(outcome).and_then(|steps| fetch_failure.map_or(Ok(steps), Err))
    }

    /// # Safety
    ///
    /// As for [`Captured`].
    unsafe fn pump(&self, graph: &mut dyn Captured, stream: &Stream) -> Result<u32> {
        let (plan, steps) = (&self.engine.plan, self.steps());
        let minds_each_step = self.results.is_some() || !graph.runs_unattended();
        let (mut served, mut done) = (0, 0);
        while served < steps.limit.load(Acquire) {
            poll_until(None, || {
                let allowed = steps.fetched.load(Acquire).min(steps.room.load(Relaxed));
                // SAFETY: the caller lends the buffers, and the host has left the slots of the allowed steps.
                let fault = unsafe { graph.advance(self, stream, allowed) }?;
                done = steps.done.load(Acquire);
                match fault {
                    Some(fault) if served == done => Err(plan.in_step(fault, done)),
                    Some(_) => Ok(true),
                    None => Ok(done >= steps.limit.load(Acquire) || (minds_each_step && served < done)),
                }
            })?;
            if let Some(ring) = &self.results {
                for step in served..done {
                    // SAFETY: the device has finished this step, and has no room for the slot's next.
                    unsafe { ring.serve(&self.engine, step) }.map_err(|error| plan.in_step(error, step))?;
                    steps.room.store((step + 1).saturating_add(self.slots), Release);
                }
            }
            served = done;
        }
        Ok(served)
    }
}

impl Replayable for Feed {
    fn run_stream(&self, _: StreamId) {
        let (Engine { plan, status, .. }, Some(ring)) = (&*self.engine, &self.batches) else { return };
        let steps = self.steps();
        for step in 0..steps.limit.load(Acquire) {
            // A batch stays in its slot until its results are collected, so that a failure can put it back.
            let is_free = || step - steps.done.load(Acquire) < self.slots && step < steps.room.load(Acquire);
            _ = poll_until(None, || Ok(status.has_failed() || is_free()));
            if status.has_failed() {
                return;
            }
            // SAFETY: the device has finished the slot's last step, and is not yet allowed this one.
            let fetched = catching_panics(|| unsafe { ring.serve(&self.engine, step) });
            if fetched.is_err() || status.has_data_ended() {
                *lock(&self.fetch_failure) = fetched.err().map(|error| plan.in_step(error, step));
                steps.limit.fetch_min(step, Release);
                return;
            }
            steps.fetched.store(step + 1, Release);
        }
    }
}
