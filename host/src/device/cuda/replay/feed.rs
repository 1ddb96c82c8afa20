//! Keeps a sunk loop's graph running.
//!
//! A stream's thread runs the fetch ahead of the device, into a ring. The caller's thread launches the graph whenever
//! it has work and is not running, and runs the collecting kernels behind it, from another ring. The mailbox counts
//! the steps that each of the three has finished. They are two threads so that data may depend on earlier results.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anabranch_core::{KernelId, KernelRole, StreamId};

use super::engine::Engine;
use super::ring::Ring;
use crate::device::Routine;
use crate::device::cuda::BLOCK;
use crate::device::cuda::driver::{Condition, Function, Geometry, GraphExec, Module, Stream};
use crate::device::threads::{Job, Lane, Replayable};
use crate::error::{Error, Result};
use crate::signal::poll_until;
use crate::sync::{Mutex, lock};

const SOURCE: &str = concat!(include_str!("../kernels/launch.cu"), include_str!("../kernels/loop.cu"));

/// With no WHILE node, the most launches that are queued at once.
const QUEUED_STEPS: u32 = 64;

pub(super) struct Feed {
    engine: Arc<Engine>,
    batches: Option<Ring>,
    results: Option<Ring>,
    exchange: Function,
    end_step: Function,
    end_step_and_loop: Function,
    fetch_failure: Mutex<Option<Error>>,
}

impl Feed {
    /// `None` if the plan runs one step, and uses no array or queue.
    pub fn new(engine: &Arc<Engine>) -> Result<Option<Arc<Self>>> {
        let kernels = engine.code.routines.iter().zip((0..).map(KernelId::new));
        let served =
            kernels.filter(|(routine, _)| matches!(routine, Routine::Blocking(_))).map(|(_, kernel)| kernel);
        let roles = engine.plan.verified().graph().kernels();
        let (fetches, collectors): (Vec<_>, Vec<_>) =
            served.partition(|kernel| roles[kernel.index()].role() == KernelRole::Fetch);
        if !engine.plan.is_loop() && collectors.is_empty() {
            return Ok(None);
        }
        let module = Module::compile(&engine.gpu, SOURCE)?;
        Ok(Some(Arc::new(Self {
            engine: Arc::clone(engine),
            batches: Ring::new(engine, &fetches, true)?,
            results: Ring::new(engine, &collectors, false)?,
            exchange: module.function("exchange")?,
            end_step: module.function("end_step")?,
            end_step_and_loop: module.function("end_step_and_loop")?,
            fetch_failure: Mutex::default(),
        })))
    }

    /// Queues what stands for one of the host's kernels on the device.
    pub fn exchange(&self, stream: &Stream, kernel: KernelId) -> Result<()> {
        let site = self.engine.mailbox.site(kernel);
        for (ring, is_inward) in [(&self.batches, 1i32), (&self.results, 0)] {
            for (slots, sizes) in ring.iter().flat_map(|ring| ring.exchanges(&self.engine, kernel)) {
                let words = sizes.iter().max().map_or(0, |bytes| bytes / 8);
                let blocks = self.engine.gpu.info.blocks_of(words, BLOCK).unwrap_or(0).max(1);
                let geometry = Geometry { grid: [blocks, sizes.len() as u32, 1], ..Geometry::line(1, BLOCK) };
                let arguments =
                    [bytemuck::bytes_of(&slots), bytemuck::bytes_of(&is_inward), bytemuck::bytes_of(&site)];
                // SAFETY: these are its parameters, and it uses only the slot of a step that the mailbox has allowed.
                unsafe { self.exchange.launch(stream, geometry, arguments) }?;
            }
        }
        Ok(())
    }

    pub fn end_step(&self, stream: &Stream, condition: Option<Condition>) -> Result<()> {
        let site = self.engine.mailbox.site(KernelId::new(0));
        let function = if condition.is_some() { &self.end_step_and_loop } else { &self.end_step };
        let arguments = condition.iter().map(bytemuck::bytes_of).chain([bytemuck::bytes_of(&site)]);
        // SAFETY: these are its parameters, and of pinned memory it uses only atomics.
        unsafe { function.launch(stream, Geometry::line(1, 1), arguments) }
    }

    /// Returns how many steps ran. The device and `fetcher` have stopped by then, whatever has happened.
    pub fn run(self: &Arc<Self>, graph: &GraphExec, fetcher: &Lane, steps: u32) -> Result<u32> {
        let (fields, stream) = (self.engine.mailbox.fields(), self.engine.stream(StreamId::new(0)));
        fields.limit.store(steps, Relaxed);
        fields.fetched.store(if self.batches.is_some() { 0 } else { steps }, Relaxed);
        fields.room.store(self.results.as_ref().map_or(steps, |ring| ring.slots), Release);
        if self.batches.is_some() {
            fetcher.push(Job::Replay(Arc::clone(self) as _, StreamId::new(0)));
        }
        let outcome = self.pump(graph, stream);
        if outcome.is_err() {
            self.engine.status.note_failure();
            fields.limit.store(0, Release);
        }
        fetcher.sync(None);
        let fetch_failure = lock(&self.fetch_failure).take();
        stream.settle(outcome).and_then(|steps| fetch_failure.map_or(Ok(steps), Err))
    }

    fn pump(&self, graph: &GraphExec, stream: &Stream) -> Result<u32> {
        let (Engine { mailbox, plan, .. }, fields) = (&*self.engine, self.engine.mailbox.fields());
        let minds_each_step = self.results.is_some() || !graph.is_loop();
        let (mut launched, mut served, mut done) = (0, 0, 0);
        while served < fields.limit.load(Acquire) {
            poll_until(None, || {
                // In this order, `done` is final if the stream is idle or a kernel has failed.
                let (is_idle, fault) = (stream.is_done()?, mailbox.fault(plan));
                done = fields.done.load(Acquire);
                if let Some(fault) = fault {
                    return if served < done { Ok(true) } else { Err(plan.in_step(fault, done)) };
                }
                let allowed = fields.fetched.load(Acquire).min(fields.room.load(Relaxed));
                if graph.is_loop() && is_idle && done < allowed {
                    graph.launch(stream)?;
                }
                while !graph.is_loop() && launched < allowed.min(done.saturating_add(QUEUED_STEPS)) {
                    graph.launch(stream)?;
                    launched += 1;
                }
                Ok(done >= fields.limit.load(Acquire) || (minds_each_step && served < done))
            })?;
            if let Some(ring) = &self.results {
                for step in served..done {
                    // SAFETY: the device has finished this step, and has no room for the slot's next.
                    unsafe { ring.serve(&self.engine, step) }.map_err(|error| plan.in_step(error, step))?;
                    fields.room.store((step + 1).saturating_add(ring.slots), Release);
                }
            }
            served = done;
        }
        Ok(served)
    }
}

impl Replayable for Feed {
    fn run_stream(&self, _: StreamId) {
        let (Engine { mailbox, plan, status, .. }, Some(ring)) = (&*self.engine, &self.batches) else {
            return;
        };
        let fields = mailbox.fields();
        for step in 0..fields.limit.load(Acquire) {
            _ = poll_until(None, || Ok(status.has_failed() || step - fields.done.load(Acquire) < ring.slots));
            // SAFETY: the device has finished the slot's last step, and is not yet allowed this one.
            let fetched =
                if status.has_failed() { return } else { unsafe { ring.serve(&self.engine, step) } };
            if fetched.is_err() || status.has_data_ended() {
                *lock(&self.fetch_failure) = fetched.err().map(|error| plan.in_step(error, step));
                fields.limit.fetch_min(step, Release);
                return;
            }
            fields.fetched.store(step + 1, Release);
        }
    }
}
