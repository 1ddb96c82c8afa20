//! Spoils whatever wrongly shares a feature buffer's bytes.

use anabranch_core::{BufferId, BufferKind, KernelId};

use crate::plan::Plan;

/// As a float, this is NaN.
pub(in crate::device) const POISON: u8 = 0xff;

/// Finds each feature buffer's first use in a run, which is the moment to fill it with [`POISON`].
pub(in crate::device) struct Poisoner {
    is_touched: Vec<bool>,
}

impl Poisoner {
    pub fn new(plan: &Plan) -> Self {
        Self { is_touched: vec![false; plan.verified().graph().buffers().len()] }
    }

    /// The buffers that `kernel`, which is about to run, is the first to use.
    pub fn first_uses(&mut self, plan: &Plan, kernel: KernelId) -> impl Iterator<Item = BufferId> {
        let graph = plan.verified().graph();
        let used = graph.accesses(kernel).iter().filter(|access| !access.region().is_empty());
        used.map(|access| access.buffer()).filter(move |buffer| {
            graph.buffers()[buffer.index()].kind() == BufferKind::Feature
                && !std::mem::replace(&mut self.is_touched[buffer.index()], true)
        })
    }
}
