//! A plan in the host's memory: where each buffer is, and the one place where addresses become a kernel's views.

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Access, BufferId, BufferKind, KernelId, KernelRole, Names, StreamId, Verified};

use super::addresses::Addresses;
use super::{KernelLauncher, POISON};
use crate::compile::LinkedPlan;
use crate::device::backend::{Buffers, Ports};
use crate::error::{Context, Result, catching_panics, invalid, unsupported};
use crate::kernels::{READ_LIMIT, Rows, Simd};
use crate::lower::{BufferSource, Closure, KernelOp, Operands, Port, Status, address, extents};
use crate::plan::Plan;
use crate::targets::TargetKernel;

pub(in crate::device) struct HostPlan {
    linked: LinkedPlan,
    simd: Simd,
    /// But for the constants', they are valid only during a launch.
    addresses: Addresses,
    /// The id of the arena that the intermediate buffers' addresses are in.
    arena: AtomicU64,
    status: Status,
}

/// Checks what [`HostPlan::launch_all`] takes for granted of each kernel. Returns the instructions that the kernels need.
fn check_kernels(linked: &LinkedPlan) -> Result<Simd> {
    let graph = linked.plan.verified().graph();
    let mut simd = None;
    for kernel in linked.kernels() {
        let (mut op, mut accesses) = (linked.op(kernel), graph.accesses(kernel));
        while let KernelOp::Guarded { op: inner, .. } = op {
            (op, accesses) = (inner, &accesses[1..]);
        }
        if let &KernelOp::Target(TargetKernel::Cpu(instruction_set, _)) = op {
            simd = simd.or_else(|| Simd::new(instruction_set));
            if simd.map(Simd::instruction_set) != Some(instruction_set) {
                return Err(unsupported!(
                    "the plan is for {}, which this processor lacks",
                    instruction_set.name()
                ));
            }
            let (reads, scratch, write) = split_accesses(accesses);
            assert!(write.is_write() && reads.len() <= READ_LIMIT);
            assert!(scratch.is_none_or(|scratch| scratch.buffer() != write.buffer() && scratch.region().count() == 1));
            let written = [write.buffer(), scratch.unwrap_or(write).buffer()];
            for read in reads {
                assert!(
                    read.region().count() == 1
                        && (!written.contains(&read.buffer()) || read.region().is_empty())
                );
            }
        } else if let Some(Closure::Native(_)) = linked.closure(kernel) {
            let kernel = linked.plan.graph().kernel(kernel);
            return Err(unsupported!("{kernel} is for an accelerator, and this device is none"));
        } else {
            assert!(graph.self_overlap(kernel).is_none());
        }
    }
    Ok(simd.unwrap_or_else(Simd::portable))
}

/// A CPU kernel's reads, its scratch if it has any, and its write.
#[inline(always)]
fn split_accesses(accesses: &[Access]) -> (&[Access], Option<&Access>, &Access) {
    match accesses {
        [reads @ .., scratch, write] if scratch.is_write() => (reads, Some(scratch), write),
        [reads @ .., write] => (reads, None, write),
        [] => unreachable!("every tile writes"),
    }
}

impl HostPlan {
    pub fn new(linked: LinkedPlan) -> Result<Self> {
        let simd = linked.host_check.get_or_init(|| check_kernels(&linked)).clone()?;
        let addresses = Addresses::new(linked.plan.verified());
        for ((id, source), buffer) in linked.buffers().zip(linked.plan.verified().graph().buffers()) {
            assert_eq!(matches!(source, BufferSource::Arena), buffer.kind() == BufferKind::Feature);
            if let BufferSource::Constant(constant) = source {
                // The plan holds the constant, and so these bytes.
                let bytes = constant.keep_plain();
                assert_eq!(bytes.len() as u64, buffer.bytes());
                addresses.set(id, bytes.cast::<u8>().cast_mut());
            }
        }
        Ok(Self { linked, simd, addresses, arena: AtomicU64::new(0), status: Status::default() })
    }

    #[inline]
    pub fn verified(&self) -> Verified<'_> {
        self.plan().verified()
    }

    /// Starts a launch on these buffers. Rust's borrowing rules keep the outputs and the arena from aliasing.
    pub fn bind(&self, ports: Ports<'_, '_>, Buffers { state, arena }: Buffers<'_>) -> Result<()> {
        let Ports::Host { inputs, outputs } = ports else { unreachable!("these tensors lie on the host") };
        self.bind_all(&self.linked.inputs, inputs.map(|bytes| (bytes.len(), bytes.as_ptr().cast_mut())))?;
        self.bind_all(&self.linked.outputs, outputs.map(|bytes| (bytes.len(), bytes.as_mut_ptr())))?;
        self.bind_all(&self.linked.state, state.iter().map(|tensor| (tensor.ty().bytes(), tensor.start())))?;
        assert!(arena.bytes.bytes().len() as u64 >= self.plan().arena_bytes());
        let base = arena.bytes.as_mut_ptr();
        if self.arena.swap(arena.id, Ordering::Relaxed) != arena.id {
            self.addresses.set_features(self.verified(), base);
        }
        self.status.reset();
        Ok(())
    }

    fn bind_all(&self, ports: &[Port], mut given: impl Iterator<Item = (usize, *mut u8)>) -> Result<()> {
        for &Port { buffer, .. } in ports {
            let bytes = self.verified().graph().buffers()[buffer.index()].bytes();
            let Some((_, address)) = given.next().filter(|&(len, _)| len as u64 == bytes) else {
                return Err(invalid!("{buffer} takes {bytes} bytes"));
            };
            self.addresses.set(buffer, address);
        }
        Ok(())
    }

    /// Whether the kernel may wait for the host, or the host for its answer.
    pub fn needs_host(&self, kernel: KernelId) -> bool {
        self.linked.is_blocking(kernel)
            || self.verified().graph().kernels()[kernel.index()].role() == KernelRole::Fetch
    }

    /// Runs a kernel that is no closure. It stays out of line, as its table of jumps would slow the shortest kernels.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch) of the kernel that has this operation and these accesses.
    #[inline(never)]
    unsafe fn run(&self, op: &KernelOp<TargetKernel>, accesses: &[Access], step: u32) -> Result<()> {
        let addresses = self.addresses.in_step(step);
        // SAFETY: see `launch_all`.
        let operands = || unsafe { Operands::new(&self.status, step, addresses, accesses) };
        match op {
            KernelOp::Target(TargetKernel::Cpu(_, kernel)) => {
                let (reads, scratch, write) = split_accesses(accesses);
                let range = |access| slice_from_raw_parts_mut(address(addresses, access), extents(access)[0]);
                let mut views: [&[u8]; READ_LIMIT] = [&[]; READ_LIMIT];
                for (view, read) in views.iter_mut().zip(reads) {
                    // SAFETY: see `launch_all`.
                    *view = unsafe { &*range(read) };
                }
                // SAFETY: see `launch_all`.
                let scratch = scratch.map_or(&mut [][..], |scratch| unsafe { &mut *range(scratch) });
                let [len, stride, count] = extents(write);
                // SAFETY: see `launch_all`.
                let out = unsafe { Rows::from_raw(address(addresses, write), len, stride, count) };
                kernel.run(self.simd, &views[..reads.len()], scratch, out)
            }
            KernelOp::Target(TargetKernel::Reference(kernel)) => kernel.run(&mut operands()),
            KernelOp::Copy => {
                operands().copy();
                Ok(())
            }
            KernelOp::Guarded { runs_if, op } => {
                // SAFETY: see `launch_all`. The view ends with this statement.
                let condition =
                    unsafe { Operands::new(&self.status, step, addresses, &accesses[..1]) }.bytes()[0];
                if (condition != 0) != *runs_if {
                    return Ok(());
                }
                // SAFETY: the conditions are the same.
                unsafe { self.run(op, &accesses[1..], step) }
            }
            _ => unreachable!("a device loads only its own target's kernels"),
        }
    }
}

impl KernelLauncher for HostPlan {
    fn plan(&self) -> &Arc<Plan> {
        &self.linked.plan
    }

    fn status(&self) -> &Status {
        &self.status
    }

    unsafe fn launch(&self, _: StreamId, kernel: KernelId, step: u32, _: bool) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.launch_all(std::iter::once(kernel), step) }
    }

    /// Runs each kernel on views built from its declaration and nothing else, until one fails or the step is abandoned.
    ///
    /// The views are sound because the graph keeps each access inside its buffer and forbids writing an input
    /// or a constant, and the proof keeps each buffer inside the arena. Since the plan's commands allow the kernel to
    /// run, the proof also shows that no other conflicts with it now, and that its different buffers do not overlap.
    /// Within one buffer, [`check_kernels`] does.
    unsafe fn launch_all(&self, kernels: impl Iterator<Item = KernelId>, step: u32) -> Result<()> {
        let mut latest = KernelId::new(0);
        let outcome = catching_panics(|| {
            let (graph, addresses) = (self.verified().graph(), self.addresses.in_step(step));
            for kernel in kernels {
                latest = kernel;
                match (self.linked.closure(kernel).and_then(Closure::on_host), graph.accesses(kernel)) {
                    (Some(code), accesses) => {
                        // SAFETY: see above.
                        code(&mut unsafe { Operands::new(&self.status, step, addresses, accesses) })?
                    }
                    // SAFETY: the conditions are the same.
                    (None, accesses) => unsafe { self.run(self.linked.op(kernel), accesses, step)? },
                }
                if self.status.is_abandoned(step) {
                    break;
                }
            }
            Ok(())
        });
        outcome.context(|| self.plan().graph().kernel(latest))
    }

    unsafe fn poison(&self, _: StreamId, buffer: BufferId) -> Result<()> {
        let bytes = self.verified().graph().buffers()[buffer.index()].bytes() as usize;
        // SAFETY: the proof keeps the buffer inside the arena, and whatever shares its bytes is over.
        unsafe {
            self.addresses.in_step(0)[buffer.index()].load(Ordering::Relaxed).write_bytes(POISON, bytes)
        };
        Ok(())
    }
}
