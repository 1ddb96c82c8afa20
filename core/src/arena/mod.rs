//! Places feature buffers in one arena. Two share bytes only if every access to one happens before every
//! access to the other.

mod cyclic;
mod groups;
mod handover;
mod lifetimes;
mod memories;
mod quick;
mod sweeper;
mod thorough;

use core::num::NonZeroU64;

pub(crate) use cyclic::CyclicArena;
use lifetimes::Lifetimes;
pub(crate) use lifetimes::{each_fetched, padded};
pub(crate) use quick::QuickArena;
pub(crate) use thorough::{ArenaGoal, ThoroughArena};

use crate::divide::divide;
use crate::graph::Graph;
use crate::pack::{FirstFit, Packing, peak_bytes};
use crate::schedule::{Clocks, Timeline, raise};
use crate::storage::Carver;

/// The pairs of buffers that one pass of first-fit may compare.
const PAIR_BUDGET: usize = 1 << 26;

/// The slack with which buffers share bytes only where the streams are ordered already.
const UNORDERED: u64 = u64::MAX;

/// A way to pack that is tried before first-fit. The planner has none, which saves flash.
pub(crate) trait Shortcut {
    /// Fills `offsets` and returns the arena's size, if that is near enough to `bound`.
    fn try_pack(&mut self, _lifetimes: &Lifetimes<'_>, _bound: u64, _offsets: &mut [u64]) -> Option<u64> {
        None
    }
}

impl Shortcut for () {}

pub(crate) struct ArenaPlanner<'a, S> {
    graph: &'a Graph<'a>,
    lifetimes: Lifetimes<'a>,
    first_fit: FirstFit<'a>,
    shortcut: S,
}

impl<'a, S: Shortcut> ArenaPlanner<'a, S> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize, shortcut: S) -> Self {
        let first_fit = FirstFit::carve(carver, graph.buffers().len(), PAIR_BUDGET);
        Self { graph, lifetimes: Lifetimes::carve(carver, graph, streams), first_fit, shortcut }
    }

    /// Fills `offsets`, and may tighten `clocks`; see [`choose_slack`](Self::choose_slack).
    pub fn plan(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> Packing {
        let lower_bound_bytes = self.measure(timeline, clocks);
        let (arena_bytes, slack) = self.choose_slack(timeline, lower_bound_bytes, min_saving_bytes, offsets);
        if slack != UNORDERED {
            let (graph, needs) =
                (self.graph, handover::needs(&mut self.lifetimes, &mut self.first_fit.index, offsets));
            clocks.tighten(timeline, &mut |kernel, marks| {
                graph.features_used(kernel).for_each(|buffer| raise(marks, needs.row(buffer)))
            });
        }
        let mut packing = Packing { arena_bytes, lower_bound_bytes };
        add_fetched(self.graph, &mut packing, offsets);
        packing
    }

    /// Returns the most bytes alive at once.
    fn measure(&mut self, timeline: &Timeline<'_>, clocks: &Clocks<'_>) -> u64 {
        self.lifetimes.measure(timeline, clocks);
        self.peak(timeline)
    }

    fn peak(&mut self, timeline: &Timeline<'_>) -> u64 {
        self.lifetimes.set_slack(timeline, 0);
        peak_bytes(self.lifetimes.lives, &mut self.first_fit.index)
    }

    #[inline(never)]
    fn pack(&mut self, timeline: &Timeline<'_>, slack: u64, bound: u64, offsets: &mut [u64]) -> u64 {
        self.lifetimes.set_slack(timeline, slack);
        match self.shortcut.try_pack(&self.lifetimes, bound, offsets) {
            Some(arena_bytes) => arena_bytes,
            None => self.first_fit.pack(&(&self.lifetimes, timeline), bound, offsets),
        }
    }

    /// Packs the other features, and returns the size and the slack. Streams that never meet can share nothing, so
    /// where that would cost at least `min_saving_bytes`, they are to be ordered further, only in ways that the timeline
    /// already predicts.
    fn choose_slack(
        &mut self,
        timeline: &Timeline<'_>,
        bound: u64,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> (u64, u64) {
        let unordered = self.pack(timeline, UNORDERED, bound, offsets);
        let worth_ordering = |tight: u64| !is_near(unordered, tight) && unordered - tight >= min_saving_bytes;
        if timeline.streams() == 1 || !worth_ordering(bound) {
            return (unordered, UNORDERED);
        }
        let tight = self.pack(timeline, self.graph.wait_cost(), bound, offsets);
        let mut chosen = (0, 0);
        for slack in if worth_ordering(tight) { slacks(self.graph) } else { [UNORDERED; 3] } {
            chosen = (self.pack(timeline, slack, bound, offsets), slack);
            if slack == UNORDERED || is_near(chosen.0, tight) {
                break;
            }
        }
        chosen
    }
}

/// An arena within an eighth of the tightest is not worth further waits.
fn is_near(bytes: u64, tightest: u64) -> bool {
    bytes <= tightest + tightest / 8
}

/// The slacks to try, from the laxest. Costs are estimates, and the more slack a wait has, the less likely it is to
/// stall in a real run.
fn slacks(graph: &Graph<'_>) -> [u64; 3] {
    let work: u64 = graph.kernels().iter().map(|kernel| kernel.cost()).sum();
    let typical_cost =
        NonZeroU64::new(graph.kernels().len() as u64).map_or(0, |kernels| divide(work, kernels).0);
    let wait_cost = graph.wait_cost();
    [wait_cost + typical_cost, wait_cost + typical_cost / 8, wait_cost]
}

/// Puts the features that fetches use on top of what is packed.
#[inline(never)]
fn add_fetched(graph: &Graph<'_>, packing: &mut Packing, offsets: &mut [u64]) {
    const UNPLACED: u64 = u64::MAX;
    each_fetched(graph, &mut |buffer| offsets[buffer] = UNPLACED);
    each_fetched(graph, &mut |buffer| {
        if offsets[buffer] == UNPLACED {
            let bytes = padded(graph, graph.buffers()[buffer].bytes());
            offsets[buffer] = packing.arena_bytes;
            packing.arena_bytes += bytes;
            packing.lower_bound_bytes += bytes;
        }
    });
}
