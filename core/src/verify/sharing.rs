//! Checks that buffers which overlap in the arena are never in use together.
//!
//! Two ranges overlap exactly when one holds the other's start, so it is enough to follow who occupies each
//! starting offset, and to check every occupant against the one before it.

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
                if let Some(fault) = self.check_handover(order, BufferId(run[0]), BufferId(buffer as u32)) {
                    report(fault);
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

    fn check_handover(
        &self,
        order: &Order<'_>,
        first_buffer: BufferId,
        second_buffer: BufferId,
    ) -> Option<Fault> {
        fn users(row: &[u32]) -> impl Iterator<Item = KernelId> {
            row.iter().filter(|&&kernel| kernel != NONE).map(|&kernel| KernelId(kernel))
        }
        users(self.last_users.row(first_buffer.index())).find_map(|first| {
            let second = users(self.first_users.row(second_buffer.index()))
                .find(|&second| !order.before(first, second))?;
            Some(Fault::SharedWhileLive { first, first_buffer, second, second_buffer })
        })
    }
}
