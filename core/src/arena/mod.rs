//! Places feature buffers in one arena. Two share bytes only if every access to one happens before every
//! access to the other.

mod bound;
mod greedy;
mod handover;
mod lifetimes;

use core::num::NonZeroU64;

use greedy::Packer;
use lifetimes::Lifetimes;

use crate::divide::divide;
use crate::graph::Graph;
use crate::schedule::{Clocks, Timeline, raise};
use crate::storage::Carver;

/// An arena within one part in this many of the tightest is not worth further waits.
const TOLERATED_EXCESS: u64 = 8;

pub(crate) struct Packing {
    pub arena_bytes: u64,
    pub lower_bound_bytes: u64,
}

pub(crate) struct ArenaPlanner<'a> {
    graph: &'a Graph<'a>,
    lifetimes: Lifetimes<'a>,
    packer: Packer<'a>,
}

impl<'a> ArenaPlanner<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize) -> Self {
        let packer = Packer::carve(carver, graph.buffers().len());
        Self { graph, lifetimes: Lifetimes::carve(carver, graph, streams), packer }
    }

    /// Fills `offsets`, and may tighten `clocks`; see [`place`](Self::place).
    pub fn plan(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> Packing {
        let mut packing = self.place(timeline, clocks, min_saving_bytes, offsets);
        self.add_fetched(&mut packing, offsets);
        packing
    }

    /// Puts the features that fetches use on top of what is packed.
    #[inline(never)]
    fn add_fetched(&self, packing: &mut Packing, offsets: &mut [u64]) {
        const UNPLACED: u64 = u64::MAX;
        lifetimes::each_fetched(self.graph, &mut |buffer| offsets[buffer] = UNPLACED);
        lifetimes::each_fetched(self.graph, &mut |buffer| {
            if offsets[buffer] == UNPLACED {
                let bytes = lifetimes::padded(self.graph, self.graph.buffers()[buffer].bytes());
                offsets[buffer] = packing.arena_bytes;
                packing.arena_bytes += bytes;
                packing.lower_bound_bytes += bytes;
            }
        });
    }

    /// Packs the other features. Streams that never meet can share nothing, so where that would cost at least
    /// `min_saving_bytes`, this orders them further, only in ways that the timeline already predicts.
    fn place(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> Packing {
        self.lifetimes.measure(timeline, clocks);
        self.lifetimes.set_slack(timeline, 0);
        let lower_bound_bytes = bound::peak_bytes(self.lifetimes.lives, &mut self.packer.index);
        let mut pack = |slack| {
            self.lifetimes.set_slack(timeline, slack);
            self.packer.pack(&self.lifetimes, timeline, lower_bound_bytes, offsets)
        };
        let unordered = pack(u64::MAX);
        let worth_ordering = |tight: u64| {
            unordered > tight + tight / TOLERATED_EXCESS && unordered - tight >= min_saving_bytes
        };
        if timeline.streams() == 1 || !worth_ordering(lower_bound_bytes) {
            return Packing { arena_bytes: unordered, lower_bound_bytes };
        }
        let wait_cost = self.graph.wait_cost();
        let tight = pack(wait_cost);
        if !worth_ordering(tight) {
            return Packing { arena_bytes: pack(u64::MAX), lower_bound_bytes };
        }

        // Costs are estimates. The more slack a wait has, the less likely it is to stall in a real run.
        let work: u64 = self.graph.kernels().iter().map(|kernel| kernel.cost()).sum();
        let typical_cost =
            NonZeroU64::new(self.graph.kernels().len() as u64).map_or(0, |kernels| divide(work, kernels).0);
        let tolerated = tight + tight / TOLERATED_EXCESS;
        let mut arena_bytes = pack(wait_cost + typical_cost);
        if arena_bytes > tolerated {
            arena_bytes = pack(wait_cost + typical_cost / 8);
        }
        if arena_bytes > tolerated {
            arena_bytes = pack(wait_cost);
        }

        let needs = handover::needs(&mut self.lifetimes, &mut self.packer.index, offsets);
        clocks.tighten(timeline, &mut |kernel, marks| {
            self.graph.features_used(kernel).for_each(|buffer| raise(marks, needs.row(buffer)));
        });
        Packing { arena_bytes, lower_bound_bytes }
    }
}
