//! Where each buffer is, and the one place where addresses become a kernel's views.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use anabranch_core::{Access, BufferId, BufferKind, KernelId, KernelRole, Names, Verified};

use super::rows::READ_LIMIT;
use super::{Code, Home, Routine, Rows};
use crate::device::backend::Buffers;
use crate::error::{Context, Error, Result, catching_panics, ensure, invalid};
use crate::plan::Plan;
use crate::tensor::{Form, Lender, Strip, View, ViewMut};

/// A running kernel's accesses, and its say in the launch.
pub(crate) struct Operands<'a> {
    memory: &'a Memory,
    accesses: std::slice::Iter<'a, Access>,
}

impl<'a> Lender<'a> for Operands<'a> {
    fn read(&mut self, form: Form) -> View<'a> {
        // SAFETY: see `Memory::launch`, which alone makes this.
        unsafe { View::from_strip(self.next(form, false)) }
    }

    fn write(&mut self, form: Form) -> ViewMut<'a> {
        // SAFETY: likewise.
        unsafe { ViewMut::from_strip(self.next(form, true)) }
    }
}

impl Operands<'_> {
    /// Says, from a fetch, that there is no batch.
    pub fn end_data(&self) {
        self.memory.has_data_ended.store(true, Ordering::Relaxed);
    }

    /// Whether another stream has failed, so that waiting is pointless.
    pub fn has_failed(&self) -> bool {
        self.memory.has_failed()
    }

    fn next(&mut self, form: Form, is_write: bool) -> Strip {
        let access = self.accesses.next().filter(|access| access.is_write() == is_write);
        let access = access.expect("a routine asks for what its kernel declared");
        Strip::new(form, self.memory.address(access), extents(access))
    }
}

fn extents(access: &Access) -> [usize; 3] {
    let region = access.region();
    [region.bytes(), region.stride(), region.count()].map(|extent| extent as usize)
}

pub(in crate::device) struct Memory {
    plan: Arc<Plan>,
    code: Code,
    /// Each buffer's address. But for the constants', they are valid only during a launch.
    addresses: Vec<AtomicPtr<u8>>,
    /// The number of the arena that the features' addresses are in.
    arena: AtomicU64,
    has_data_ended: AtomicBool,
    has_failed: AtomicBool,
}

/// Checks what [`Memory::launch`] takes for granted of each [`Routine`].
fn check_routines(plan: &Plan, routines: &[Routine]) -> Result<()> {
    let graph = plan.verified().graph();
    for (routine, kernel) in routines.iter().zip((0..).map(KernelId::new)) {
        if let Routine::Tile(_) = routine {
            let (write, reads) = graph.accesses(kernel).split_last().expect("every tile writes");
            assert!(write.is_write() && reads.len() <= READ_LIMIT);
            let is_apart = |read: &Access| read.buffer() != write.buffer() || read.region().is_empty();
            assert!(reads.iter().all(|read| is_apart(read) && read.region().count() == 1));
        } else if let Some(buffer) = graph.self_overlap(kernel) {
            let (kernel, buffer) = (plan.graph().kernel(kernel), plan.graph().buffer(buffer));
            return Err(invalid!(
                "{kernel} writes a part of {buffer} that it lists twice; list it only among the writes, which it can also read"
            ));
        }
    }
    Ok(())
}

impl Memory {
    pub fn new(plan: Arc<Plan>, code: Code) -> Result<Self> {
        check_routines(&plan, &code.routines)?;
        let addresses = code.homes.iter().zip(plan.verified().graph().buffers()).map(|(home, buffer)| {
            assert!(home.constant_bytes().is_none_or(|bytes| bytes.len() as u64 == buffer.bytes()));
            assert_eq!(matches!(home, Home::Arena), buffer.kind() == BufferKind::Feature);
            AtomicPtr::new(home.constant_bytes().map_or(std::ptr::null(), <[u8]>::as_ptr).cast_mut())
        });
        let (arena, has_data_ended, has_failed) = Default::default();
        Ok(Self { addresses: addresses.collect(), plan, code, arena, has_data_ended, has_failed })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn verified(&self) -> Verified<'_> {
        self.plan.verified()
    }

    /// Starts a launch on these buffers. Rust's borrowing rules keep the outputs and the arena from aliasing.
    pub fn bind(&self, Buffers { inputs, outputs, state, arena }: Buffers<'_, '_>) -> Result<()> {
        self.bind_all(&self.code.inputs, inputs.map(|bytes| (bytes.len(), bytes.as_ptr().cast_mut())))?;
        self.bind_all(&self.code.outputs, outputs.map(|bytes| (bytes.len(), bytes.as_mut_ptr())))?;
        self.bind_all(&self.code.state, state.iter().map(|tensor| (tensor.ty().bytes(), tensor.start())))?;
        assert!(arena.len() >= self.plan.arena_bytes());
        let base = arena.bytes.as_mut_ptr();
        if self.arena.swap(arena.number, Ordering::Relaxed) != arena.number {
            let places = self.addresses.iter().zip(self.verified().plan().offsets()).zip(&self.code.homes);
            for ((address, &offset), _) in places.filter(|(_, home)| matches!(home, Home::Arena)) {
                address.store(base.wrapping_add(offset as usize), Ordering::Relaxed);
            }
        }
        self.has_data_ended.store(false, Ordering::Relaxed);
        self.has_failed.store(false, Ordering::Relaxed);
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

    pub fn has_data_ended(&self) -> bool {
        self.has_data_ended.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn note_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// Says in `error` which step of a loop it ended.
    pub fn in_step(&self, error: Error, step: u32) -> Error {
        if self.plan.is_loop() { error.about(format_args!("step {step} of the launch")) } else { error }
    }

    pub fn updates_state(&self, kernel: KernelId) -> bool {
        let graph = self.verified().graph();
        let mut writes = graph.accesses(kernel).iter().filter(|access| access.is_write());
        writes.any(|write| graph.buffers()[write.buffer().index()].kind() == BufferKind::Parameter)
    }

    /// Whether the kernel may wait for the host, or the host for its answer.
    pub fn needs_host(&self, kernel: KernelId) -> bool {
        matches!(self.code.routines[kernel.index()], Routine::Blocking(_))
            || self.verified().graph().kernels()[kernel.index()].role() == KernelRole::Fetch
    }

    fn address(&self, access: &Access) -> *mut u8 {
        self.addresses[access.buffer().index()]
            .load(Ordering::Relaxed)
            .wrapping_add(access.region().start() as usize)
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
    /// 3. If it [updates the state](Self::updates_state), nothing else is reading that.
    #[inline]
    pub unsafe fn launch(&self, kernel: KernelId) -> Result<()> {
        let accesses = self.verified().graph().accesses(kernel);
        let outcome = catching_panics(|| match (&self.code.routines[kernel.index()], accesses) {
            (Routine::General(routine) | Routine::Blocking(routine), _) => {
                routine(&mut Operands { memory: self, accesses: accesses.iter() })
            }
            (Routine::Tile(_), []) => Ok(()),
            (Routine::Tile(tile), [reads @ .., write]) => {
                let mut views: [&[u8]; READ_LIMIT] = [&[]; READ_LIMIT];
                for (view, read) in views.iter_mut().zip(reads) {
                    // SAFETY: see above.
                    *view = unsafe { std::slice::from_raw_parts(self.address(read), extents(read)[0]) };
                }
                let [len, stride, count] = extents(write);
                // SAFETY: see above.
                tile(&views[..reads.len()], unsafe {
                    Rows::from_raw(self.address(write), len, stride, count)
                })
            }
        });
        outcome.context(|| self.plan.graph().kernel(kernel))
    }
}

/// Fills each feature buffer with NaNs just before its first use in a run, which spoils any that wrongly
/// shares its bytes.
pub(in crate::device) struct Poisoner {
    is_touched: Vec<bool>,
}

impl Poisoner {
    pub fn new(memory: &Memory) -> Self {
        Self { is_touched: vec![false; memory.code.homes.len()] }
    }

    /// Notes that `kernel` has run with no poison.
    pub fn spare(&mut self, memory: &Memory, kernel: KernelId) {
        self.first_uses(memory, kernel).for_each(drop);
    }

    /// # Safety
    ///
    /// As for [`Memory::launch`], and no other kernel that this poisoner knows of is running.
    pub unsafe fn prepare(&mut self, memory: &Memory, kernel: KernelId) {
        for buffer in self.first_uses(memory, kernel) {
            let bytes = memory.verified().graph().buffers()[buffer].bytes() as usize;
            // SAFETY: the proof keeps the buffer inside the arena, and whatever shares its bytes is over.
            unsafe { memory.addresses[buffer].load(Ordering::Relaxed).write_bytes(0xff, bytes) };
        }
    }

    fn first_uses(&mut self, memory: &Memory, kernel: KernelId) -> impl Iterator<Item = usize> {
        let used =
            memory.verified().graph().accesses(kernel).iter().filter(|access| !access.region().is_empty());
        used.map(|access| access.buffer().index()).filter(|&buffer| {
            matches!(memory.code.homes[buffer], Home::Arena)
                && !std::mem::replace(&mut self.is_touched[buffer], true)
        })
    }
}
