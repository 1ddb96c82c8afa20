//! The values that a plan's checks show the host. Each has an aligned word, in a header that is laid out alike
//! wherever it is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anabranch_core::{KernelId, Names};

use crate::compile::CompiledPlan;
use crate::device::accelerator::{Pinned, Rows, Runtime, Stream};
use crate::device::backend::Raw;
use crate::error::{Error, Result, failure, invalid};
use crate::ir::bad_value;
use crate::plan::Plan;
use crate::targets::acl::{ALIGNMENT, Check, Kernel};

const STRIDE: usize = ALIGNMENT as usize;

pub(super) const WORD_BYTES: usize = size_of::<i64>();

pub(super) struct Reports {
    /// In the graph's order.
    checks: Vec<(KernelId, Check)>,
    /// The header of a step that no feed carries.
    latest: Pinned,
}

fn word(memory: &Pinned, offset: usize) -> &AtomicI64 {
    assert!(offset + WORD_BYTES <= memory.len && offset.is_multiple_of(STRIDE));
    // SAFETY: it is aligned and in bounds, and the host's every use of it is atomic.
    unsafe { AtomicI64::from_ptr(memory.start().add(offset).cast()) }
}

impl Reports {
    pub fn new(runtime: &Arc<dyn Runtime>, compiled: &CompiledPlan) -> Result<Self> {
        let check = |kernel| match Kernel::of(compiled.op(kernel))? {
            Kernel::Report(check) => Some((kernel, *check)),
            Kernel::Call { .. } => None,
        };
        let checks: Vec<_> = compiled.kernels().filter_map(check).collect();
        Ok(Self { latest: Pinned::new(runtime, checks.len() * STRIDE)?, checks })
    }

    pub fn bytes(&self) -> usize {
        self.latest.len
    }

    /// Where in a header the word of `kernel` is, if it reports one.
    pub fn offset_of(&self, kernel: KernelId) -> Option<usize> {
        self.checks.binary_search_by_key(&kernel, |(own, _)| *own).ok().map(|at| at * STRIDE)
    }

    /// # Safety
    ///
    /// The word at `source`, and `self`, are [lent](Stream#lending-memory).
    pub unsafe fn send(&self, stream: &Stream, kernel: KernelId, source: Raw) -> Result<()> {
        let Some(offset) = self.offset_of(kernel) else { return Ok(()) };
        // SAFETY: the caller lends both sides, and the host's every use of the word is atomic.
        unsafe { stream.download(source, &self.latest, offset, Rows::flat(WORD_BYTES)) }
    }

    pub fn clear(&self) {
        (0..self.bytes())
            .step_by(STRIDE)
            .for_each(|offset| word(&self.latest, offset).store(0, Ordering::Relaxed));
    }

    pub fn latest_fault(&self, plan: &Plan) -> Option<Error> {
        self.fault(plan, &self.latest, 0)
    }

    /// The first bad value in the header at `start`.
    pub fn fault(&self, plan: &Plan, memory: &Pinned, start: usize) -> Option<Error> {
        self.checks.iter().zip((start..).step_by(STRIDE)).find_map(|(&(kernel, check), offset)| {
            let error = error_for(check, word(memory, offset).load(Ordering::Relaxed))?;
            Some(error.about(plan.graph().kernel(kernel)))
        })
    }
}

/// `None` if the value passes the check.
fn error_for(check: Check, value: i64) -> Option<Error> {
    const SATURATED: &str =
        "a value is NaN or overflows, which this chip would turn into 0 or a large number";
    match check {
        Check::Index(len) => (!(-len..len).contains(&value)).then(|| bad_value::index(value, len)),
        Check::Label(classes) => (!(0..classes).contains(&value)).then(|| bad_value::label(value, classes)),
        Check::Divisor | Check::Saturation { .. } if value == 0 => None,
        Check::Divisor => Some(bad_value::divisor()),
        Check::Saturation { is_training: false } => Some(invalid!("{SATURATED}")),
        Check::Saturation { is_training: true } => {
            Some(failure!(Diverged, "{SATURATED}; check the data for NaNs, or lower the learning rate"))
        }
    }
}
