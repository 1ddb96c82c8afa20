//! Checks that conflicting accesses run in the graph's order.
//!
//! Accesses of one kind to one region form a group. An access that follows the nearest earlier write of a
//! group, and precedes the nearest later one, is in order with the whole group, because the same rule
//! chains the group's own writes. In a loop, the nearest write may be in the step before or after.

use core::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::order::Order;
use super::{Fault, Found, Report};
use crate::graph::{Access, Graph};
use crate::ids::{BufferId, KernelId};
use crate::sort::sort_by;
use crate::storage::{Carver, fill};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Use {
    access: u32,
    kernel: u32,
    /// How many uses of its group there are from this one on.
    group_len: u32,
}

pub(super) struct AccessChecker<'a> {
    graph: &'a Graph<'a>,
    uses: &'a mut [Use],
    is_written: &'a mut [u32],
}

impl<'a> AccessChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        Self {
            graph,
            uses: carver.table(graph.all_accesses().len()),
            is_written: carver.table(graph.buffers().len()),
        }
    }

    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) -> Found {
        check_written_first(self.graph, self.is_written, report)?;
        self.sort_into_groups()?;
        let mut rest = &*self.uses;
        while !rest.is_empty() {
            let mut nearby = rest;
            let (group, access) = self.take_group(&mut rest)?;
            let buffer = access.buffer();
            while !nearby.is_empty() && *self.is_written.get(buffer.index())? == 1 {
                let (other_group, other) = self.take_group(&mut nearby)?;
                if other.buffer() != buffer || other.region().start() >= access.end() {
                    break;
                }
                if (access.is_write() || other.is_write()) && access.overlaps(other) {
                    if access.is_write() {
                        check_neighbours(other_group, group, buffer, order, report)?;
                    }
                    if other.is_write() && nearby.len() != rest.len() {
                        check_neighbours(group, other_group, buffer, order, report)?;
                    }
                }
            }
        }
        Some(())
    }

    fn sort_into_groups(&mut self) -> Found {
        for (entry, kernel) in self.graph.kernels().iter().zip(0..) {
            for at in entry.accesses() {
                *self.uses.get_mut(at)? = Use { access: at as u32, kernel, group_len: 1 };
            }
        }
        let graph = self.graph;
        sort_by(self.uses, |a, b| compare_accesses(graph, a, b).then(a.kernel.cmp(&b.kernel)));
        let mut next: Option<&Use> = None;
        for entry in self.uses.iter_mut().rev() {
            let same = next.filter(|next| compare_accesses(graph, next, entry).is_eq());
            entry.group_len += same.map_or(0, |next| next.group_len);
            next = Some(entry);
        }
        Some(())
    }

    /// Takes the first group off `uses`, and returns it with its access.
    fn take_group<'u>(&self, uses: &mut &'u [Use]) -> Found<(&'u [Use], &'a Access)> {
        let first = uses.first()?;
        let (group, rest) = uses.split_at_checked(first.group_len as usize)?;
        *uses = rest;
        Some((group, self.graph.all_accesses().get(first.access as usize)?))
    }
}

/// Also notes which buffers are written at all.
fn check_written_first(graph: &Graph<'_>, written: &mut [u32], report: Report<'_>) -> Found {
    fill(written, 0);
    for kernel in graph.kernel_ids() {
        for is_write in [false, true] {
            for access in graph.accesses(kernel) {
                if access.is_write() != is_write || access.region().is_empty() {
                    continue;
                }
                let buffer = access.buffer();
                let is_written = written.get_mut(buffer.index())?;
                *is_written |= u32::from(is_write);
                if *is_written == 0 && graph.buffers().get(buffer.index())?.is_feature() {
                    report(Fault::Unwritten { kernel, buffer });
                }
            }
        }
    }
    Some(())
}

/// By buffer and start, then by anything that brings equal accesses together.
fn compare_accesses(graph: &Graph<'_>, first: &Use, second: &Use) -> Ordering {
    let access = |entry: &Use| graph.all_accesses().get(entry.access as usize);
    let Some((a, b)) = access(first).zip(access(second)) else { return first.access.cmp(&second.access) };
    let place = |access: &Access| (access.buffer(), access.region().start());
    // Comparing the slices themselves would bring `memcmp` into flash.
    place(a).cmp(&place(b)).then_with(|| bytemuck::bytes_of(a).iter().cmp(bytemuck::bytes_of(b)))
}

/// Requires each of `uses` to be in order with the nearest of `writes` on either side of it.
fn check_neighbours(
    uses: &[Use],
    writes: &[Use],
    buffer: BufferId,
    order: &Order<'_>,
    report: Report<'_>,
) -> Found {
    let mut require = |first: &Use, second: &Use, is_next_step| {
        let (first, second) = (KernelId(first.kernel), KernelId(second.kernel));
        match is_next_step {
            _ if order.is_before(first, second, is_next_step) => (),
            false => report(Fault::Race { first, second, buffer }),
            true => report(Fault::RaceAcrossSteps { first, second, buffer }),
        }
    };
    let writes_before = |kernel| writes.partition_point(|write| write.kernel < kernel);
    for entry in uses {
        let earlier = writes.get(..writes_before(entry.kernel))?.last();
        require(earlier.or(writes.last())?, entry, earlier.is_none());
        let later = writes.get(writes_before(entry.kernel + 1));
        require(entry, later.or(writes.first())?, later.is_none());
    }
    Some(())
}
