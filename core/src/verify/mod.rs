//! The independent checker. It takes nothing from the planner but the commands and offsets, and uses none
//! of its code: only the graph's own definitions, such as which regions overlap.
//!
//! It cannot panic. It indexes no table unchecked, and a lookup that fails refuses the plan.

#![deny(clippy::indexing_slicing)]

mod accesses;
mod fault;
mod indexed;
mod loop_shape;
mod order;
mod pairwise;
mod pipeline;
mod placement;
mod replay;
mod sharing;
mod verdict;

pub use fault::Fault;
pub use placement::{Mapped, PlacementFault};
pub use verdict::{Verified, VerifyError};

use crate::graph::Graph;
use crate::ids::BufferId;
use crate::plan::Plan;
use crate::storage::Carver;
use accesses::AccessChecker;
use indexed::IndexedChecker;
use order::Order;
use pairwise::PairwiseChecker;
use pipeline::SteadyState;
use replay::Replay;
use sharing::SharingChecker;

/// Proves a plan safe for a graph, or says why it is not.
#[derive(Clone, Copy, Debug)]
pub struct Verifier<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
}

type Report<'r> = &'r mut dyn FnMut(Fault);

/// `None` if a table lacks an entry that it must have, which ends in [`VerifyError::Internal`].
type Found<T = ()> = Option<T>;

const SCRATCH: &str = "the verifier's scratch bytes";

impl<'a> Verifier<'a> {
    /// A verifier for `plan`, from whatever source.
    pub fn new(graph: Graph<'a>, plan: Plan<'a>) -> Self {
        Self { graph, plan }
    }

    /// The size of the scratch that verifying works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve::<false, false>(carver))
    }

    /// The same for [`verify_pipelined`](Self::verify_pipelined).
    pub fn pipelined_scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve::<false, true>(carver))
    }

    /// The same for [`verify_indexed`](Self::verify_indexed).
    pub fn indexed_scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve::<true, true>(carver))
    }

    /// Checks the plan, unless it is [pipelined](Plan::is_pipelined).
    pub fn verify(&self, scratch: &mut [u8]) -> Result<Verified<'a>, VerifyError> {
        self.verify_reporting(scratch, |_| ())
    }

    /// Checks the plan, whether it is pipelined or not. This takes more flash than [`verify`](Self::verify).
    pub fn verify_pipelined(&self, scratch: &mut [u8]) -> Result<Verified<'a>, VerifyError> {
        self.verify_with::<false, true>(scratch, |_| ())
    }

    /// As [`verify`](Self::verify), and passes every fault found to `on_fault`, perhaps more than once. Races are
    /// looked for only if every kernel runs exactly once.
    pub fn verify_reporting(
        &self,
        scratch: &mut [u8],
        on_fault: impl FnMut(Fault),
    ) -> Result<Verified<'a>, VerifyError> {
        self.verify_with::<false, false>(scratch, on_fault)
    }

    /// Gives the same verdict as [`verify_pipelined`](Self::verify_pipelined), which looks at each pair of accesses
    /// whose spans overlap. With more code and scratch, this is faster, and stays so when thousands of kernels use one
    /// buffer. It stops listing the races on such buffers after a thousand.
    pub fn verify_indexed(
        &self,
        scratch: &mut [u8],
        on_fault: impl FnMut(Fault),
    ) -> Result<Verified<'a>, VerifyError> {
        self.verify_with::<true, true>(scratch, on_fault)
    }

    /// The choices are constants so that firmware links only the checks that it names.
    fn verify_with<const IS_INDEXED: bool, const PIPELINES: bool>(
        &self,
        scratch: &mut [u8],
        mut on_fault: impl FnMut(Fault),
    ) -> Result<Verified<'a>, VerifyError> {
        let mut first = None;
        let outcome = self.check::<IS_INDEXED, PIPELINES>(scratch, &mut |fault| {
            first.get_or_insert(fault);
            on_fault(fault);
        });
        first.map_or(outcome, |fault| Err(fault.into()))?;
        Ok(Verified { graph: self.graph, plan: self.plan })
    }

    fn check<const IS_INDEXED: bool, const PIPELINES: bool>(
        &self,
        scratch: &mut [u8],
        report: Report<'_>,
    ) -> Result<(), VerifyError> {
        if !PIPELINES && self.plan.is_pipelined() {
            return Err(VerifyError::Pipelined);
        }
        let mut carver = Carver::new(scratch);
        let (mut order, room) = self.carve::<IS_INDEXED, PIPELINES>(&mut carver);
        carver.check(SCRATCH)?;
        let outcome = if PIPELINES && self.plan.is_pipelined() {
            self.check_pipeline::<IS_INDEXED>(&mut order, room, report)
        } else {
            self.run_checks::<IS_INDEXED>(&mut order, room, report)
        };
        outcome.ok_or(VerifyError::Internal)
    }

    fn run_checks<const IS_INDEXED: bool>(
        &self,
        order: &mut Order<'_>,
        room: &mut [u8],
        report: Report<'_>,
    ) -> Found {
        let has_offsets = self.check_offsets(report);
        // A plan with nothing of a loop has no shape to get wrong. Firmware spares the flash, and checks it anyway.
        let is_plain = IS_INDEXED && !self.plan.is_loop() && !self.graph.needs_loop(1);
        if (is_plain || loop_shape::check(&self.graph, &self.plan, report))
            && self.replay(order, room, report)?
        {
            self.check_races::<IS_INDEXED>(order, room, report)?;
            if has_offsets {
                self.check_sharing::<false>(order, room, report)?;
            }
        }
        Some(())
    }

    fn check_pipeline<const IS_INDEXED: bool>(
        &self,
        order: &mut Order<'_>,
        room: &mut [u8],
        report: Report<'_>,
    ) -> Found {
        let Self { graph, plan } = self;
        let has_offsets = self.check_offsets(report);
        if pipeline::check_rings(graph, plan, report)
            && pipeline::check_shape(graph, plan, report)
            && self.find_steady_state(order, room, report)?
        {
            self.check_races::<IS_INDEXED>(order, room, &mut |fault| {
                if let Some(fault) = pipeline::allow_for_rings(fault, plan, order) {
                    report(fault);
                }
            })?;
            if has_offsets {
                self.check_sharing::<true>(order, room, report)?;
            }
        }
        Some(())
    }

    fn find_steady_state(&self, order: &mut Order<'_>, room: &mut [u8], report: Report<'_>) -> Found<bool> {
        let mut carver = Carver::new(room);
        let mut steady_state = SteadyState::carve(&mut carver, &self.graph, &self.plan);
        carver.check(SCRATCH).ok()?;
        steady_state.run(order, report)
    }

    fn check_races<const IS_INDEXED: bool>(
        &self,
        order: &Order<'_>,
        room: &mut [u8],
        report: Report<'_>,
    ) -> Found {
        if IS_INDEXED {
            self.check_indexed(order, room, report)
        } else {
            self.check_accesses(order, room, report)
        }
    }

    fn replay(&self, order: &mut Order<'_>, room: &mut [u8], report: Report<'_>) -> Found<bool> {
        let mut carver = Carver::new(room);
        let mut replay = Replay::carve(&mut carver, &self.graph, &self.plan);
        carver.check(SCRATCH).ok()?;
        replay.run(order, report)
    }

    #[inline(never)]
    fn check_accesses(&self, order: &Order<'_>, room: &mut [u8], report: Report<'_>) -> Found {
        let mut carver = Carver::new(room);
        let mut checker = AccessChecker::carve(&mut carver, &self.graph);
        carver.check(SCRATCH).ok()?;
        checker.check(order, report)
    }

    fn check_indexed(&self, order: &Order<'_>, room: &mut [u8], report: Report<'_>) -> Found {
        let mut carver = Carver::new(room);
        let mut checker = PairwiseChecker::carve(&mut carver, &self.graph);
        carver.check(SCRATCH).ok()?;
        let has_crowded_buffers = checker.check(order, report)?;
        if !has_crowded_buffers {
            return Some(());
        }
        let mut carver = Carver::new(room);
        let mut checker = IndexedChecker::carve(&mut carver, &self.graph, &self.plan);
        carver.check(SCRATCH).ok()?;
        checker.check(order, report)
    }

    fn check_sharing<const PIPELINED: bool>(
        &self,
        order: &Order<'_>,
        room: &mut [u8],
        report: Report<'_>,
    ) -> Found {
        let mut carver = Carver::new(room);
        let mut checker = SharingChecker::carve(&mut carver, &self.graph, &self.plan);
        carver.check(SCRATCH).ok()?;
        checker.check::<PIPELINED>(order, report)
    }

    /// The order, and room that serves each check in turn.
    fn carve<'s, const IS_INDEXED: bool, const PIPELINES: bool>(
        &self,
        carver: &mut Carver<'s>,
    ) -> (Order<'s>, &'s mut [u8]) {
        let Self { graph, plan } = self;
        let replay = match PIPELINES && plan.is_pipelined() {
            true => Carver::measure(|carver| SteadyState::carve(carver, graph, plan)),
            false => Carver::measure(|carver| Replay::carve(carver, graph, plan)),
        };
        let room = replay
            .max(match IS_INDEXED {
                true => self.indexed_room(),
                false => Carver::measure(|carver| AccessChecker::carve(carver, graph)),
            })
            .max(Carver::measure(|carver| SharingChecker::carve(carver, graph, plan)));
        (Order::carve(carver, graph.kernels().len(), plan), carver.table(room))
    }

    fn indexed_room(&self) -> usize {
        let Self { graph, plan } = self;
        let pairwise = Carver::measure(|carver| PairwiseChecker::carve(carver, graph));
        if pairwise::surely_suffices(graph) {
            return pairwise;
        }
        pairwise.max(Carver::measure(|carver| IndexedChecker::carve(carver, graph, plan)))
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
            if !entry.is_feature() {
                continue;
            }
            if offset & (alignment - 1) != 0 {
                report(Fault::Misaligned { buffer, offset, alignment });
            }
            if arena_bytes.checked_sub(offset).is_none_or(|room| room < entry.bytes()) {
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
