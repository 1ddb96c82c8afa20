//! What the host and a running plan tell each other. The device's side is `kernels/launch.cu`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering};

use anabranch_core::{KernelId, Names};

use crate::device::cuda::driver::{Allocation, Gpu, Pinned, Stream};
use crate::error::{Error, Result, invalid};
use crate::plan::Plan;

const COUNTERS_BYTES: usize = 12;

const BAD_INDEX: u32 = 1;
const BAD_LABEL: u32 = 2;

/// Loads and stores are atomic across the bus. Other operations are not, so each half has one side as its writer.
#[repr(C)]
pub(super) struct Fields {
    pub fetched: AtomicU32,
    pub room: AtomicU32,
    pub limit: AtomicU32,
    _unused: [u32; 13],
    pub done: AtomicU32,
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
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pinned, counters) =
            (Pinned::new(gpu, size_of::<Fields>())?, Allocation::new(gpu, COUNTERS_BYTES)?);
        Ok(Self { pinned, counters, is_clean: AtomicBool::new(false) })
    }

    pub fn fields(&self) -> &Fields {
        // SAFETY: pinned memory is aligned to a page and starts as zeros, and all that changes is atomic.
        unsafe { &*self.pinned.start().cast() }
    }

    /// The last argument of each of our kernels.
    pub fn site(&self, kernel: KernelId) -> [u64; 3] {
        [self.counters.address, self.pinned.address, kernel.index() as u64]
    }

    /// Starts a launch, which has not queued anything yet.
    pub fn reset(&self, stream: &Stream, counts_steps: bool) -> Result<()> {
        let Fields { fault, done, .. } = self.fields();
        if !self.is_clean.swap(false, Ordering::Relaxed) || fault.load(Ordering::Relaxed) != 0 {
            stream.fill(self.counters.address, 0, COUNTERS_BYTES)?;
        }
        [fault, done].into_iter().for_each(|field| field.store(0, Ordering::Relaxed));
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
            BAD_INDEX => invalid!("index {value} is out of range for an axis of length {bound}"),
            BAD_LABEL => invalid!("label {value} is out of range for {bound} classes, numbered from 0"),
            _ => invalid!("an integer is divided by zero"),
        };
        Some(error.about(plan.graph().kernel(KernelId::new(fields.kernel.load(Ordering::Relaxed)))))
    }
}
