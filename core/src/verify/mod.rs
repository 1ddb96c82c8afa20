//! The independent checker. It takes nothing from the planner but the commands and offsets, and uses none
//! of its code: only the graph's own definitions, such as which regions overlap.

mod accesses;
mod fault;
mod form;
mod replay;
mod sharing;

pub use fault::Fault;

use crate::graph::Graph;
use crate::ids::BufferId;
use crate::plan::Plan;
use crate::storage::{CapacityError, Carver};
use accesses::AccessChecker;
use replay::Replay;
use sharing::SharingChecker;

/// Why a plan was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The scratch is too small, so nothing is known about the plan.
    #[error(transparent)]
    Scratch(#[from] CapacityError),
    /// The first fault found.
    #[error(transparent)]
    Unsafe(#[from] Fault),
}

/// A plan that can run. Only the [`Verifier`] makes one.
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
/// It proves nothing about bytes that a kernel uses without declaring them, nor that a write covers every
/// byte that is later read.
#[derive(Clone, Copy, Debug)]
pub struct Verified<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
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
}

/// Proves a plan safe for a graph, or says why it is not.
#[derive(Clone, Copy, Debug)]
pub struct Verifier<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
}

type Report<'r> = &'r mut dyn FnMut(Fault);

impl<'a> Verifier<'a> {
    /// A verifier for `plan`, from whatever source.
    pub fn new(graph: Graph<'a>, plan: Plan<'a>) -> Self {
        Self { graph, plan }
    }

    /// The size of the scratch that verifying works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve(carver))
    }

    /// Checks the plan.
    pub fn verify(&self, scratch: &mut [u8]) -> Result<Verified<'a>, VerifyError> {
        self.verify_reporting(scratch, |_| ())
    }

    /// Checks the plan, and passes every fault found to `on_fault`, perhaps more than once. Races are
    /// looked for only if every kernel runs exactly once.
    pub fn verify_reporting(
        &self,
        scratch: &mut [u8],
        mut on_fault: impl FnMut(Fault),
    ) -> Result<Verified<'a>, VerifyError> {
        let (mut replay, mut accesses, mut sharing) =
            Carver::cut("the verifier's scratch bytes", scratch, |carver| self.carve(carver))?;
        let mut first = None;
        let report: Report<'_> = &mut |fault| {
            first.get_or_insert(fault);
            on_fault(fault);
        };
        let has_offsets = self.check_offsets(report);
        if let Some(order) = form::check(self.graph, self.plan, report).then(|| replay.run(report)).flatten()
        {
            accesses.check(order, report);
            if has_offsets {
                sharing.check(order, report);
            }
        }
        first.map_or(Ok(Verified { graph: self.graph, plan: self.plan }), |fault| Err(fault.into()))
    }

    fn carve<'s>(&self, carver: &mut Carver<'s>) -> (Replay<'s>, AccessChecker<'s>, SharingChecker<'s>)
    where
        'a: 's,
    {
        (
            Replay::carve(carver, self.graph, self.plan),
            AccessChecker::carve(carver, self.graph),
            SharingChecker::carve(carver, self.graph, self.plan),
        )
    }

    /// Returns whether there is an offset for every buffer.
    fn check_offsets(&self, report: Report<'_>) -> bool {
        let (buffers, offsets) = (self.graph.buffers(), self.plan.offsets());
        if buffers.len() != offsets.len() {
            report(Fault::OffsetCount { offsets: offsets.len(), buffers: buffers.len() });
            return false;
        }
        let (alignment, arena_bytes) = (self.graph.alignment(), self.plan.arena_bytes());
        for ((entry, &offset), buffer) in buffers.iter().zip(offsets).zip((0..).map(BufferId)) {
            if entry.is_feature() && offset % alignment != 0 {
                report(Fault::Misaligned { buffer, offset, alignment });
            }
            if entry.is_feature() && offset.checked_add(entry.bytes()).is_none_or(|end| end > arena_bytes) {
                report(Fault::OutsideArena {
                    buffer,
                    end: offset.saturating_add(entry.bytes()),
                    arena_bytes,
                });
            }
        }
        true
    }
}
