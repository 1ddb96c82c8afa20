//! Places feature buffers in one arena. Two share bytes only if every access to one happens before every
//! access to the other.

mod greedy;
mod handover;
mod lifetimes;

use greedy::Packer;
use lifetimes::Lifetimes;

use crate::graph::{Frontier, Graph};
use crate::schedule::{Synchroniser, Timeline};
use crate::storage::Carver;

/// An arena within one part in this many of the tightest is not worth further waits.
const TOLERATED_EXCESS: u64 = 8;

pub(crate) struct Packing {
    pub arena_bytes: u64,
    pub lower_bound_bytes: u64,
}

pub(crate) struct ArenaPlanner<'a> {
    graph: Graph<'a>,
    lifetimes: Lifetimes<'a>,
    packer: Packer<'a>,
}

impl<'a> ArenaPlanner<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: Graph<'a>, streams: usize) -> Self {
        let packer = Packer::carve(carver, graph.buffers().len());
        Self { graph, lifetimes: Lifetimes::carve(carver, graph, streams), packer }
    }

    /// Puts the features that fetches use on top of what [`place`](Self::place) has packed.
    pub fn add_fetched(&self, mut packing: Packing, offsets: &mut [u64]) -> Packing {
        const UNPLACED: u64 = u64::MAX;
        lifetimes::fetched(self.graph).for_each(|buffer| offsets[buffer] = UNPLACED);
        for buffer in lifetimes::fetched(self.graph) {
            if offsets[buffer] == UNPLACED {
                let bytes = self.graph.buffers()[buffer].bytes().next_multiple_of(self.graph.alignment());
                offsets[buffer] = packing.arena_bytes;
                packing.arena_bytes += bytes;
                packing.lower_bound_bytes += bytes;
            }
        }
        packing
    }

    /// Fills `offsets`. Streams that never meet can share nothing, so where that would cost at least
    /// `min_saving_bytes`, this orders them further, only in ways that the timeline already predicts.
    pub fn place(
        &mut self,
        frontier: &mut Frontier<'_>,
        timeline: &Timeline<'_>,
        synchroniser: &mut Synchroniser<'_>,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> Packing {
        self.lifetimes.measure(timeline, synchroniser);
        let lower_bound_bytes = self.lifetimes.peak_bytes(timeline);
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
        let typical_cost = work / self.graph.kernels().len() as u64;
        let mut relaxed = [typical_cost, typical_cost / 8].into_iter().map(|slack| pack(wait_cost + slack));
        let arena_bytes = relaxed.find(|&bytes| bytes <= tight + tight / TOLERATED_EXCESS);
        let arena_bytes = arena_bytes.unwrap_or_else(|| pack(wait_cost));

        let needs = handover::needs(&mut self.lifetimes, &mut self.packer.index, offsets);
        synchroniser.order(frontier, timeline, |kernel, marks| {
            self.graph.features_used(kernel).for_each(|buffer| handover::raise(marks, needs.row(buffer)));
        });
        Packing { arena_bytes, lower_bound_bytes }
    }
}
