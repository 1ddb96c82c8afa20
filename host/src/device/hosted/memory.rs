//! Where each buffer is, and the one place where addresses become a kernel's views.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use anabranch_core::{Access, BufferId, BufferKind, KernelId, KernelRole, Names, Verified};

use super::POISON;
use crate::device::backend::{Buffers, Ports};
use crate::error::{Context, Result, catching_panics, ensure, unsupported};
use crate::kernels::{READ_LIMIT, Rows};
use crate::lower::{Code, Home, Operands, Routine, Status, address, extents};
use crate::plan::Plan;

pub(in crate::device) struct Memory {
    plan: Arc<Plan>,
    code: Code,
    /// Each buffer's address. But for the constants', they are valid only during a launch.
    addresses: Vec<AtomicPtr<u8>>,
    /// The number of the arena that the features' addresses are in.
    arena: AtomicU64,
    pub status: Status,
}

/// Checks what [`Memory::launch`] takes for granted of each [`Routine`].
fn check_routines(plan: &Plan, code: &Code) -> Result<()> {
    let graph = plan.verified().graph();
    for (routine, kernel) in code.routines.iter().zip((0..).map(KernelId::new)) {
        if let Routine::Tile(_) = routine {
            let (write, reads) = graph.accesses(kernel).split_last().expect("every tile writes");
            assert!(write.is_write() && reads.len() <= READ_LIMIT);
            let is_apart = |read: &Access| read.buffer() != write.buffer() || read.region().is_empty();
            assert!(reads.iter().all(|read| is_apart(read) && read.region().count() == 1));
        } else if let Routine::Native(_) = routine {
            return Err(unsupported!(
                "{} is for an accelerator, and this device is none",
                plan.graph().kernel(kernel)
            ));
        }
    }
    code.check_views(plan)
}

impl Memory {
    pub fn new(plan: Arc<Plan>, code: Code) -> Result<Self> {
        check_routines(&plan, &code)?;
        let addresses = code.homes.iter().zip(plan.verified().graph().buffers()).map(|(home, buffer)| {
            assert!(home.constant_bytes().is_none_or(|bytes| bytes.len() as u64 == buffer.bytes()));
            assert_eq!(matches!(home, Home::Arena), buffer.kind() == BufferKind::Feature);
            AtomicPtr::new(home.constant_bytes().map_or(std::ptr::null(), <[u8]>::as_ptr).cast_mut())
        });
        Ok(Self {
            addresses: addresses.collect(),
            plan,
            code,
            arena: AtomicU64::new(0),
            status: Status::default(),
        })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    #[inline]
    pub fn verified(&self) -> Verified<'_> {
        self.plan.verified()
    }

    /// Starts a launch on these buffers. Rust's borrowing rules keep the outputs and the arena from aliasing.
    pub fn bind(&self, ports: Ports<'_, '_>, Buffers { state, arena }: Buffers<'_>) -> Result<()> {
        let Ports::Host { inputs, outputs } = ports else { unreachable!("these tensors lie on the host") };
        self.bind_all(&self.code.inputs, inputs.map(|bytes| (bytes.len(), bytes.as_ptr().cast_mut())))?;
        self.bind_all(&self.code.outputs, outputs.map(|bytes| (bytes.len(), bytes.as_mut_ptr())))?;
        self.bind_all(&self.code.state, state.iter().map(|tensor| (tensor.ty().bytes(), tensor.start())))?;
        assert!(arena.bytes.bytes().len() as u64 >= self.plan.arena_bytes());
        let base = arena.bytes.as_mut_ptr();
        if self.arena.swap(arena.number, Ordering::Relaxed) != arena.number {
            let places = self.addresses.iter().zip(self.verified().plan().offsets()).zip(&self.code.homes);
            for ((address, &offset), _) in places.filter(|(_, home)| matches!(home, Home::Arena)) {
                address.store(base.wrapping_add(offset as usize), Ordering::Relaxed);
            }
        }
        self.status.reset();
        Ok(())
    }

    fn bind_all(
        &self,
        buffers: &[BufferId],
        mut given: impl Iterator<Item = (usize, *mut u8)>,
    ) -> Result<()> {
        for &buffer in buffers {
            let (bytes, given) = (self.verified().graph().buffers()[buffer.index()].bytes(), given.next());
            ensure!(given.is_some_and(|(len, _)| len as u64 == bytes), "{buffer} takes {bytes} bytes");
            given.inspect(|&(_, address)| self.addresses[buffer.index()].store(address, Ordering::Relaxed));
        }
        Ok(())
    }

    /// Whether the kernel may wait for the host, or the host for its answer.
    pub fn needs_host(&self, kernel: KernelId) -> bool {
        matches!(self.code.routines[kernel.index()], Routine::Blocking(_))
            || self.verified().graph().kernels()[kernel.index()].role() == KernelRole::Fetch
    }

    /// Runs a kernel on views built from its declaration and nothing else. This never unwinds, which would end
    /// the caller's borrows while other streams still use them.
    ///
    /// The views are sound because the graph keeps each access inside its buffer and forbids writing an input
    /// or a constant, and the proof keeps each buffer inside the arena. With (2) the proof also shows that no
    /// other kernel conflicts with this one now, and that its different buffers do not overlap. Within one
    /// buffer, [`check_routines`] does.
    ///
    /// # Safety
    ///
    /// 1. The buffers last passed to [`bind`](Self::bind) are still borrowed.
    /// 2. The plan's commands allow `kernel` to run now.
    /// 3. If it [updates the state](Plan::updates_state), nothing else is reading that.
    pub unsafe fn launch(&self, kernel: KernelId) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe { self.launch_all(std::iter::once(kernel)) }
    }

    /// Runs one kernel after another, until one fails or another stream has.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), of each as it is taken.
    pub unsafe fn launch_all(&self, kernels: impl Iterator<Item = KernelId>) -> Result<()> {
        let mut latest = KernelId::new(0);
        let outcome = catching_panics(|| {
            let (graph, routines) = (self.verified().graph(), &self.code.routines[..]);
            for kernel in kernels {
                latest = kernel;
                match (&routines[kernel.index()], graph.accesses(kernel)) {
                    (Routine::General(routine), accesses) => {
                        // SAFETY: see `launch`.
                        routine(&mut unsafe { Operands::new(&self.status, &self.addresses, accesses) })?
                    }
                    // SAFETY: the conditions are the same.
                    (routine, accesses) => unsafe { self.run(routine, accesses)? },
                }
                if self.status.has_failed() {
                    break;
                }
            }
            Ok(())
        });
        outcome.context(|| self.plan.graph().kernel(latest))
    }

    /// This stays out of line, as its table of jumps would slow the shortest kernels.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch) of the kernel that has this routine and these accesses.
    #[inline(never)]
    unsafe fn run(&self, routine: &Routine, accesses: &[Access]) -> Result<()> {
        // SAFETY: see `launch`.
        let operands = || unsafe { Operands::new(&self.status, &self.addresses, accesses) };
        match (routine, accesses) {
            (Routine::General(routine) | Routine::Blocking(routine), _) => routine(&mut operands()),
            (Routine::Copy, _) => {
                operands().copy();
                Ok(())
            }
            (Routine::Native(_), _) => unreachable!("it was refused when loading"),
            (Routine::Tile(_), []) => Ok(()),
            (Routine::Tile(tile), [reads @ .., write]) => {
                let mut views: [&[u8]; READ_LIMIT] = [&[]; READ_LIMIT];
                for (view, read) in views.iter_mut().zip(reads) {
                    // SAFETY: see `launch`.
                    *view = unsafe {
                        std::slice::from_raw_parts(address(&self.addresses, read), extents(read)[0])
                    };
                }
                let [len, stride, count] = extents(write);
                // SAFETY: see `launch`.
                tile(&views[..reads.len()], unsafe {
                    Rows::from_raw(address(&self.addresses, write), len, stride, count)
                })
            }
        }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch) of the kernel that first uses this feature, and no other is running.
    pub unsafe fn poison(&self, buffer: BufferId) {
        let bytes = self.verified().graph().buffers()[buffer.index()].bytes() as usize;
        // SAFETY: the proof keeps the buffer inside the arena, and whatever shares its bytes is over.
        unsafe { self.addresses[buffer.index()].load(Ordering::Relaxed).write_bytes(POISON, bytes) };
    }
}
