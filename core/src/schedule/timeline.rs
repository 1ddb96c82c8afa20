//! The predicted run.

use bytemuck::{Pod, Zeroable};

use super::{Clocks, Constraints};
use crate::ids::{KernelId, StreamId, StreamSet};
use crate::sort::sort_by_key;
use crate::storage::Carver;

/// Where and when a kernel is expected to run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Placement {
    pub start: u64,
    pub finish: u64,
    pub kernel: u32,
    pub stream: u32,
}

impl Placement {
    pub fn kernel(&self) -> KernelId {
        KernelId(self.kernel)
    }

    pub fn stream(&self) -> usize {
        self.stream as usize
    }
}

/// The kernels by predicted start, which is a legal order to run them in. A kernel's place in that order
/// is its *position*; a *mark* is a position plus one, so that zero can mean "none".
pub(crate) struct Timeline<'a> {
    /// By kernel while streams are being assigned, and by position after [`sort`](Self::sort).
    pub placements: &'a mut [Placement],
}

impl<'a> Timeline<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize) -> Self {
        Self { placements: carver.table(kernels) }
    }

    /// Puts every kernel on `stream`, in the graph's order.
    pub fn fill_serially(&mut self, constraints: &Constraints<'_>, StreamId(stream): StreamId) {
        let mut now = 0;
        for (kernel, placed) in self.placements.iter_mut().enumerate() {
            let kernel = kernel as u32;
            *placed =
                Placement { start: now, finish: now + constraints.cost(KernelId(kernel)), kernel, stream };
            now = placed.finish;
        }
    }

    pub fn sort(&mut self) {
        // The last two keys keep a kernel that costs nothing ahead of its successors.
        sort_by_key(self.placements, |placed| (placed.start, placed.finish, placed.kernel));
    }

    /// The first later position that starts at least `slack` after the one at `position` finishes.
    pub fn first_clear_of(&self, position: usize, slack: u64) -> u32 {
        let clear = self.placements[position].finish.saturating_add(slack);
        let later = &self.placements[position + 1..];
        (position + 1 + later.partition_point(|placed| placed.start < clear)) as u32
    }

    /// Moves each kernel to the time at which its waits let it start. The positions stay, and so are no longer by start.
    pub fn follow(&mut self, clocks: &Clocks<'_>, wait_cost: u64) {
        let mut free_from = [0; StreamSet::LIMIT];
        for position in 0..self.placements.len() {
            let placed = self.placements[position];
            let others = clocks
                .clock(position)
                .iter()
                .enumerate()
                .filter(|&(stream, &mark)| stream != placed.stream() && mark > 0);
            let waited = others.map(|(_, &mark)| self.placements[mark as usize - 1].finish + wait_cost);
            let start = waited.fold(free_from[placed.stream()], u64::max);
            free_from[placed.stream()] = start + (placed.finish - placed.start);
            self.placements[position] = Placement { start, finish: free_from[placed.stream()], ..placed };
        }
    }

    pub fn makespan(&self) -> u64 {
        self.placements.iter().map(|placed| placed.finish).max().unwrap_or(0)
    }

    /// One more than the highest stream in use; at least 1.
    pub fn streams(&self) -> usize {
        self.placements.iter().map(Placement::stream).max().unwrap_or(0) + 1
    }
}
