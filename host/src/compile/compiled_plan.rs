//! A proved plan, with what its kernels do and where its buffers come from.

use std::sync::{Arc, OnceLock};

use anabranch_core::{BufferId, KernelId, Names};

use crate::error::{Result, invalid};
use crate::ir::Constant;
use crate::kernels::Simd;
use crate::lower::{BufferSource, Closure, KernelOp, Port};
use crate::plan::Plan;
use crate::targets::TargetKernel;

/// It never changes, and belongs to no device or thread.
pub(crate) struct CompiledPlan {
    pub plan: Arc<Plan>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub state: Vec<Port>,
    pub closures: Vec<Closure>,
    /// The positions of the pieces of state that its kernels write.
    pub updated: Vec<usize>,
    /// Whether it runs only the CPU's own kernels. A user's might count on running beside another, or write less than
    /// it declares.
    pub is_pure: bool,
    /// Whether it talks to other ranks.
    pub has_collectives: bool,
    /// The outcome of the checks that the first load into the host's memory makes, for all later ones.
    pub host_check: OnceLock<Result<Simd>>,
    pub(super) ops: Box<[KernelOp<TargetKernel>]>,
    pub(super) sources: Box<[BufferSource]>,
}

impl CompiledPlan {
    pub fn kernels(&self) -> impl Iterator<Item = KernelId> + use<> {
        (0..self.ops.len() as u32).map(KernelId::new)
    }

    #[inline]
    pub fn op(&self, kernel: KernelId) -> &KernelOp<TargetKernel> {
        &self.ops[kernel.index()]
    }

    pub fn source(&self, buffer: BufferId) -> &BufferSource {
        &self.sources[buffer.index()]
    }

    /// Each buffer, with where its bytes come from.
    pub fn buffers(&self) -> impl ExactSizeIterator<Item = (BufferId, &BufferSource)> {
        self.sources.iter().enumerate().map(|(number, source)| (BufferId::new(number as u32), source))
    }

    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        self.sources.iter().filter_map(|source| match source {
            BufferSource::Constant(constant) => Some(constant),
            _ => None,
        })
    }

    /// About how much memory it takes beside its constants.
    pub fn table_bytes(&self) -> u64 {
        /// The structures around the tables, in the cache and in an executable that has loaded the plan.
        const FIXED_BYTES: usize = 2 << 10;
        let heap_bytes = |op: &KernelOp<TargetKernel>| match op {
            KernelOp::Target(kernel) => kernel.heap_bytes(),
            _ => 0,
        };
        let kernel_bytes = size_of_val(&*self.ops) + self.ops.iter().map(heap_bytes).sum::<usize>();
        let port_bytes = (self.inputs.len() + self.outputs.len() + self.state.len()) * size_of::<Port>();
        (FIXED_BYTES + self.plan.heap_bytes() + kernel_bytes + port_bytes + size_of_val(&*self.sources))
            as u64
    }
}

/// A plan with one executable's closures, which is what a device loads.
pub(crate) struct LinkedPlan {
    compiled: Arc<CompiledPlan>,
    /// By kernel, so that the shortest kernels are called with one lookup. It is empty if none calls a closure.
    closures: Box<[Option<Closure>]>,
}

impl LinkedPlan {
    /// Fails if a closure would be lent two views of the same bytes, one of them to write.
    pub fn new(compiled: Arc<CompiledPlan>, closures: Vec<Closure>) -> Result<Self> {
        let resolve = |op: &KernelOp<_>| {
            if let &KernelOp::Closure(number) = op { Some(closures[number].clone()) } else { None }
        };
        let closures =
            if closures.is_empty() { Box::default() } else { compiled.ops.iter().map(resolve).collect() };
        let linked = Self { compiled, closures };
        let plan = &linked.plan;
        for kernel in linked.kernels() {
            if linked.closure(kernel).is_some_and(|closure| closure.on_host().is_some())
                && let Some(buffer) = plan.verified().graph().self_overlap(kernel)
            {
                let (kernel, buffer) = (plan.graph().kernel(kernel), plan.graph().buffer(buffer));
                return Err(invalid!(
                    "{kernel} writes a part of {buffer} that it lists twice; list it only among the writes, which it can also read"
                ));
            }
        }
        Ok(linked)
    }

    /// The closure that `kernel` calls, if it calls one.
    #[inline]
    pub fn closure(&self, kernel: KernelId) -> Option<&Closure> {
        self.closures.get(kernel.index())?.as_ref()
    }

    /// Whether `kernel` uses an array or a queue.
    pub fn is_blocking(&self, kernel: KernelId) -> bool {
        matches!(self.closure(kernel), Some(Closure::Blocking(_)))
    }
}

impl std::ops::Deref for LinkedPlan {
    type Target = CompiledPlan;

    #[inline]
    fn deref(&self) -> &CompiledPlan {
        &self.compiled
    }
}
