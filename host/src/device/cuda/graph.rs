//! One step of a plan as a CUDA graph, perhaps inside a WHILE node. The loop's own kernels are in `loop.cu`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use anabranch_core::KernelId;

use super::driver::{Condition, Geometry, Gpu, Graph, GraphExec, Module};
use super::mailbox::Mailbox;
use crate::device::accelerator::{Captured, Engine, Feed, Recorder, Stream};
use crate::error::{Error, Result};
use crate::targets::cuda::BLOCK_THREADS;

/// With no WHILE node, the most launches that are queued at once.
const QUEUED_STEPS: u32 = 64;

/// How many tensors one `exchange` kernel moves.
const PARTS: usize = 8;

pub(super) struct StepGraph {
    graph: GraphExec,
    launched: u32,
    /// The code of the loop's own kernels, which the graph launches.
    _loop_module: Option<Arc<Module>>,
}

struct LoopKernels<'a> {
    feed: &'a Feed,
    module: Arc<Module>,
    site: [u64; 3],
}

impl StepGraph {
    pub fn capture(
        gpu: &Arc<Gpu>,
        engine: &Engine,
        mailbox: &Mailbox,
        feed: Option<(&Feed, Arc<Module>)>,
        repeats: bool,
    ) -> Result<Self> {
        let own =
            feed.map(|(feed, module)| LoopKernels { feed, module, site: mailbox.site(KernelId::new(0)) });
        let (recorder, mut graph) = (Recorder::new(&engine.runtime, &engine.plan)?, Graph::new(gpu)?);
        let condition = repeats.then(|| graph.repeat()).transpose()?;
        // SAFETY: the streams are capturing, so nothing runs until a launch lends the buffers.
        let graph = graph.capture(recorder.origin(), || unsafe {
            recorder.queue_step(&engine.plan, |target, stream, kernel| match &own {
                Some(own) if engine.is_fed(kernel) => own.exchange(target, kernel),
                _ => engine.issue(target, stream, kernel),
            })?;
            own.iter().try_for_each(|own| own.end_step(recorder.origin(), condition))
        })?;
        Ok(Self { graph: graph.instantiate()?, launched: 0, _loop_module: own.map(|own| own.module) })
    }
}

impl LoopKernels<'_> {
    /// Queues what stands for one of the host's kernels on the device.
    ///
    /// # Safety
    ///
    /// The stream is capturing.
    unsafe fn exchange(&self, stream: &Stream, kernel: KernelId) -> Result<()> {
        let (Feed { engine, slots, batches, results, .. }, function) =
            (self.feed, self.module.function("exchange")?);
        for (ring, is_inward) in
            batches.iter().map(|ring| (ring, 1i32)).chain(results.iter().map(|ring| (ring, 0)))
        {
            let head =
                [ring.address().expect("pinned memory is mapped"), ring.slot_bytes as u64, (*slots).into()];
            for parts in ring.parts(engine, kernel).chunks(PARTS) {
                let mut words = head
                    .into_iter()
                    .chain(parts.iter().flat_map(|part| [part.tensor, part.offset, part.bytes]));
                let exchange: [u64; 3 + 3 * PARTS] = std::array::from_fn(|_| words.next().unwrap_or(0));
                let longest = parts.iter().map(|part| part.bytes / 8).max().unwrap_or(0);
                let blocks = self.module.gpu.info.blocks_of(longest, BLOCK_THREADS).unwrap_or(0).max(1);
                let geometry =
                    Geometry { grid: [blocks, parts.len() as u32, 1], ..Geometry::line(1, BLOCK_THREADS) };
                let arguments = [
                    bytemuck::bytes_of(&exchange),
                    bytemuck::bytes_of(&is_inward),
                    bytemuck::bytes_of(&self.site),
                ];
                // SAFETY: these are its parameters, and it uses only the slot of a step that the host has allowed.
                unsafe { function.launch(stream.raw, geometry, arguments) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The stream is capturing.
    unsafe fn end_step(&self, stream: &Stream, condition: Option<Condition>) -> Result<()> {
        let function =
            self.module.function(if condition.is_some() { "end_step_and_loop" } else { "end_step" })?;
        let words = condition.iter().chain(&self.feed.steps.address).map(bytemuck::bytes_of);
        // SAFETY: these are its parameters, and of pinned memory it uses only atomics.
        unsafe {
            function.launch(stream.raw, Geometry::line(1, 1), words.chain([bytemuck::bytes_of(&self.site)]))
        }
    }
}

impl Captured for StepGraph {
    unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller lends the buffers, and the engine and the feed own all else that was captured.
        unsafe { self.graph.launch(stream) }
    }

    fn rewind(&mut self) {
        self.launched = 0;
    }

    unsafe fn advance(&mut self, feed: &Feed, stream: &Stream, allowed: u32) -> Result<Option<Error>> {
        // In this order, `done` is final if the stream is idle or a kernel has failed.
        let (is_idle, fault) = (stream.is_done()?, feed.engine.native.fault(&feed.engine.plan));
        let done = feed.steps().done.load(Acquire);
        match fault {
            Some(_) => (),
            // SAFETY: the conditions are the same, and the loop stops at the last step that is allowed.
            None if self.graph.is_loop() && is_idle && done < allowed => unsafe { self.launch(stream) }?,
            None if self.graph.is_loop() => (),
            None => {
                while self.launched < allowed.min(done.saturating_add(QUEUED_STEPS)) {
                    // SAFETY: the conditions are the same, and this step is allowed.
                    unsafe { self.launch(stream) }?;
                    self.launched += 1;
                }
            }
        }
        Ok(fault)
    }

    fn runs_unattended(&self) -> bool {
        self.graph.is_loop()
    }
}
