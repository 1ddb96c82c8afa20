//! Where a running plan's kernels report a bad value. The device's side is the target's `launch.cu`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering};

use anabranch_core::{KernelId, Names};

use crate::device::accelerator::{Allocation, Pinned, Runtime, Stream};
use crate::error::{Error, Result};
use crate::ir::bad_value;
use crate::plan::Plan;

const COUNTERS_BYTES: usize = 12;

const BAD_INDEX: u32 = 1;
const BAD_LABEL: u32 = 2;

#[repr(C)]
struct Fields {
    fault: AtomicU32,
    kernel: AtomicU32,
    value: AtomicI64,
    bound: AtomicI64,
}

pub(super) struct Mailbox {
    pinned: Pinned,
    counters: Allocation,
    /// Whether the counters are known to be zeros, which saves a plain run a call.
    is_clean: AtomicBool,
}

impl Mailbox {
    pub fn new(runtime: &Arc<dyn Runtime>) -> Result<Self> {
        let pinned = Pinned::new(runtime, size_of::<Fields>())?;
        let counters = Allocation::new(runtime, COUNTERS_BYTES)?;
        Ok(Self { pinned, counters, is_clean: AtomicBool::new(false) })
    }

    fn fields(&self) -> &Fields {
        // SAFETY: pinned memory is aligned and starts as zeros, and all that changes is atomic.
        unsafe { &*self.pinned.start().cast() }
    }

    /// The `Site` that is the last argument of each of our kernels.
    pub fn site(&self, kernel: KernelId) -> [u64; 3] {
        [self.counters.address, self.pinned.address.expect("pinned memory is mapped"), kernel.index() as u64]
    }

    /// Starts a launch, which has not queued anything yet.
    ///
    /// # Safety
    ///
    /// `self` is kept until the stream is idle.
    pub unsafe fn reset(&self, stream: &Stream, counts_steps: bool) -> Result<()> {
        let fault = &self.fields().fault;
        if !self.is_clean.swap(false, Ordering::Relaxed) || fault.load(Ordering::Relaxed) != 0 {
            // SAFETY: these are the counters' bytes, which the caller keeps.
            unsafe { stream.fill(self.counters.address, 0, COUNTERS_BYTES) }?;
        }
        fault.store(0, Ordering::Relaxed);
        self.is_clean.store(!counts_steps, Ordering::Relaxed);
        Ok(())
    }

    /// The first bad value that a kernel has met.
    pub fn fault(&self, plan: &Plan) -> Option<Error> {
        let fields = self.fields();
        let fault = fields.fault.load(Ordering::Acquire);
        let [value, bound] = [&fields.value, &fields.bound].map(|field| field.load(Ordering::Relaxed));
        let error = match fault {
            0 => return None,
            BAD_INDEX => bad_value::index(value, bound),
            BAD_LABEL => bad_value::label(value, bound),
            _ => bad_value::divisor(),
        };
        Some(error.about(plan.graph().kernel(KernelId::new(fields.kernel.load(Ordering::Relaxed)))))
    }
}
