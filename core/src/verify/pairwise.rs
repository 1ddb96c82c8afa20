//! Checks that conflicting accesses run in the graph's order, by comparing each pair of them.
//!
//! That is the fastest way for a buffer that few kernels write. The others are left to the [indexed](super::indexed)
//! check. In a loop the kernels are taken a second time, against all the accesses of the step before.

use bytemuck::{Pod, Zeroable};

use super::order::{Order, Point};
use super::{Fault, Found, Report};
use crate::graph::{Access, Graph};
use crate::ids::KernelId;
use crate::storage::Carver;

/// The most writes of a buffer that is checked here. Writes of no bytes do not count.
pub(super) const WRITE_LIMIT: u32 = 64;

const NONE: u32 = u32::MAX;

/// The accesses to one buffer so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct History {
    /// The numbers of the latest accesses, which head two linked lists.
    last_read: u32,
    last_write: u32,
    first_writer: u32,
    writes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    kernel: u32,
    launch: Point,
    /// The number of the access before it in its list.
    previous: u32,
}

pub(super) struct PairwiseChecker<'a> {
    graph: &'a Graph<'a>,
    histories: &'a mut [History],
    links: &'a mut [Link],
}

impl<'a> PairwiseChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        Self {
            graph,
            histories: carver.table(graph.buffers().len()),
            links: carver.table(graph.all_accesses().len()),
        }
    }

    /// Also checks that each feature is written before it is read. Returns whether any buffer has more writes than the
    /// limit, and so is not fully checked for races.
    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) -> Found<bool> {
        self.histories.fill(History { last_read: NONE, last_write: NONE, first_writer: NONE, writes: 0 });
        for (entry, kernel) in self.graph.kernels().iter().zip(self.graph.kernel_ids()) {
            let clock = order.clocks.get(kernel.index())?;
            let launch = *order.launches.get(kernel.index())?;
            for (access, number) in self.graph.accesses(kernel).iter().zip(entry.accesses()) {
                let buffer = access.buffer();
                let target = self.graph.buffers().get(buffer.index())?;
                if target.is_read_only() || access.region().is_empty() {
                    continue;
                }
                self.find_unordered(access, clock, |first| {
                    if first != kernel {
                        report(Fault::Race { first, second: kernel, buffer });
                    }
                })?;
                let history = self.histories.get_mut(buffer.index())?;
                let head = if access.is_write() {
                    history.first_writer = history.first_writer.min(kernel.0);
                    history.writes += 1;
                    &mut history.last_write
                } else {
                    if history.first_writer >= kernel.0 && target.is_feature() {
                        report(Fault::Unwritten { kernel, buffer });
                    }
                    &mut history.last_read
                };
                let previous = core::mem::replace(head, number as u32);
                *self.links.get_mut(number)? = Link { kernel: kernel.0, launch, previous };
            }
        }
        if let Some(clocks) = &order.next_clocks {
            for second in self.graph.kernel_ids() {
                for access in self.graph.accesses(second) {
                    self.find_unordered(access, clocks.get(second.index())?, |first| {
                        report(Fault::RaceAcrossSteps { first, second, buffer: access.buffer() });
                    })?;
                }
            }
        }
        Some(self.histories.iter().any(|history| history.writes > WRITE_LIMIT))
    }

    /// Reports the kernels whose listed accesses conflict with `access`, and are not known to `clock`.
    #[inline]
    fn find_unordered(&self, access: &Access, clock: &[u32], mut unordered: impl FnMut(KernelId)) -> Found {
        let history = self.histories.get(access.buffer().index())?;
        if history.writes > WRITE_LIMIT {
            return Some(());
        }
        let mut search = |mut number: u32| {
            while number != NONE {
                let link = self.links.get(number as usize)?;
                if !link.launch.is_known_to(clock)
                    && access.overlaps(self.graph.all_accesses().get(number as usize)?)
                {
                    unordered(KernelId(link.kernel));
                }
                number = link.previous;
            }
            Some(())
        };
        search(history.last_write)?;
        if access.is_write() { search(history.last_read) } else { Some(()) }
    }
}

/// True only if no buffer has more writes than the limit. Sizing the scratch has no table with an entry for each
/// buffer, so buffers share counts.
pub(super) fn surely_suffices(graph: &Graph<'_>) -> bool {
    const COUNTS: usize = 256;
    let mut counts = [0; COUNTS];
    for write in graph.all_accesses().iter().filter(|access| access.is_write()) {
        if let Some(count) = counts.get_mut(write.buffer().index() % COUNTS) {
            *count += 1;
        }
    }
    counts.into_iter().max() <= Some(WRITE_LIMIT)
}
