//! Checks that buffers which overlap in the arena are never in use together.
//!
//! Two ranges overlap exactly when one holds the other's start, so it is enough to follow who occupies each
//! starting offset, and to check every occupant against the one before it. In a loop, the first
//! occupant follows the last one of the step before.

use super::order::Order;
use super::{Fault, Found, Report};
use crate::graph::Graph;
use crate::ids::{BufferId, KernelId};
use crate::plan::Plan;
use crate::sort::sort_indices;
use crate::storage::{Carver, Grid, fill};

const NONE: u32 = u32::MAX;

pub(super) struct SharingChecker<'a> {
    graph: &'a Graph<'a>,
    offsets: &'a [u64],
    /// For each buffer and stream, the first and the last kernel there that uses it.
    first_users: Grid<'a>,
    last_users: Grid<'a>,
    /// A buffer at each distinct offset, ascending.
    starts: &'a mut [u32],
    occupants: &'a mut [u32],
    has_moved_in: &'a mut [u32],
}

impl<'a> SharingChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, plan: &Plan<'a>) -> Self {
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

    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) -> Found {
        self.find_users(order)?;
        self.find_starts()?;
        fill(self.occupants, NONE);
        for step in 0..if order.next_clocks.is_some() { 2 } else { 1 } {
            fill(self.has_moved_in, 0);
            for &kernel in &*order.sequence {
                for buffer in self.graph.features_used(KernelId(kernel)) {
                    if core::mem::replace(self.has_moved_in.get_mut(buffer)?, 1) == 0 {
                        self.move_in(BufferId(buffer as u32), step == 1, order, report)?;
                    }
                }
            }
        }
        Some(())
    }

    #[inline(never)]
    fn move_in(&mut self, new: BufferId, is_next_step: bool, order: &Order<'_>, report: Report<'_>) -> Found {
        let offset = *self.offsets.get(new.index())?;
        let end = offset.saturating_add(self.graph.buffers().get(new.index())?.bytes());
        let cell =
            |byte: u64| self.starts.partition_point(|&other| self.offsets.get(other as usize) < Some(&byte));
        let mut checked = NONE;
        for cell in cell(offset)..cell(end) {
            let old = BufferId(core::mem::replace(self.occupants.get_mut(cell)?, new.0));
            if core::mem::replace(&mut checked, old.0) == old.0 || old.0 == NONE {
                continue;
            }
            // Two occupants of one step were checked in the first.
            if is_next_step && *self.has_moved_in.get(old.index())? == 1 {
                continue;
            }
            let (last, first) = (self.last_users.get(old.index())?, self.first_users.get(new.index())?);
            match unordered(last, first, is_next_step, order) {
                Some((first, second)) if is_next_step => {
                    report(Fault::RaceAcrossSteps { first, second, buffer: new });
                }
                Some((first, second)) => {
                    report(Fault::SharedWhileLive { first, first_buffer: old, second, second_buffer: new });
                }
                None => (),
            }
        }
        Some(())
    }

    fn find_users(&mut self, order: &Order<'_>) -> Found {
        self.first_users.fill(NONE);
        self.last_users.fill(NONE);
        for &kernel in &*order.sequence {
            let stream = order.launches.get(kernel as usize)?.stream as usize;
            for buffer in self.graph.features_used(KernelId(kernel)) {
                if core::mem::replace(self.last_users.get_mut(buffer)?.get_mut(stream)?, kernel) == NONE {
                    *self.first_users.get_mut(buffer)?.get_mut(stream)? = kernel;
                }
            }
        }
        Some(())
    }

    fn find_starts(&mut self) -> Found {
        let starts = core::mem::take(&mut self.starts);
        sort_indices(starts, |buffer| self.offsets.get(buffer));
        let (mut distinct, mut last) = (0, None);
        for at in 0..starts.len() {
            let buffer = *starts.get(at)?;
            let offset = self.offsets.get(buffer as usize);
            if core::mem::replace(&mut last, offset) != offset {
                *starts.get_mut(distinct)? = buffer;
                distinct += 1;
            }
        }
        self.starts = starts.get_mut(..distinct)?;
        Some(())
    }
}

/// One of the `old` users and one of the `new` that are not in this order.
fn unordered(
    old: &[u32],
    new: &[u32],
    is_next_step: bool,
    order: &Order<'_>,
) -> Option<(KernelId, KernelId)> {
    for &first in old {
        for &second in new {
            if first != NONE
                && second != NONE
                && !order.is_before(KernelId(first), KernelId(second), is_next_step)
            {
                return Some((KernelId(first), KernelId(second)));
            }
        }
    }
    None
}
