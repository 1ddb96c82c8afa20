//! Checks that buffers which overlap in the arena are never in use together.
//!
//! Two ranges overlap exactly when one holds the other's start, so it is enough to follow who occupies each
//! starting offset, and to check every occupant against the one before it. In a loop, the first
//! occupant follows the last one of the step before.
//!
//! In a pipelined plan the occupants follow each other within a pass, where they can belong to different steps, and a
//! ring shares with nothing.

use super::order::Order;
use super::{Fault, Found, Report};
use crate::graph::Graph;
use crate::ids::{BufferId, KernelId};
use crate::plan::Plan;
use crate::sort::sort_by_key;
use crate::storage::{Carver, Grid, fill};

const NONE: u32 = u32::MAX;
const NEXT_STEP: u32 = 1 << 31;

pub(super) struct SharingChecker<'a> {
    graph: &'a Graph<'a>,
    plan: &'a Plan<'a>,
    offsets: &'a [u64],
    /// For each buffer and stream, the first and the last kernel there that uses it.
    first_users: Grid<'a>,
    last_users: Grid<'a>,
    /// The buffers that are used, in the order of their first uses.
    arrivals: &'a mut [u32],
    /// One of them at each distinct offset, ascending.
    starts: &'a mut [u32],
    /// For each start, the latest buffer there, with `NEXT_STEP` set if it came in a loop's second step.
    occupants: &'a mut [u32],
}

impl<'a> SharingChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, plan: &'a Plan<'a>) -> Self {
        let buffers = graph.buffers().len();
        Self {
            graph,
            plan,
            offsets: plan.offsets(),
            first_users: carver.grid(buffers, plan.streams()),
            last_users: carver.grid(buffers, plan.streams()),
            arrivals: carver.table(buffers),
            starts: carver.table(buffers),
            occupants: carver.table(buffers),
        }
    }

    pub fn check<const PIPELINED: bool>(&mut self, order: &Order<'_>, report: Report<'_>) -> Found {
        self.find_users(order)?;
        self.find_starts()?;
        if PIPELINED {
            let first_users = &self.first_users;
            sort_by_key(self.arrivals, |&buffer| {
                (any_user(first_users, BufferId(buffer)).and_then(|user| order.rank_in_pass(user)), buffer)
            });
        }
        fill(self.occupants, NONE);
        for step in 0..if order.next_clocks.is_some() { 2 } else { 1 } {
            for at in 0..self.arrivals.len() {
                self.move_in::<PIPELINED>(BufferId(*self.arrivals.get(at)?), step == 1, order, report)?;
            }
        }
        Some(())
    }

    #[inline(never)]
    fn move_in<const PIPELINED: bool>(
        &mut self,
        new: BufferId,
        is_next_step: bool,
        order: &Order<'_>,
        report: Report<'_>,
    ) -> Found {
        let offset = *self.offsets.get(new.index())?;
        let end = offset.saturating_add(match PIPELINED {
            true => self.graph.ring_bytes(new, self.plan.copies(new)),
            false => self.graph.buffers().get(new.index())?.bytes(),
        });
        let cell =
            |byte: u64| self.starts.partition_point(|&other| self.offsets.get(other as usize) < Some(&byte));
        let occupant = if is_next_step { new.0 | NEXT_STEP } else { new.0 };
        let mut checked = NONE;
        for cell in cell(offset)..cell(end) {
            let old = core::mem::replace(self.occupants.get_mut(cell)?, occupant);
            // Two occupants of the second step were checked in the first. `NONE` has that bit too.
            if core::mem::replace(&mut checked, old) == old || old & NEXT_STEP != 0 {
                continue;
            }
            let old = BufferId(old);
            // A buffer's accesses are checked against its own of the step before byte by byte, and not here.
            if old == new {
                continue;
            }
            if PIPELINED {
                self.check_across_stages(old, new, is_next_step, order, report)?;
                continue;
            }
            let (last, first) = (self.last_users.get(old.index())?, self.first_users.get(new.index())?);
            match unordered(last, first, |first, second| order.is_before(first, second, is_next_step)) {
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

    /// Some use of `new` comes after some use of `old` in the same pass, or else in the next. So must all of that step's.
    fn check_across_stages(
        &self,
        old: BufferId,
        new: BufferId,
        is_next_pass: bool,
        order: &Order<'_>,
        report: Report<'_>,
    ) -> Found {
        if let Some(&(ring, other)) =
            [(old, new), (new, old)].iter().find(|(ring, _)| self.plan.copies(*ring) > 1)
        {
            report(Fault::SharedRing { ring, other });
            return Some(());
        }
        let stage = |buffer| Some(order.stage(any_user(&self.first_users, buffer)?)?.cast_signed());
        let steps = stage(old)? - stage(new)? + i32::from(is_next_pass);
        let (last, first) = (self.last_users.get(old.index())?, self.first_users.get(new.index())?);
        if let Some((first, second)) =
            unordered(last, first, |first, second| order.is_before_by(first, second, steps))
        {
            report(Fault::SharedAcrossSteps { first, first_buffer: old, second, second_buffer: new, steps });
        }
        Some(())
    }

    fn find_users(&mut self, order: &Order<'_>) -> Found {
        self.first_users.fill(NONE);
        self.last_users.fill(NONE);
        // The occupants are not needed yet.
        let has_arrived = &mut *self.occupants;
        fill(has_arrived, 0);
        let mut used = 0;
        for &kernel in &*order.sequence {
            let stream = order.launches.get(kernel as usize)?.stream as usize;
            for buffer in self.graph.features_used(KernelId(kernel)) {
                if core::mem::replace(self.last_users.get_mut(buffer)?.get_mut(stream)?, kernel) == NONE {
                    *self.first_users.get_mut(buffer)?.get_mut(stream)? = kernel;
                    if core::mem::replace(has_arrived.get_mut(buffer)?, 1) == 0 {
                        *self.arrivals.get_mut(used)? = buffer as u32;
                        *self.starts.get_mut(used)? = buffer as u32;
                        used += 1;
                    }
                }
            }
        }
        self.arrivals = core::mem::take(&mut self.arrivals).get_mut(..used)?;
        Some(())
    }

    fn find_starts(&mut self) -> Found {
        let starts = core::mem::take(&mut self.starts).get_mut(..self.arrivals.len())?;
        sort_by_key(starts, |&buffer| self.offsets.get(buffer as usize));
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

fn any_user(users: &Grid<'_>, buffer: BufferId) -> Found<KernelId> {
    users.get(buffer.index())?.iter().copied().find(|&user| user != NONE).map(KernelId)
}

/// One of the `old` users and one of the `new` that are not in this order.
fn unordered(
    old: &[u32],
    new: &[u32],
    is_before: impl Fn(KernelId, KernelId) -> bool,
) -> Option<(KernelId, KernelId)> {
    for &first in old {
        for &second in new {
            if first != NONE && second != NONE && !is_before(KernelId(first), KernelId(second)) {
                return Some((KernelId(first), KernelId(second)));
            }
        }
    }
    None
}
