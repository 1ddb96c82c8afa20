//! The kernels' costs in ticks, and the streams that they may run on.
//!
//! A tick is a small power-of-two fraction of the graph's unit, so that a period need not be whole. Every kernel takes
//! at least one, so that start times alone order a kernel and its successors.

use crate::graph::Graph;
use crate::ids::{KernelId, StreamSet};
use crate::storage::Carver;

/// A whole step takes about 2 to this power of ticks, which leaves room for sums over many steps.
const STEP_BITS: u32 = 40;

pub(super) struct Costs<'a> {
    graph: &'a Graph<'a>,
    offered: StreamSet,
    ticks: &'a mut [i64],
    /// For each stream, the cost of the kernels that can run nowhere else.
    pub pinned_loads: &'a mut [i64],
    pub wait: i64,
    /// A cost is shifted left by the first of these and right by the second. One of them is 0.
    shifts: (u32, u32),
    /// The ticks that were given to kernels that cost nothing.
    pub padding: i64,
}

impl<'a> Costs<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize) -> Self {
        let total: u64 = graph.kernels().iter().map(|kernel| kernel.cost() + graph.wait_cost()).sum();
        let bits = total.max(1).ilog2();
        Self {
            graph,
            offered: StreamSet::first(streams),
            ticks: carver.table(graph.kernels().len()),
            pinned_loads: carver.table(streams),
            wait: 0,
            shifts: (STEP_BITS.saturating_sub(bits), bits.saturating_sub(STEP_BITS)),
            padding: 0,
        }
    }

    pub fn measure(&mut self) {
        self.wait = self.to_ticks(self.graph.wait_cost());
        self.pinned_loads.fill(0);
        for (kernel, entry) in self.graph.kernels().iter().enumerate() {
            let ticks = self.to_ticks(entry.cost());
            self.padding += i64::from(ticks == 0);
            self.ticks[kernel] = ticks.max(1);
            if let Some(stream) = self.allowed(kernel).sole_member() {
                self.pinned_loads[stream.index()] += self.ticks[kernel];
            }
        }
    }

    fn to_ticks(&self, cost: u64) -> i64 {
        (cost << self.shifts.0 >> self.shifts.1) as i64
    }

    /// A period in the graph's unit, rounded up. The padding may be in it twice: in a cycle, and as a search's tolerance.
    pub fn round_up(&self, ticks: i64) -> u64 {
        ((ticks - 2 * self.padding).max(0) as u64).div_ceil(1 << self.shifts.0) << self.shifts.1
    }

    /// A duration in the graph's unit, rounded to the nearest.
    pub fn round(&self, ticks: i64) -> u64 {
        self.round_up(ticks - (1 << self.shifts.0) / 2)
    }

    pub fn kernels(&self) -> usize {
        self.ticks.len()
    }

    pub fn of(&self, kernel: usize) -> i64 {
        self.ticks[kernel]
    }

    pub fn allowed(&self, kernel: usize) -> StreamSet {
        self.graph.kernels()[kernel].streams().and(self.offered)
    }

    pub fn mean(&self) -> i64 {
        self.ticks.iter().sum::<i64>() / self.kernels().max(1) as i64
    }

    /// A load that the busiest stream has at least, whichever streams the kernels take.
    pub fn resource_bound(&self) -> i64 {
        let even_share = |counts: fn(StreamSet) -> bool| {
            let (mut streams, mut work) = (0, 0);
            for KernelId(kernel) in self.graph.kernel_ids() {
                let allowed = self.allowed(kernel as usize);
                if counts(allowed) {
                    streams |= allowed.0;
                    work += self.graph.kernels()[kernel as usize].cost();
                }
            }
            self.to_ticks(work.div_ceil(streams.count_ones().max(1).into()))
        };
        let shared = even_share(|_| true).max(even_share(|allowed| allowed.sole_member().is_none()));
        self.pinned_loads.iter().chain(&*self.ticks).copied().fold(shared.max(1), i64::max)
    }
}
