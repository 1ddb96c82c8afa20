//! One of an executable's plans, loaded, with what its runs leave behind.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_core::KernelId;

use super::fetches::Fetches;
use super::signature::Signature;
use crate::device::{Device, Loaded, Tuning};
use crate::error::Result;
use crate::lower::Code;
use crate::plan::Plan;
use crate::tensor::Tensors;

pub(super) struct Variant {
    pub plan: Arc<Plan>,
    pub loaded: Box<dyn Loaded>,
    pub signature: Signature,
    pub fetches: Fetches,
    /// The outputs of runs that bring no buffers for them, allocated by the first.
    pub results: Option<Tensors>,
    /// Whether those are the outputs of a whole step.
    pub has_results: bool,
    pub output_bytes: u64,
    /// The positions of the pieces of state that its kernels write.
    pub updated: Vec<usize>,
    /// As [`Code::is_pure`].
    pub is_pure: bool,
    /// Whether it uses the sink's containers. That plan is the only one to launch, and is always kept.
    pub is_attached: bool,
}

impl Variant {
    pub fn load(
        device: &Device,
        plan: Plan,
        code: Code,
        tuning: Tuning,
        signature: Signature,
        fetches: Fetches,
        is_attached: bool,
    ) -> Result<Self> {
        let plan = Arc::new(plan);
        Ok(Self {
            updated: updated_state(&plan, &code),
            is_pure: code.is_pure,
            loaded: device.driver()?.load(device, Arc::clone(&plan), code, tuning)?,
            results: None,
            has_results: false,
            output_bytes: signature.outputs.iter().map(|(_, ty)| ty.bytes() as u64).sum(),
            plan,
            signature,
            fetches,
            is_attached,
        })
    }

    pub fn result_bytes(&self) -> u64 {
        if self.results.is_some() { self.output_bytes } else { 0 }
    }

    /// How much [`release`](Self::release) would free.
    pub fn held_bytes(&self) -> u64 {
        self.result_bytes() + self.loaded.staging_bytes()
    }

    /// Frees what the next run can allocate again.
    pub fn release(&mut self) {
        (self.results, self.has_results) = (None, false);
        self.loaded.release_staging();
    }
}

fn updated_state(plan: &Plan, code: &Code) -> Vec<usize> {
    let graph = plan.verified().graph();
    let accesses = (0..plan.kernels() as u32).flat_map(|kernel| graph.accesses(KernelId::new(kernel)));
    let writes = accesses.filter(|access| access.is_write() && !access.region().is_empty());
    let written: HashSet<_> = writes.map(|write| write.buffer()).collect();
    (0..code.state.len()).filter(|&position| written.contains(&code.state[position])).collect()
}
