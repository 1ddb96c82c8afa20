//! The core's graphs and plans, owned and with names.

mod accessors;
mod binary;
mod buffer_list;
mod coverage;
mod file;
mod graph;
mod ids;
mod json;
mod label;
mod names;
mod picture;
mod planning;
mod proof;
mod regions;
mod stacked;
mod step_commands;
mod timing;

use anabranch_core::{Action, BufferKind, KernelId, StreamId, Verified};
pub use buffer_list::{BufferList, PackedList};
pub use graph::KernelGraph;
pub(crate) use label::Label;
use planning::Estimates;
pub(crate) use planning::{Effort, PlanOptions, first_that_fits};
use proof::{Owner, Proof, Proved, Tables};
pub use regions::RegionUse;
use timing::Timing;

use crate::error::{Error, Result};

/// How many faults an error lists.
const FAULT_LIMIT: usize = 100;

/// A kernel graph with streams, events and an arena that the verifier has proved safe.
pub struct Plan {
    proof: Proof,
    /// `None` for a plan that was read.
    estimates: Option<Estimates>,
}

impl Plan {
    /// Verifies a plan that was read.
    fn from_tables(graph: KernelGraph, tables: Tables) -> Result<Self> {
        Ok(Self { proof: Proof::of(graph, |_, _| Ok(tables))?, estimates: None })
    }

    /// The proof, with the commands and offsets, for [`anabranch_core`]'s executor.
    #[inline]
    pub fn verified(&self) -> Verified<'_> {
        self.proof.borrow_dependent().verified
    }

    /// The graph that was planned.
    pub fn graph(&self) -> &KernelGraph {
        &self.proof.borrow_owner().graph
    }

    /// Whether it is a sunk loop, of which one launch runs many steps.
    pub fn is_loop(&self) -> bool {
        self.verified().plan().is_loop()
    }

    /// Whether it is a loop in which a stream fetches the next batch while stream 0 computes.
    pub fn prefetches(&self) -> bool {
        let plan = self.verified().plan();
        (1..plan.streams() as u32)
            .any(|stream| plan.actions(StreamId::new(stream)).any(|action| action == Action::EndOfSequence))
    }

    /// The number of kernels.
    pub fn kernels(&self) -> usize {
        self.verified().graph().kernels().len()
    }

    /// The number of streams in use, which may be below the limit.
    pub fn streams(&self) -> usize {
        self.verified().plan().streams()
    }

    /// The number of events.
    pub fn events(&self) -> usize {
        self.verified().plan().events()
    }

    /// The number of waits.
    pub fn waits(&self) -> usize {
        self.verified().plan().waits()
    }

    /// The size of the arena, or of those of all the [regions](Self::regions).
    pub fn arena_bytes(&self) -> u64 {
        self.verified().plan().arena_bytes()
    }

    /// A size below which no arena serves these streams and waits; `None` for a plan that was read.
    pub fn lower_bound_bytes(&self) -> Option<u64> {
        self.estimates.map(|estimates| estimates.lower_bound_bytes)
    }

    /// Whether the arena is proved to be the smallest for these streams and waits.
    pub fn is_optimal(&self) -> bool {
        self.lower_bound_bytes() == Some(self.arena_bytes())
    }

    /// The predicted length of a run or step, in the unit of the kernels' costs; `None` for a plan that was read.
    pub fn makespan(&self) -> Option<u64> {
        self.estimates.map(|estimates| estimates.makespan)
    }

    /// The predicted time from one step of a loop to the next, or from run to run of any other plan; `None` for a plan
    /// that was read.
    pub fn period(&self) -> Option<u64> {
        let estimates = self.estimates?;
        if !self.is_loop() {
            return Some(estimates.makespan);
        }
        // Where steps follow each other whole, only the first ones differ.
        estimates.period.or_else(|| {
            let timing = Timing::of(self, 4);
            Some(timing.end_of(3) - timing.end_of(2))
        })
    }

    /// A period that no plan of the kernel graph beats on these streams, however many steps are in flight: the larger of
    /// the busiest stream's load and the longest cycle through state. Only a loop that was just planned has one.
    pub fn period_lower_bound(&self) -> Option<u64> {
        self.estimates?.period_lower_bound
    }

    /// The predicted time from the start of a step, its fetches included, to its end, if one starts every period; `None`
    /// for a plan that was read.
    pub fn latency(&self) -> Option<u64> {
        let estimates = self.estimates?;
        Some(if self.is_loop() && estimates.period.is_none() {
            Timing::of(self, 1).makespan()
        } else {
            estimates.makespan
        })
    }

    /// The memory that it holds. That grows when a name is first asked for.
    pub(crate) fn heap_bytes(&self) -> usize {
        let plan = self.verified().plan();
        let tables =
            size_of_val(plan.all_commands()) + size_of_val(plan.stream_ends()) + size_of_val(plan.offsets());
        size_of::<(Owner, Proved<'_>)>() + self.graph().heap_bytes() + tables
    }

    /// Says in `error` which step of a loop it ended.
    pub(crate) fn in_step(&self, error: Error, step: u32) -> Error {
        if self.is_loop() { error.in_step(step) } else { error }
    }

    pub(crate) fn updates_state(&self, kernel: KernelId) -> bool {
        let graph = self.verified().graph();
        let mut writes = graph.accesses(kernel).iter().filter(|access| access.is_write());
        writes.any(|write| graph.buffers()[write.buffer().index()].kind() == BufferKind::Parameter)
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut summary = f.debug_struct("Plan");
        summary
            .field("kernels", &self.kernels())
            .field("streams", &self.streams())
            .field("arena_bytes", &self.arena_bytes());
        summary.finish_non_exhaustive()
    }
}
