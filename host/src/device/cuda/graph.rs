//! One step of a plan as a CUDA graph, perhaps inside a WHILE node. The loop's own kernels are in `loop.cu`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use anabranch_core::KernelId;

use super::Cuda;
use super::driver::{Condition, Geometry, Graph, GraphExec, Module};
use super::mailbox::Mailbox;
use crate::device::accelerator::{CaptureStreams, CapturedStep, Dispatcher, Feed, Stream};
use crate::error::{Error, Result};
use crate::targets::cuda::{BLOCK_THREADS, LAUNCH_SOURCE};

const LOOP_SOURCE: &str = include_str!("loop.cu");
const WHILE_NODE_SOURCE: &str = include_str!("while_node.cu");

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
    module: &'a Arc<Module>,
    site: [u64; 3],
}

impl StepGraph {
    pub fn capture(
        cuda: &Cuda,
        dispatcher: &Dispatcher,
        mailbox: &Mailbox,
        feed: Option<&Feed>,
        repeats: bool,
    ) -> Result<Self> {
        let source = [LAUNCH_SOURCE, LOOP_SOURCE, if repeats { WHILE_NODE_SOURCE } else { "" }].concat();
        let module = feed.map(|_| cuda.modules.get(&source)).transpose()?;
        let site = mailbox.site(KernelId::new(0));
        let loop_kernels = feed.zip(module.as_ref()).map(|(feed, module)| LoopKernels { feed, module, site });
        let streams = CaptureStreams::new(&dispatcher.runtime, &dispatcher.plan)?;
        let mut graph = Graph::new(&cuda.gpu)?;
        let condition = repeats.then(|| graph.add_while_node()).transpose()?;
        // SAFETY: the streams are capturing, so nothing runs until a launch lends the buffers.
        let graph = graph.capture(streams.origin(), || unsafe {
            streams.queue_step(&dispatcher.plan, |target, stream, kernel| match &loop_kernels {
                Some(own) if dispatcher.linked.is_blocking(kernel) => own.exchange(target, kernel),
                _ => dispatcher.issue(target, stream, kernel),
            })?;
            loop_kernels.iter().try_for_each(|own| own.end_step(streams.origin(), condition))
        })?;
        Ok(Self { graph: graph.instantiate()?, launched: 0, _loop_module: module })
    }
}

impl LoopKernels<'_> {
    /// Queues the copies between a slot and the operands of one of the host's kernels.
    ///
    /// # Safety
    ///
    /// The stream is capturing.
    unsafe fn exchange(&self, stream: &Stream, kernel: KernelId) -> Result<()> {
        let Feed { dispatcher, slots, batches, results, .. } = self.feed;
        let function = self.module.function("exchange")?;
        for (ring, is_inward) in [(batches, 1i32), (results, 0)] {
            let Some(ring) = ring else { continue };
            let head =
                [ring.address().expect("pinned memory is mapped"), ring.slot_bytes as u64, (*slots).into()];
            for parts in ring.operands(dispatcher, kernel).chunks(PARTS) {
                let mut words = head
                    .into_iter()
                    .chain(parts.iter().flat_map(|part| [part.address, part.offset, part.bytes]));
                let exchange: [u64; 3 + 3 * PARTS] = std::array::from_fn(|_| words.next().unwrap_or(0));
                let longest = parts.iter().map(|part| part.bytes / 8).max().unwrap_or(0);
                let blocks = self.module.gpu.info.blocks_of(longest, BLOCK_THREADS).unwrap_or(0).max(1);
                let geometry =
                    Geometry { grid: [blocks, parts.len() as u32, 1], ..Geometry::linear(1, BLOCK_THREADS) };
                let arguments = [
                    bytemuck::bytes_of(&exchange),
                    bytemuck::bytes_of(&is_inward),
                    bytemuck::bytes_of(&self.site),
                ];
                // SAFETY: these are its parameters, and it uses only the slot of a step that the host has allowed.
                unsafe { function.launch(stream.raw.0, geometry, arguments) }?;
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
            function.launch(
                stream.raw.0,
                Geometry::linear(1, 1),
                words.chain([bytemuck::bytes_of(&self.site)]),
            )
        }
    }
}

impl CapturedStep for StepGraph {
    unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller lends the buffers, and the dispatcher and the feed own all else that was captured.
        unsafe { self.graph.launch(stream) }
    }

    fn rewind(&mut self) {
        self.launched = 0;
    }

    unsafe fn advance(&mut self, feed: &Feed, stream: &Stream, allowed: u32) -> Result<Option<Error>> {
        // In this order, `done` is final if the stream is idle or a kernel has failed.
        let (is_idle, fault) = (stream.is_done()?, feed.dispatcher.vendor.fault(&feed.dispatcher.plan));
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
