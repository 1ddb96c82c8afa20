//! Packs the features of a schedule into several memories.

use super::{ArenaGoal, ThoroughArena, UNORDERED, slacks};
use crate::memory_map::Partition;
use crate::pack::{Job, MemoryPacker, Packing};
use crate::schedule::{Clocks, Timeline};

impl ThoroughArena<'_> {
    /// As [`plan`](Self::plan), but the goal counts the fetched bytes, and a limit also means the memories' capacities.
    pub fn plan_in(
        &mut self,
        packer: &mut MemoryPacker<'_>,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        arena_goal: ArenaGoal,
        offsets: &mut [u64],
    ) -> (Packing, Partition) {
        self.arena.lifetimes.measure(timeline, clocks);
        self.arena.lifetimes.hold_fetched();
        let lower_bound_bytes = self.arena.peak(timeline);
        self.peak_bytes = self.merge_groups(timeline);
        let slack = match arena_goal {
            _ if timeline.streams() == 1 => UNORDERED,
            ArenaGoal::Small { min_saving_bytes } => {
                self.arena.shortcut.accepts_loose_sweeps = true;
                self.arena.choose_slack(timeline, self.peak_bytes, min_saving_bytes, offsets).1
            }
            ArenaGoal::Within(limit) => {
                let mut lax = [UNORDERED].into_iter().chain(slacks(self.arena.graph));
                let fitting = lax.find(|&slack| {
                    let partition = self.pack_in(packer, timeline, [slack, 0], offsets);
                    packer.excess_bytes(partition.arena_bytes()) == 0 && partition.total_bytes() <= limit
                });
                fitting.unwrap_or(0)
            }
            ArenaGoal::Smallest => 0,
        };
        let partition = self.pack_in(packer, timeline, [slack, self.effort], offsets);
        self.settle(timeline, clocks, slack != UNORDERED, offsets);
        (Packing { arena_bytes: partition.total_bytes(), lower_bound_bytes }, partition)
    }

    fn pack_in(
        &mut self,
        packer: &mut MemoryPacker<'_>,
        timeline: &Timeline<'_>,
        [slack, effort]: [u64; 2],
        offsets: &mut [u64],
    ) -> Partition {
        let Self { arena, solver, .. } = self;
        arena.lifetimes.set_slack(timeline, slack);
        let conflicts = &(&arena.lifetimes, timeline);
        packer.pack(&mut Job { conflicts, first_fit: &mut arena.first_fit, solver, effort }, offsets)
    }
}
