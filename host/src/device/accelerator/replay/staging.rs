//! Runs a kernel that is written in Rust on a copy of its operands in pinned memory.

use std::sync::atomic::AtomicPtr;

use anabranch_core::{Access, BufferId, KernelId, Names, Region};

use crate::compile::LinkedPlan;
use crate::device::accelerator::{Pinned, Rows};
use crate::error::{Context, Result, catching_panics};
use crate::lower::{Closure, Operands, Status};
use crate::plan::Plan;
use crate::tensor::ALIGNMENT;

/// Where a kernel's accesses lie in pinned memory, one after another. Their rows keep their gaps.
pub(super) struct StagingLayout {
    pub kernel: KernelId,
    /// Each is of buffer 0.
    pub accesses: Vec<Access>,
    pub end: usize,
}

pub(super) fn rows_of(access: &Access) -> Rows {
    let region = access.region();
    Rows { bytes: region.bytes() as usize, stride: region.stride() as usize, count: region.count() as usize }
}

impl StagingLayout {
    pub fn new(plan: &Plan, kernel: KernelId, start: usize) -> Self {
        let mut end = start as u64;
        let stage = |access: &Access| {
            let own = access.region();
            let staged = Region::strided(end, own.bytes(), own.stride(), own.count());
            end = end.max(staged.end()).next_multiple_of(ALIGNMENT as u64);
            let access = if access.is_write() { Access::write } else { Access::read };
            access(BufferId::new(0), staged)
        };
        let accesses = plan.verified().graph().accesses(kernel).iter().map(stage).collect();
        Self { kernel, accesses, end: end as usize }
    }

    /// This never unwinds.
    ///
    /// # Safety
    ///
    /// Nothing else, on either side of the bus, uses the staged bytes from `offset` on meanwhile.
    pub unsafe fn run(
        &self,
        linked: &LinkedPlan,
        status: &Status,
        pinned: &Pinned,
        offset: usize,
    ) -> Result<()> {
        let closure =
            linked.closure(self.kernel).and_then(Closure::on_host).expect("no other kernel runs on the host");
        assert!(offset + self.end <= pinned.len);
        let buffer = [AtomicPtr::new(pinned.start().wrapping_add(offset))];
        // SAFETY: the accesses are apart, in bounds and initialised, and the caller vouches for the rest.
        let mut operands = unsafe { Operands::new(status, Status::LAST_STEP, &buffer, &self.accesses) };
        catching_panics(|| closure(&mut operands)).context(|| linked.plan.graph().kernel(self.kernel))
    }
}
