//! What a pipelined plan needs beyond the other checks: its form, its order, and its rings.
//!
//! Every pass over a list makes the same records and waits, whichever launches it skips, and no wait takes a record of
//! a later pass. So happens-before repeats exactly from pass to pass, and a run of any length, wherever its data ends,
//! is a beginning of one endless order with some launches left out. One pass's clocks describe that order.
//!
//! A *time* names a command of a stream in some pass: the pass in its top byte, and the command's ordinal below. In an
//! [`Order`], times are those of one step, whose first stage runs in the pass at [`NOW`].

mod clocks;
mod shape;

pub(super) use clocks::SteadyState;
pub(super) use shape::check as check_shape;

use super::order::{Order, Point};
use super::{Fault, Found, Report};
use crate::graph::Graph;
use crate::ids::{BufferId, KernelId};
use crate::plan::Plan;

/// The time from a command to the same one in the next pass.
pub(super) const PASS: u32 = 1 << 24;

/// The start of the present pass. Stages and distances reach at most 127 passes to either side of it, so time 0 can
/// stand for all that is too long ago to matter.
const NOW: u32 = 128 * PASS;

impl Order<'_> {
    /// Whether `first` is before the `second` of the step that is `steps` later. That can be negative.
    pub(super) fn is_before_by(&self, first: KernelId, second: KernelId, steps: i32) -> bool {
        let is_known = || {
            let launch = self.launches.get(first.index())?;
            let known = self.clocks.get(second.index())?.get(launch.stream as usize)?;
            Some(launch.ordinal <= known.saturating_add_signed(steps * PASS.cast_signed()))
        };
        is_known() == Some(true)
    }

    pub(super) fn stage(&self, kernel: KernelId) -> Found<u32> {
        self.launches.get(kernel.index()).map(|&Point { ordinal, .. }| (ordinal - NOW) / PASS)
    }

    /// A number that is lower for a launch that happens before another in the same pass.
    pub(super) fn rank_in_pass(&self, kernel: KernelId) -> Found<u64> {
        let lag = self.stage(kernel)? * PASS;
        Some(self.clocks.get(kernel.index())?.iter().map(|&known| u64::from(known - lag)).sum())
    }
}

/// The checks of accesses hold every buffer to the next step, but a ring's copy is next used as many steps later as
/// there are copies. Returns the fault that remains, if any.
pub(super) fn allow_for_rings(fault: Fault, plan: &Plan<'_>, order: &Order<'_>) -> Option<Fault> {
    match fault {
        Fault::RaceAcrossSteps { first, second, buffer } if plan.copies(buffer) > 1 => {
            let copies = plan.copies(buffer);
            let is_ordered = order.is_before_by(first, second, copies.cast_signed());
            (!is_ordered).then_some(Fault::RaceInRing { first, second, buffer, copies })
        }
        _ => Some(fault),
    }
}

/// Returns whether the table of copies fits the graph, and also checks that each ring ends in the arena.
pub(super) fn check_rings(graph: &Graph<'_>, plan: &Plan<'_>, report: Report<'_>) -> bool {
    let (entries, buffers) = (plan.all_copies().len(), graph.buffers().len());
    if entries != 0 && entries != buffers {
        report(Fault::CopyCount { entries, buffers });
        return false;
    }
    let mut is_sound = true;
    for (entry, buffer) in graph.buffers().iter().zip((0..).map(BufferId)) {
        let copies = plan.copies(buffer);
        if copies == 1 {
            continue;
        }
        if !entry.is_feature() || !(2..=Plan::IN_FLIGHT_LIMIT).contains(&copies) {
            is_sound = false;
            report(Fault::WrongCopies { buffer, copies });
        } else if let Some(offset) = plan.offsets().get(buffer.index()) {
            let (end, arena_bytes) =
                (offset.saturating_add(graph.ring_bytes(buffer, copies)), plan.arena_bytes());
            if end > arena_bytes || end == u64::MAX {
                report(Fault::OutsideArena { buffer, end, arena_bytes });
            }
        }
    }
    is_sound
}
