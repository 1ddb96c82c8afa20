//! What verifying ends in: a proof, or the reason for none.

use super::Fault;
use crate::graph::Graph;
use crate::ids::BufferId;
use crate::plan::Plan;
use crate::storage::CapacityError;

/// Why a plan was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum VerifyError {
    /// The scratch is too small, so nothing is known about the plan.
    #[error(transparent)]
    Scratch(#[from] CapacityError),
    /// The first fault found.
    #[error(transparent)]
    Unsafe(#[from] Fault),
    /// The verifier found its own tables inconsistent. That is a bug in it, and nothing is known about the plan.
    #[error("the verifier's own tables are inconsistent")]
    Internal,
    /// The plan is [pipelined](Plan::is_pipelined), and this check has no proof for that.
    #[error("the plan is pipelined, and only verify_pipelined and verify_indexed can prove that")]
    Pipelined,
}

/// A plan that can run. Only the [`Verifier`](super::Verifier) makes one.
///
/// Holding it proves, for every interleaving of the streams:
///
/// - each kernel is launched once, on a stream that it allows;
/// - two kernels that use the same bytes of a buffer, one of them writing, run in the graph's order;
/// - a feature buffer is read only by kernels that come, in the graph, after one that writes it;
/// - feature buffers are aligned and inside the arena, and two overlap only if every access to one
///   happens before every access to the other;
/// - each wait takes the same record, no record finds its event raised, and all events end lowered;
/// - every stream reaches its end.
///
/// For a loop, all this holds for any number of steps and wherever the data ends, as if the graph were repeated
/// that many times. Every stream ends after the same step, and every event ends as it began.
///
/// In a pipelined plan, events count their records instead. No more steps overlap than it says, and a buffer that
/// rotates lies in the arena with all its copies, which overlap no other buffer.
///
/// It proves nothing about bytes that a kernel uses without declaring them, nor that writes cover every
/// byte that is later read; the host checks that when it plans a graph.
#[derive(Clone, Copy, Debug)]
pub struct Verified<'a> {
    pub(super) graph: Graph<'a>,
    pub(super) plan: Plan<'a>,
}

impl<'a> Verified<'a> {
    /// The graph that the plan is equivalent to.
    pub fn graph(&self) -> Graph<'a> {
        self.graph
    }

    /// The commands and offsets.
    pub fn plan(&self) -> Plan<'a> {
        self.plan
    }

    /// Where in the arena the copy of `buffer` starts that `step` uses; `None` unless it is a feature.
    pub fn offset(&self, buffer: BufferId, step: u32) -> Option<u64> {
        let entry = self.graph.buffers().get(buffer.index()).filter(|entry| entry.is_feature())?;
        let copy = step.checked_rem(self.plan.copies(buffer))?;
        Some(self.plan.offsets().get(buffer.index())? + u64::from(copy) * self.graph.padded_bytes(*entry))
    }
}
