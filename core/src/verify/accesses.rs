//! Checks that conflicting accesses run in the graph's order.
//!
//! Accesses of one kind to one region form a group. An access that follows the nearest earlier write of a
//! group, and precedes the nearest later one, is in order with the whole group, because the same rule
//! chains the group's own writes. In a loop, the nearest write may be in the step before or after.

use bytemuck::{Pod, Zeroable};

use super::replay::Order;
use super::{Fault, Report};
use crate::graph::{Access, Graph};
use crate::ids::KernelId;
use crate::storage::Carver;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Use {
    access: u32,
    kernel: u32,
    /// Where the next group starts.
    group_end: u32,
}

pub(super) struct AccessChecker<'a> {
    graph: Graph<'a>,
    uses: &'a mut [Use],
    is_written: &'a mut [u8],
}

impl<'a> AccessChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: Graph<'a>) -> Self {
        Self {
            graph,
            uses: carver.table(graph.all_accesses().len()),
            is_written: carver.table(graph.buffers().len()),
        }
    }

    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) {
        self.check_written_first(report);
        self.sort_into_groups();
        for (start, group, access) in
            self.groups_from(0).filter(|(_, _, access)| self.is_written[access.buffer().index()] == 1)
        {
            let nearby = self.groups_from(start).take_while(|(_, _, other)| {
                other.buffer() == access.buffer() && other.region().start() < access.region().end()
            });
            for (other_start, other_group, other) in nearby {
                if (access.is_write() || other.is_write()) && access.region().overlaps(other.region()) {
                    let mut require = |first: &Use, second: &Use, is_next_step: bool| {
                        let (first, second, buffer) =
                            (KernelId(first.kernel), KernelId(second.kernel), access.buffer());
                        match is_next_step {
                            false if !order.before(first, second) => {
                                report(Fault::Race { first, second, buffer })
                            }
                            true if !order.before_next(first, second) => {
                                report(Fault::RaceAcrossSteps { first, second, buffer })
                            }
                            _ => (),
                        }
                    };
                    if access.is_write() {
                        neighbouring_writes(other_group, group, &mut require);
                    }
                    if other.is_write() && other_start != start {
                        neighbouring_writes(group, other_group, &mut require);
                    }
                }
            }
        }
    }

    fn check_written_first(&mut self, report: Report<'_>) {
        self.is_written.fill(0);
        for kernel in self.graph.kernel_ids() {
            let accesses = self.graph.accesses(kernel).iter().filter(|access| !access.region().is_empty());
            for buffer in accesses.clone().filter(|access| !access.is_write()).map(|access| access.buffer()) {
                if self.graph.buffers()[buffer.index()].is_feature() && self.is_written[buffer.index()] == 0 {
                    report(Fault::Unwritten { kernel, buffer });
                }
            }
            accesses
                .filter(|access| access.is_write())
                .for_each(|access| self.is_written[access.buffer().index()] = 1);
        }
    }

    fn sort_into_groups(&mut self) {
        for (kernel, entry) in (0..).zip(self.graph.kernels()) {
            entry.accesses().for_each(|at| self.uses[at] = Use { access: at as u32, kernel, group_end: 0 });
        }
        let accesses = self.graph.all_accesses();
        self.uses.sort_unstable_by_key(|entry| {
            let access = accesses[entry.access as usize];
            (access.buffer(), access.region(), access.is_write(), entry.kernel)
        });
        let mut end = 0;
        for group in self.uses.chunk_by_mut(|a, b| accesses[a.access as usize] == accesses[b.access as usize])
        {
            end += group.len() as u32;
            group[0].group_end = end;
        }
    }

    /// Each group's start, members and access.
    fn groups_from(&self, mut start: usize) -> impl Iterator<Item = (usize, &[Use], Access)> {
        core::iter::from_fn(move || {
            let first = self.uses.get(start)?;
            let group = (
                start,
                &self.uses[start..first.group_end as usize],
                self.graph.all_accesses()[first.access as usize],
            );
            start = first.group_end as usize;
            Some(group)
        })
    }
}

/// Pairs each of `uses` with the nearest of `writes` on either side of it, in the graph's order, and says whether
/// the second of the pair is in the next step.
fn neighbouring_writes(uses: &[Use], writes: &[Use], require: &mut impl FnMut(&Use, &Use, bool)) {
    for entry in uses {
        let earlier = writes[..writes.partition_point(|write| write.kernel < entry.kernel)].last();
        require(earlier.unwrap_or(&writes[writes.len() - 1]), entry, earlier.is_none());
        let later = writes.get(writes.partition_point(|write| write.kernel <= entry.kernel));
        require(entry, later.unwrap_or(&writes[0]), later.is_none());
    }
}
