//! CUDA graphs: capture, the WHILE node, and launches.

use std::ptr::{null, null_mut};
use std::sync::{Arc, RwLock};

use cudarc::driver::sys::{
    self, CU_GRAPH_COND_ASSIGN_DEFAULT, CUgraphConditionalNodeType, CUgraphNodeParams, CUgraphNodeType,
    CUstreamCaptureMode,
};

use super::gpu::cu;
use super::{Gpu, Handle};
use crate::device::accelerator::Stream;
use crate::error::{Result, catching_panics, unsupported};
use crate::sync::unpoisoned;

/// Shared by captures. A call that waits for the whole device would invalidate them, and so takes it alone.
pub(super) static CAPTURES: RwLock<()> = RwLock::new(());

/// What a kernel passes to `cudaGraphSetConditional`.
pub(in crate::device) type Condition = u64;

pub(in crate::device) struct Graph {
    gpu: Arc<Gpu>,
    handle: Handle<sys::CUgraph_st>,
    /// The body of its WHILE node, which the driver owns.
    body: Option<Handle<sys::CUgraph_st>>,
    /// The driver frees the graph of a capture that fails, and then crashes on any that held it.
    is_invalidated: bool,
}

impl Graph {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(gpu, cuGraphCreate(&mut handle, 0)) }?;
        Ok(Self { gpu: Arc::clone(gpu), handle: Handle(handle), body: None, is_invalidated: false })
    }

    /// Makes what is captured from now on run once, and again for as long as it leaves the condition set.
    pub fn add_while_node(&mut self) -> Result<Condition> {
        let (gpu, graph, context, mut condition) = (&self.gpu, self.handle.0, self.gpu.context()?, 0);
        // SAFETY: the parameters are plain data, whose unused parts must be zeros. The driver points them at one body.
        let body = unsafe {
            cu!(
                gpu,
                cuGraphConditionalHandleCreate(
                    &mut condition,
                    graph,
                    context,
                    1,
                    CU_GRAPH_COND_ASSIGN_DEFAULT
                )
            )?;
            let mut node: CUgraphNodeParams = std::mem::zeroed();
            node.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            let conditional = &mut node.__bindgen_anon_1.conditional;
            conditional.type_ = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
            (conditional.handle, conditional.size, conditional.ctx) = (condition, 1, context);
            cu!(gpu, cuGraphAddNode_v2(&mut null_mut(), graph, null(), null(), 0, &mut node))?;
            *node.__bindgen_anon_1.conditional.phGraph_out
        };
        self.body = Some(Handle(body));
        Ok(condition)
    }

    /// Adds what `queue` queues on `origin`, and on the streams that it forks from there and joins again. A capture
    /// that fails leaves no graph to use.
    pub fn capture(mut self, origin: &Stream, queue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (graph, stream) = (self.body.as_ref().unwrap_or(&self.handle).0, origin.raw.ptr());
        let _capturing = unpoisoned(CAPTURES.read());
        // Other threads may go on allocating. Unlike the thread-local mode, this also lets a user's library set itself up
        // on first use.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: both are alive, and there are no dependencies.
        unsafe { cu!(self.gpu, cuStreamBeginCaptureToGraph(stream, graph, null(), null(), 0, mode)) }?;
        let queued = catching_panics(queue);
        // SAFETY: the pointer is to a temporary, which gets the graph that we have already.
        let ended = unsafe { cu!(self.gpu, cuStreamEndCapture(stream, &mut null_mut())) };
        self.is_invalidated = ended.is_err();
        queued.and(ended).map(|()| self)
    }

    pub fn instantiate(self) -> Result<GraphExec> {
        self.check_body()?;
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(self.gpu, cuGraphInstantiateWithFlags(&mut handle, self.handle.0, 0)) }?;
        Ok(GraphExec { handle: Handle(handle), source: self })
    }

    /// The driver would only say that a value is invalid.
    fn check_body(&self) -> Result<()> {
        let Some(Handle(body)) = self.body else { return Ok(()) };
        let mut count = 0;
        // SAFETY: the list has the length that was asked for.
        let nodes = unsafe {
            cu!(self.gpu, cuGraphGetNodes(body, null_mut(), &mut count))?;
            let mut nodes = vec![null_mut(); count];
            cu!(self.gpu, cuGraphGetNodes(body, nodes.as_mut_ptr(), &mut count)).map(|()| nodes)?
        };
        for node in nodes {
            let mut kind = 0u32;
            // SAFETY: a node's type is an `int`.
            unsafe { cu!(self.gpu, cuGraphNodeGetType(node, (&raw mut kind).cast())) }?;
            let what = match kind {
                0..=2 | 4 | 5 | 13 => continue,
                3 => "calls the host",
                6 | 7 => "uses an event from outside",
                10 | 11 => "allocates memory",
                _ => "adds an unusual node",
            };
            return Err(unsupported!("cuBLAS {what} in the step, which a WHILE node does not allow"));
        }
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if !self.is_invalidated {
            // SAFETY: this is its last use.
            _ = unsafe { cu!(self.gpu, cuGraphDestroy(self.handle.0)) };
        }
    }
}

pub(in crate::device) struct GraphExec {
    handle: Handle<sys::CUgraphExec_st>,
    /// It owns the WHILE node's condition.
    source: Graph,
}

impl GraphExec {
    pub fn is_loop(&self) -> bool {
        self.source.body.is_some()
    }

    /// # Safety
    ///
    /// All that the captured work names is [lent](Stream#lending-memory).
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both are alive, and the caller lends the memory.
        unsafe { cu!(self.source.gpu, cuGraphLaunch(self.handle.0, stream.raw.ptr())) }
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        _ = unsafe { cu!(self.source.gpu, cuGraphExecDestroy(self.handle.0)) };
    }
}
