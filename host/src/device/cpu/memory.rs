//! Where each buffer is, and the one place where addresses become a kernel's views.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use anabranch_core::{Access, BufferId, Graph, KernelId, Verified};

use super::view::{Kernel, READ_LIMIT, Rows};
use crate::error::{Context, Error, ErrorKind, Result, ensure, zeroed};
use crate::plan::Plan;
use crate::tensor::Tensor;

/// A cache line, and the widest vector.
pub(super) const ALIGNMENT: usize = 64;

pub(super) struct AlignedBytes {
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

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// Where a buffer's bytes come from.
pub(super) enum Home {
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
            Self::Packed(packed) => Some(&packed.storage[packed.start..]),
            Self::Arena | Self::Caller => None,
        }
    }
}

/// What a kernel graph's numbers stand for.
#[derive(Default)]
pub(super) struct Code {
    pub kernels: Vec<Kernel>,
    pub homes: Vec<Home>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
}

pub(super) struct Memory {
    plan: Arc<Plan>,
    code: Code,
    /// Each buffer's address. Those of the caller's buffers are valid only during a run.
    addresses: Vec<AtomicPtr<u8>>,
    /// Reached only through `addresses`.
    _arena: AlignedBytes,
}

/// Asserts what [`Memory::launch`] takes for granted: reads of plain ranges, then one write to another buffer.
fn check_tiles(graph: Graph<'_>) {
    for kernel in (0..graph.kernels().len() as u32).map(KernelId::new) {
        let (write, reads) = graph.accesses(kernel).split_last().expect("every tile writes");
        assert!(write.is_write() && reads.len() <= READ_LIMIT);
        assert!(reads.iter().all(|read| read.buffer() != write.buffer() && read.region().count() == 1));
    }
}

impl Memory {
    pub fn new(plan: Arc<Plan>, code: Code) -> Result<Self> {
        check_tiles(plan.verified().graph());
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

    /// Runs a kernel on views built from its declaration and nothing else.
    ///
    /// # Safety
    ///
    /// 1. The buffers last passed to [`bind`](Self::bind) are still borrowed.
    /// 2. The plan's commands allow `kernel` to run now.
    pub unsafe fn launch(&self, kernel: KernelId) -> Result<()> {
        let [reads @ .., write] = self.verified().graph().accesses(kernel) else { return Ok(()) };
        let mut views: [&[u8]; READ_LIMIT] = [&[]; READ_LIMIT];
        for (view, read) in views.iter_mut().zip(reads) {
            // SAFETY: the graph keeps each access inside its buffer, and the proof keeps each buffer inside
            // the arena. With (2) it also shows that no other kernel writes these bytes now, and that the
            // buffer which this one writes does not overlap them.
            *view = unsafe { std::slice::from_raw_parts(self.address(read), read.region().bytes() as usize) };
        }
        let region = write.region();
        let [len, stride, count] = [region.bytes(), region.stride(), region.count()].map(|n| n as usize);
        // SAFETY: likewise, no other kernel uses these bytes now; and the graph forbids writing an input or
        // a constant.
        let rows = unsafe { Rows::from_raw(self.address(write), len, stride, count) };
        // Unwinding past the run would end the caller's borrows while other streams still use them.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.code.kernels[kernel.index()](&views[..reads.len()], rows)));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Device, "it panicked")));
        outcome.context(|| format!("kernel {:?}", self.plan.graph().kernel_name(kernel).unwrap_or_default()))
    }

    /// Fills a feature buffer with bytes that are NaN as floats.
    ///
    /// # Safety
    ///
    /// No kernel is running.
    pub unsafe fn poison(&self, buffer: BufferId) {
        if let Home::Arena = self.code.homes[buffer.index()] {
            let bytes = self.verified().graph().buffers()[buffer.index()].bytes() as usize;
            // SAFETY: the proof keeps the buffer inside the arena, which nothing else is using.
            unsafe { self.addresses[buffer.index()].load(Ordering::Relaxed).write_bytes(0xff, bytes) };
        }
    }
}
