//! When each feature buffer is in use, and which pairs can therefore share bytes.

use crate::graph::{Graph, KernelRole};
use crate::pack::{Conflicts, Life};
use crate::schedule::{Clocks, Timeline};
use crate::storage::{Carver, Grid};

/// Visits the features that fetches use, perhaps with repeats. They are alive throughout a loop, and are not packed.
pub(crate) fn each_fetched(graph: &Graph<'_>, visit: &mut dyn FnMut(usize)) {
    graph.with_role(KernelRole::Fetch).for_each(|fetch| graph.features_used(fetch).for_each(&mut *visit));
}

/// `bytes`, rounded up to the graph's alignment.
pub(crate) fn padded(graph: &Graph<'_>, bytes: u64) -> u64 {
    (bytes + graph.alignment() - 1) & graph.alignment().wrapping_neg()
}

pub(crate) struct Lifetimes<'a> {
    graph: &'a Graph<'a>,
    pub lives: &'a mut [Life],
    /// For each buffer and stream, the mark of the last access there.
    pub last_use: Grid<'a>,
    /// For each buffer and stream, the mark of the last kernel there that happens before every access.
    pub preceded_by: Grid<'a>,
    /// For each position, the first position from which every kernel happens after it.
    settled: &'a mut [u32],
    /// How long before a buffer's birth an access must be predicted to end for a wait to be added.
    slack: u64,
}

impl<'a> Lifetimes<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize) -> Self {
        let (buffers, kernels) = (graph.buffers().len(), graph.kernels().len());
        Self {
            graph,
            lives: carver.table(buffers),
            last_use: carver.grid(buffers, streams),
            preceded_by: carver.grid(buffers, streams),
            settled: carver.table(kernels),
            slack: u64::MAX,
        }
    }

    #[inline(never)]
    pub fn measure(&mut self, timeline: &Timeline<'_>, clocks: &Clocks<'_>) {
        for (life, buffer) in self.lives.iter_mut().zip(self.graph.buffers()) {
            let bytes = if buffer.is_feature() { padded(self.graph, buffer.bytes()) } else { 0 };
            *life = Life { bytes, ..Life::UNUSED };
        }
        self.last_use.fill(0);
        self.preceded_by.fill(u32::MAX);
        for (position, placed) in timeline.placements.iter().enumerate() {
            for buffer in self.graph.features_used(placed.kernel()) {
                self.lives[buffer].birth = self.lives[buffer].birth.min(position as u32);
                self.last_use.row_mut(buffer)[placed.stream()] = position as u32 + 1;
                let known = self.preceded_by.row_mut(buffer).iter_mut().zip(clocks.clock(position));
                known.for_each(|(all, &this)| *all = this.min(*all));
            }
        }
        each_fetched(self.graph, &mut |buffer| self.lives[buffer] = Life::UNUSED);
        clocks.find_settled(timeline, self.settled);
    }

    /// Has the fetched features packed after all, as buffers that are in use from the first kernel to the last.
    pub fn hold_fetched(&mut self) {
        let (graph, last_mark) = (self.graph, self.graph.kernels().len() as u32);
        each_fetched(graph, &mut |buffer| {
            let bytes = padded(graph, graph.buffers()[buffer].bytes());
            self.lives[buffer] = Life { bytes, birth: 0, release: last_mark };
            self.last_use.row_mut(buffer).fill(last_mark);
            self.preceded_by.row_mut(buffer).fill(0);
        });
    }

    /// Recomputes the releases. With `u64::MAX`, only the existing order counts.
    pub fn set_slack(&mut self, timeline: &Timeline<'_>, slack: u64) {
        self.slack = slack;
        for buffer in 0..self.lives.len() {
            self.lives[buffer].release = self.release(timeline, buffer, slack);
        }
    }

    #[inline(never)]
    fn release(&self, timeline: &Timeline<'_>, buffer: usize, slack: u64) -> u32 {
        let last_uses = self.last_use.row(buffer).iter().filter_map(|&mark| (mark as usize).checked_sub(1));
        last_uses.map(|at| self.settled[at].min(timeline.first_clear_of(at, slack))).max().unwrap_or(0)
    }

    /// Whether two used buffers need separate bytes.
    #[inline(never)]
    fn conflict(&self, timeline: &Timeline<'_>, a: usize, b: usize) -> bool {
        let (first, second) = if self.lives[a].birth <= self.lives[b].birth { (a, b) } else { (b, a) };
        let birth = self.lives[second].birth;
        let born_at = timeline.placements[birth as usize].start;
        let long_over = |mark: u32| {
            mark <= birth
                && timeline.placements[mark as usize - 1].finish.saturating_add(self.slack) <= born_at
        };
        let mut streams = self.last_use.row(first).iter().zip(self.preceded_by.row(second));
        streams.any(|(&last, &known)| last > known && !long_over(last))
    }
}

impl Conflicts for (&Lifetimes<'_>, &Timeline<'_>) {
    fn lives(&self) -> &[Life] {
        self.0.lives
    }

    fn conflict(&self, a: usize, b: usize) -> bool {
        self.0.conflict(self.1, a, b)
    }

    fn held_until(&self, buffer: usize) -> u32 {
        self.0.release(self.1, buffer, 0)
    }
}
