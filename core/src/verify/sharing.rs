//! Checks that buffers which overlap in the arena are never in use together.
//!
//! Two ranges overlap exactly when one holds the other's start, so it is enough to follow who occupies each
//! starting offset, and to check every occupant against the one before it. In a loop, the first
//! occupant follows the last one of the step before.

use super::replay::Order;
use super::{Fault, Report};
use crate::graph::Graph;
use crate::ids::{BufferId, KernelId};
use crate::plan::Plan;
use crate::storage::{Carver, Grid};

const NONE: u32 = u32::MAX;

pub(super) struct SharingChecker<'a> {
    graph: Graph<'a>,
    offsets: &'a [u64],
    /// For each buffer and stream, the first and the last kernel there that uses it.
    first_users: Grid<'a>,
    last_users: Grid<'a>,
    starts: &'a mut [u64],
    occupants: &'a mut [u32],
    has_moved_in: &'a mut [u8],
}

impl<'a> SharingChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: Graph<'a>, plan: Plan<'a>) -> Self {
        let buffers = graph.buffers().len();
        Self {
            graph,
            offsets: plan.offsets(),
            first_users: carver.grid(buffers, plan.streams()),
            last_users: carver.grid(buffers, plan.streams()),
            starts: carver.table(buffers),
            occupants: carver.table(buffers),
            has_moved_in: carver.table(buffers),
        }
    }

    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) {
        self.find_users(order);
        let distinct = self.sort_starts();
        self.occupants.fill(NONE);
        self.follow_step(order, distinct, false, report);
        if order.is_loop() {
            self.follow_step(order, distinct, true, report);
        }
    }

    fn follow_step(&mut self, order: &Order<'_>, distinct: usize, is_second: bool, report: Report<'_>) {
        self.has_moved_in.fill(0);
        let graph = self.graph;
        for buffer in order.sequence().flat_map(|kernel| graph.features_used(kernel)) {
            if core::mem::replace(&mut self.has_moved_in[buffer], 1) == 1 {
                continue;
            }
            let cell = |byte: u64| self.starts[..distinct].partition_point(|&start| start < byte);
            let offset = self.offsets[buffer];
            let cells = cell(offset)..cell(offset.saturating_add(graph.buffers()[buffer].bytes()));
            for run in self.occupants[cells.clone()].chunk_by(|a, b| a == b).filter(|run| run[0] != NONE) {
                let (old, new) = (BufferId(run[0]), BufferId(buffer as u32));
                if !is_second {
                    if let Some((first, second)) = self.unordered(old, new, |a, b| order.before(a, b)) {
                        report(Fault::SharedWhileLive {
                            first,
                            first_buffer: old,
                            second,
                            second_buffer: new,
                        });
                    }
                } else if self.has_moved_in[old.index()] == 0
                    && let Some((first, second)) = self.unordered(old, new, |a, b| order.before_next(a, b))
                {
                    report(Fault::RaceAcrossSteps { first, second, buffer: new });
                }
            }
            self.occupants[cells].fill(buffer as u32);
        }
    }

    fn find_users(&mut self, order: &Order<'_>) {
        self.first_users.fill(NONE);
        self.last_users.fill(NONE);
        for kernel in order.sequence() {
            for buffer in self.graph.features_used(kernel) {
                if core::mem::replace(&mut self.last_users.row_mut(buffer)[order.stream(kernel)], kernel.0)
                    == NONE
                {
                    self.first_users.row_mut(buffer)[order.stream(kernel)] = kernel.0;
                }
            }
        }
    }

    /// Moves the distinct offsets to the front of `starts`, ascending, and counts them.
    fn sort_starts(&mut self) -> usize {
        self.starts.copy_from_slice(self.offsets);
        self.starts.sort_unstable();
        let mut distinct = 0;
        for at in 0..self.starts.len() {
            if distinct == 0 || self.starts[at] != self.starts[distinct - 1] {
                self.starts[distinct] = self.starts[at];
                distinct += 1;
            }
        }
        distinct
    }

    /// A user of `old` and one of `new` that are not in this order.
    fn unordered(
        &self,
        old: BufferId,
        new: BufferId,
        is_before: impl Fn(KernelId, KernelId) -> bool,
    ) -> Option<(KernelId, KernelId)> {
        fn users(row: &[u32]) -> impl Iterator<Item = KernelId> {
            row.iter().filter(|&&kernel| kernel != NONE).map(|&kernel| KernelId(kernel))
        }
        users(self.last_users.row(old.index())).find_map(|first| {
            users(self.first_users.row(new.index()))
                .find(|&second| !is_before(first, second))
                .map(|second| (first, second))
        })
    }
}
