//! Packs with search, within a limit, and with some buffers side by side.

use super::groups::Groups;
use super::sweeper::{Sweeper, TOLERATED_EXCESS};
use super::{ArenaPlanner, UNORDERED, add_fetched, each_fetched, handover, slacks};
use crate::graph::Graph;
use crate::ids::BufferId;
use crate::pack::{Goal, Life, Packing, Solver};
use crate::schedule::{Clocks, Timeline, raise};
use crate::storage::Carver;

/// What an arena is packed for.
#[derive(Clone, Copy)]
pub(crate) enum ArenaGoal {
    /// As small as it gets, with further waits only if they save so many bytes and cost no time.
    Small { min_saving_bytes: u64 },
    /// Within so many bytes, with waits that are as lax as can be.
    Within(u64),
    /// As small as it gets, whatever the waits.
    Smallest,
}

pub(crate) struct ThoroughArena<'a> {
    pub(super) arena: ArenaPlanner<'a, Sweeper<'a>>,
    pub(super) solver: Solver<'a>,
    pub(super) effort: u64,
    pub groups: Groups<'a>,
    /// The most packed bytes alive at once in the latest timeline.
    pub peak_bytes: u64,
}

impl ArenaPlanner<'_, Sweeper<'_>> {
    /// Takes the size of the packing in `offsets`. If that is a loose sweep, first-fit has one try. Returns the new size.
    fn refit(
        &mut self,
        timeline: &Timeline<'_>,
        slack: u64,
        [bytes, bound]: [u64; 2],
        offsets: &mut [u64],
    ) -> u64 {
        if bytes <= bound + bound / TOLERATED_EXCESS || !self.shortcut.affords_first_fit(self.lifetimes.lives)
        {
            return bytes;
        }
        match self.first_fit.pack_once(&(&self.lifetimes, timeline), offsets) {
            fitted if fitted <= bytes => fitted,
            _ => self.pack(timeline, slack, bound, offsets),
        }
    }
}

impl<'a> ThoroughArena<'a> {
    pub fn carve(
        carver: &mut Carver<'a>,
        graph: &'a Graph<'a>,
        streams: usize,
        effort: u64,
        adjacent: &'a [&'a [BufferId]],
    ) -> Self {
        let buffers = graph.buffers().len();
        let sweeper = Sweeper::carve(carver, buffers, streams);
        Self {
            arena: ArenaPlanner::carve(carver, graph, streams, sweeper),
            solver: Solver::carve(carver, buffers, effort),
            effort,
            groups: Groups::carve(carver, graph, adjacent),
            peak_bytes: 0,
        }
    }

    /// Fails with a buffer that cannot lie beside others.
    pub fn find_leaders(&mut self) -> Result<(), BufferId> {
        self.groups.find_leaders(|bar| each_fetched(self.arena.graph, bar))
    }

    /// The bytes of the features that are not packed, which a limit must leave room for.
    pub fn fetched_bytes(&self, offsets: &mut [u64]) -> u64 {
        let mut packing = Packing { arena_bytes: 0, lower_bound_bytes: 0 };
        add_fetched(self.arena.graph, &mut packing, offsets);
        packing.arena_bytes
    }

    /// Fills `offsets`, and tightens `clocks` as they demand. The goal does not count the fetched bytes.
    pub fn plan(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        arena_goal: ArenaGoal,
        offsets: &mut [u64],
    ) -> Packing {
        let lower_bound_bytes = self.arena.measure(timeline, clocks);
        let bound =
            if self.groups.adjacent.is_empty() { lower_bound_bytes } else { self.merge_groups(timeline) };
        self.peak_bytes = bound;
        let arena = &mut self.arena;
        // A memory limit is worth first-fit's time.
        arena.shortcut.accepts_loose_sweeps = matches!(arena_goal, ArenaGoal::Small { .. });
        let (arena_bytes, slack, capacity) = match arena_goal {
            ArenaGoal::Small { min_saving_bytes } => {
                let (bytes, slack) = arena.choose_slack(timeline, bound, min_saving_bytes, offsets);
                (arena.refit(timeline, slack, [bytes, bound], offsets), slack, 0)
            }
            ArenaGoal::Within(limit) => {
                let lax = [UNORDERED].into_iter().chain(slacks(arena.graph)).filter(|_| bound <= limit);
                let fit = lax
                    .map(|slack| (arena.pack(timeline, slack, bound, offsets), slack, limit))
                    .find(|fit| fit.0 <= limit);
                fit.unwrap_or_else(|| (arena.pack(timeline, 0, bound, offsets), 0, limit.max(bound)))
            }
            ArenaGoal::Smallest => (arena.pack(timeline, 0, bound, offsets), 0, 0),
        };
        let (goal, start) =
            (Goal { capacity, effort: self.effort }, Packing { arena_bytes, lower_bound_bytes: bound });
        let mut packing = self.solver.improve(
            &mut arena.first_fit,
            &(&arena.lifetimes, timeline),
            goal,
            (start, offsets),
            &mut |_, _| (),
        );
        // What a search rules out holds only for the conflicts that it was given, and waits or merging change those.
        let needs_waits = slack != UNORDERED && timeline.streams() > 1;
        if needs_waits || !self.groups.adjacent.is_empty() {
            packing.lower_bound_bytes = lower_bound_bytes;
        }
        self.settle(timeline, clocks, needs_waits, offsets);
        add_fetched(self.arena.graph, &mut packing, offsets);
        packing
    }

    /// Tightens `clocks` as the packing demands if it `needs_waits`, and lays each group out behind its leader.
    pub(super) fn settle(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        needs_waits: bool,
        offsets: &mut [u64],
    ) {
        let arena = &mut self.arena;
        if needs_waits {
            let (graph, needs) =
                (arena.graph, handover::needs(&mut arena.lifetimes, &mut arena.first_fit.index, offsets));
            clocks.tighten(timeline, &mut |kernel, marks| {
                graph
                    .features_used(kernel)
                    .for_each(|buffer| raise(marks, needs.row(self.groups.leader(buffer))));
            });
        }
        self.groups.lay_out(offsets);
    }

    /// Gives each leader the bytes and the accesses of its whole group. Returns the most bytes that are then alive at once.
    pub(super) fn merge_groups(&mut self, timeline: &Timeline<'_>) -> u64 {
        let lifetimes = &mut self.arena.lifetimes;
        for group in self.groups.adjacent {
            for (leader, member) in group.iter().skip(1).map(|member| (group[0].index(), member.index())) {
                let (own, all) = (
                    core::mem::replace(&mut lifetimes.lives[member], Life::UNUSED),
                    &mut lifetimes.lives[leader],
                );
                (all.bytes, all.birth) = (all.bytes + own.bytes, all.birth.min(own.birth));
                for stream in 0..lifetimes.last_use.row(member).len() {
                    let (last, known) = (
                        core::mem::take(&mut lifetimes.last_use.row_mut(member)[stream]),
                        lifetimes.preceded_by.row(member)[stream],
                    );
                    raise(&mut lifetimes.last_use.row_mut(leader)[stream..], &[last]);
                    let all = &mut lifetimes.preceded_by.row_mut(leader)[stream];
                    *all = known.min(*all);
                }
            }
        }
        self.arena.peak(timeline)
    }
}
