//! What the host needs to launch a plan's kernels one by one, and to check their declarations with poison.

use std::sync::Arc;

use anabranch_core::{BufferId, BufferKind, KernelId, StreamId};

use crate::error::Result;
use crate::lower::Status;
use crate::plan::Plan;

/// Runs a plan's kernels on the buffers of one launch.
pub(in crate::device) trait KernelLauncher: Send + Sync + 'static {
    fn plan(&self) -> &Arc<Plan>;
    fn status(&self) -> &Status;

    /// Runs `kernel` of `step`. It has ended by the time that this returns, unless the stream's next command is a launch and
    /// `must_end` is false. This never unwinds.
    ///
    /// # Safety
    ///
    /// 1. The launch's buffers are still borrowed.
    /// 2. The plan's commands allow `kernel` of that step to run now.
    /// 3. If it updates the state, nothing else is reading that.
    unsafe fn launch(&self, stream: StreamId, kernel: KernelId, step: u32, must_end: bool) -> Result<()>;

    /// Runs as many of `kernels` as it can faster than one by one, each to its end.
    ///
    /// # Safety
    ///
    /// As for `launch`, of each as it is taken.
    unsafe fn launch_all(&self, _kernels: impl Iterator<Item = KernelId>, _step: u32) -> Result<()> {
        Ok(())
    }

    /// Fills the first copy of an intermediate buffer with [`POISON`].
    ///
    /// # Safety
    ///
    /// As for `launch` of the kernel that first uses the buffer, and no other is running.
    unsafe fn poison(&self, stream: StreamId, buffer: BufferId) -> Result<()>;
}

/// As a float, this is NaN.
pub(in crate::device) const POISON: u8 = 0xff;

/// Poisons each intermediate buffer before its first use in a run, which spoils whatever wrongly shares its bytes.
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
