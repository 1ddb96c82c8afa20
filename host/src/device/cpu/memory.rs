//! Where each buffer is, and the one place where addresses become a kernel's views.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use anabranch_core::{Access, BufferId, KernelId, Names, Verified};

use super::view::{Kernel, READ_LIMIT, Rows};
use crate::device::view::{Form, Span, View, ViewMut};
use crate::error::{Context, Result, catching_panics, ensure, invalid, zeroed};
use crate::plan::Plan;
use crate::tensor::Tensor;

/// A cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

pub(crate) struct AlignedBytes {
    storage: Vec<u8>,
    start: usize,
}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut storage = zeroed::<u8>(len.saturating_add(ALIGNMENT))?;
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        storage.truncate(start + len);
        Ok(Self { storage, start })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// Where a buffer's bytes come from.
pub(crate) enum Home {
    Arena,
    Caller,
    Weight(Tensor),
    /// A constant that lowering rearranged.
    Packed(AlignedBytes),
}

impl Home {
    pub fn constant_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Weight(tensor) => Some(tensor.bytes()),
            Self::Packed(packed) => Some(packed.bytes()),
            Self::Arena | Self::Caller => None,
        }
    }
}

/// The code of one kernel.
pub(crate) enum Routine {
    /// Reads plain ranges, and then writes one region of another buffer.
    Tile(Kernel),
    /// Takes a view for each of its accesses, no write among which overlaps another access.
    General(Box<GeneralKernel>),
}

type GeneralKernel = dyn Fn(&mut Operands<'_>) -> Result<()> + Send + Sync;

/// A running kernel's accesses, each of which is lent once, in the order declared.
pub(crate) struct Operands<'a> {
    memory: &'a Memory,
    accesses: std::slice::Iter<'a, Access>,
}

impl<'a> Operands<'a> {
    pub fn read(&mut self, form: Form) -> View<'a> {
        // SAFETY: see `Memory::launch`, which alone makes this.
        unsafe { View::from_span(self.next(form, false)) }
    }

    pub fn write(&mut self, form: Form) -> ViewMut<'a> {
        // SAFETY: likewise.
        unsafe { ViewMut::from_span(self.next(form, true)) }
    }

    fn next(&mut self, form: Form, is_write: bool) -> Span {
        let access = self.accesses.next().filter(|access| access.is_write() == is_write);
        let access = access.expect("a routine asks for what its kernel declared");
        Span::new(form, self.memory.address(access), extents(access))
    }
}

fn extents(access: &Access) -> [usize; 3] {
    let region = access.region();
    [region.bytes(), region.stride(), region.count()].map(|extent| extent as usize)
}

/// What a kernel graph's numbers stand for.
#[derive(Default)]
pub(crate) struct Code {
    pub routines: Vec<Routine>,
    pub homes: Vec<Home>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
}

pub(crate) struct Memory {
    plan: Arc<Plan>,
    code: Code,
    /// Each buffer's address. Those of the caller's buffers are valid only during a run.
    addresses: Vec<AtomicPtr<u8>>,
    /// Reached only through `addresses`.
    _arena: AlignedBytes,
}

/// Checks what [`Memory::launch`] takes for granted of each [`Routine`].
fn check_routines(plan: &Plan, routines: &[Routine]) -> Result<()> {
    let graph = plan.verified().graph();
    for (routine, kernel) in routines.iter().zip((0..).map(KernelId::new)) {
        if let Routine::Tile(_) = routine {
            let (write, reads) = graph.accesses(kernel).split_last().expect("every tile writes");
            assert!(write.is_write() && reads.len() <= READ_LIMIT);
            assert!(reads.iter().all(|read| read.buffer() != write.buffer() && read.region().count() == 1));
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
        let mut arena = AlignedBytes::zeroed(usize::try_from(plan.arena_bytes()).unwrap_or(usize::MAX))?;
        let base = arena.storage.as_mut_ptr().wrapping_add(arena.start);
        let buffers = plan.verified().graph().buffers();
        let offsets = plan.verified().plan().offsets();
        let addresses = code.homes.iter().zip(buffers).zip(offsets).map(|((home, buffer), &offset)| {
            assert!(home.constant_bytes().is_none_or(|bytes| bytes.len() as u64 == buffer.bytes()));
            AtomicPtr::new(match home {
                Home::Arena => base.wrapping_add(offset as usize),
                _ => home.constant_bytes().map_or(std::ptr::null(), <[u8]>::as_ptr).cast_mut(),
            })
        });
        Ok(Self { addresses: addresses.collect(), plan, code, _arena: arena })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn verified(&self) -> Verified<'_> {
        self.plan.verified()
    }

    /// Notes the caller's buffers for one run. Rust's borrowing rules keep the outputs from aliasing.
    pub fn bind<'a>(
        &self,
        inputs: &mut dyn Iterator<Item = &'a [u8]>,
        outputs: &mut dyn Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let bind = |buffer: BufferId, given: Option<(usize, *mut u8)>| {
            let bytes = self.verified().graph().buffers()[buffer.index()].bytes();
            ensure!(given.is_some_and(|(len, _)| len as u64 == bytes), "{buffer} takes {bytes} bytes");
            given.inspect(|&(_, address)| self.addresses[buffer.index()].store(address, Ordering::Relaxed));
            Ok(())
        };
        self.code.inputs.iter().try_for_each(|&buffer| {
            bind(buffer, inputs.next().map(|bytes| (bytes.len(), bytes.as_ptr().cast_mut())))
        })?;
        self.code.outputs.iter().try_for_each(|&buffer| {
            bind(buffer, outputs.next().map(|bytes| (bytes.len(), bytes.as_mut_ptr())))
        })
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
    pub unsafe fn launch(&self, kernel: KernelId) -> Result<()> {
        let accesses = self.verified().graph().accesses(kernel);
        let outcome = catching_panics(|| match (&self.code.routines[kernel.index()], accesses) {
            (Routine::General(routine), _) => {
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
pub(crate) struct Poisoner {
    is_touched: Vec<bool>,
}

impl Poisoner {
    pub fn new(memory: &Memory) -> Self {
        Self { is_touched: vec![false; memory.code.homes.len()] }
    }

    /// # Safety
    ///
    /// No kernel is running.
    pub unsafe fn prepare(&mut self, memory: &Memory, kernel: KernelId) {
        let graph = memory.verified().graph();
        let used = graph.accesses(kernel).iter().filter(|access| !access.region().is_empty());
        for buffer in used.map(|access| access.buffer().index()) {
            if let (Home::Arena, false) =
                (&memory.code.homes[buffer], std::mem::replace(&mut self.is_touched[buffer], true))
            {
                let bytes = graph.buffers()[buffer].bytes() as usize;
                // SAFETY: the proof keeps the buffer inside the arena, which nothing else is using.
                unsafe { memory.addresses[buffer].load(Ordering::Relaxed).write_bytes(0xff, bytes) };
            }
        }
    }
}
