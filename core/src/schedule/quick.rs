//! Schedules in one pass: each kernel, in the graph's order, goes to the end of the stream on which it would start first.
//!
//! Every stream thus keeps the graph's order, so a kernel's last dependency on a stream implies its others there.
//! Until the timeline is sorted, a kernel's position is its number, and marks count kernels.

use core::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::timeline::Placement;
use super::{Clocks, Constraints, Timeline, raise};
use crate::ids::{KernelId, StreamId, StreamSet};
use crate::storage::{Carver, Grid};

/// How many others each access may be compared with, on average. A graph that needs more is not scheduled.
const COMPARISONS_PER_ACCESS: usize = 128;

const NONE: u32 = u32::MAX;

/// An access, in a linked list of the reads or the writes of its buffer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    kernel: u32,
    /// The number of the access before it, or `NONE`.
    previous: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stream {
    free_from: u64,
    /// The marks of its first and last kernels.
    first: u32,
    last: u32,
}

pub(crate) struct QuickScheduler<'a> {
    constraints: Constraints<'a>,
    streams: &'a mut [Stream],
    /// For each buffer, the numbers of the latest read and the latest write.
    heads: &'a mut [[u32; 2]],
    links: &'a mut [Link],
    /// For each kernel and stream, the mark of the last kernel there that it depends on.
    needs: Grid<'a>,
    placements: &'a mut [Placement],
    /// For each kernel, the mark of the next on its stream.
    next: &'a mut [u32],
    /// For each kernel's mark, and for 0, the mark of its position in the timeline.
    sorted_marks: &'a mut [u32],
    comparisons: usize,
}

impl<'a> QuickScheduler<'a> {
    pub fn carve(carver: &mut Carver<'a>, constraints: Constraints<'a>) -> Self {
        let Constraints { graph, streams, .. } = constraints;
        let kernels = graph.kernels().len();
        Self {
            constraints,
            streams: carver.table(streams),
            heads: carver.table(graph.buffers().len()),
            links: carver.table(graph.all_accesses().len()),
            needs: carver.grid(kernels, streams),
            placements: carver.table(kernels),
            next: carver.table(kernels),
            sorted_marks: carver.table(kernels + 1),
            comparisons: 0,
        }
    }

    /// Fills `timeline`, and sets `clocks` so that every dependency holds. They lack what one stream learns of another
    /// through a third, which the emitter adds. `None` if too many kernels use the same buffers.
    pub fn schedule(&mut self, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) -> Option<()> {
        let makespan = if self.streams.len() > 1 { self.assign()? } else { u64::MAX };
        match self.constraints.serial() {
            (Some(stream), work) if work <= makespan => {
                timeline.fill_serially(&self.constraints, stream);
                clocks.clear();
                for position in 0..timeline.placements.len() {
                    clocks.clock_mut(position)[stream.index()] = position as u32;
                }
            }
            _ => self.merge_streams(timeline, clocks),
        }
        Some(())
    }

    /// Places every kernel, and returns the makespan.
    fn assign(&mut self) -> Option<u64> {
        self.streams.fill(Stream::zeroed());
        self.heads.fill([NONE; 2]);
        self.needs.fill(0);
        self.next.fill(0);
        for kernel in self.constraints.graph.kernel_ids() {
            let allowed = self.constraints.allowed(kernel);
            let (stream, start) = if let Some(stream) = allowed.sole_member() {
                // What the stream has waited for already need not be found again.
                self.follow(kernel, stream);
                self.find_needs(kernel);
                (stream, self.earliest_start(kernel, stream))
            } else {
                self.find_needs(kernel);
                let (stream, start) = self.choose_stream(kernel, allowed)?;
                self.follow(kernel, stream);
                (stream, start)
            };
            self.append(kernel, stream, start);
            if self.comparisons > COMPARISONS_PER_ACCESS * self.links.len() {
                return None;
            }
        }
        self.streams.iter().map(|stream| stream.free_from).max()
    }

    /// Makes `kernel` need the last kernel on `stream`, and all that this needs.
    fn follow(&mut self, kernel: KernelId, stream: StreamId) {
        let last = self.streams[stream.index()].last;
        if let Some(previous) = (last as usize).checked_sub(1) {
            let (known, needs) = self.needs.earlier_and_row_mut(previous, kernel.index());
            raise(needs, known);
            needs[stream.index()] = last;
        }
    }

    /// Also adds the kernel's accesses to the lists.
    fn find_needs(&mut self, kernel: KernelId) {
        let graph = self.constraints.graph;
        let (needs, placed) = (self.needs.row_mut(kernel.index()), &self.placements[..kernel.index()]);
        let numbers = graph.kernels()[kernel.index()].accesses();
        for (access, number) in graph.accesses(kernel).iter().zip(numbers) {
            if graph.buffers()[access.buffer().index()].is_read_only() {
                continue;
            }
            let [last_read, last_write] = &mut self.heads[access.buffer().index()];
            let mut search = |mut other: u32| {
                while let Some(link) = self.links.get(other as usize) {
                    if let Some(earlier) = placed.get(link.kernel as usize)
                        && link.kernel >= needs[earlier.stream()]
                        && access.overlaps(&graph.all_accesses()[other as usize])
                    {
                        needs[earlier.stream()] = link.kernel + 1;
                    }
                    other = link.previous;
                    self.comparisons += 1;
                }
            };
            search(*last_write);
            let head = if access.is_write() {
                search(*last_read);
                last_write
            } else {
                last_read
            };
            self.links[number] = Link { kernel: kernel.0, previous: core::mem::replace(head, number as u32) };
        }
    }

    /// When the kernel with this mark ends, or `None` for no kernel.
    fn finish(&self, mark: u32) -> Option<u64> {
        self.placements.get((mark as usize).wrapping_sub(1)).map(|placed| placed.finish)
    }

    fn earliest_start(&self, kernel: KernelId, stream: StreamId) -> u64 {
        let mut start = self.streams[stream.index()].free_from;
        for (other, &need) in self.needs.row(kernel.index()).iter().enumerate() {
            if let Some(finish) = self.finish(need).filter(|_| other != stream.index()) {
                start = start.max(finish + self.constraints.graph.wait_cost());
            }
        }
        start
    }

    /// Among streams that start a kernel equally early, the best follows the latest input, which saves a wait, and
    /// then leaves the least idle time.
    fn choose_stream(&self, kernel: KernelId, allowed: StreamSet) -> Option<(StreamId, u64)> {
        let needs = self.needs.row(kernel.index());
        // The two latest inputs settle every stream's ready time: its own needs no wait.
        let (mut latest, mut runner_up) = (None, None);
        for finish in needs.iter().map(|&need| self.finish(need)) {
            runner_up = runner_up.max(latest.min(finish));
            latest = latest.max(finish);
        }
        let offers = allowed.iter().map(|stream| {
            let input = self.finish(needs[stream.index()]);
            let remote_input = if input == latest { runner_up } else { latest };
            let ready = remote_input.map_or(0, |finish| finish + self.constraints.graph.wait_cost());
            let free_from = self.streams[stream.index()].free_from;
            (ready.max(free_from), Reverse((input, free_from)), stream)
        });
        offers.min().map(|(start, _, stream)| (stream, start))
    }

    fn append(&mut self, kernel: KernelId, stream: StreamId, start: u64) {
        let (mark, finish) = (kernel.0 + 1, start + self.constraints.cost(kernel));
        self.placements[kernel.index()] = Placement { start, finish, kernel: kernel.0, stream: stream.0 };
        let own = &mut self.streams[stream.index()];
        match own.last {
            0 => own.first = mark,
            last => self.next[last as usize - 1] = mark,
        }
        own.last = mark;
        own.free_from = finish;
    }

    /// Sorts the kernels by start, as each stream's are already. Ties go by number, which keeps a kernel that costs
    /// nothing ahead of its successors.
    fn merge_streams(&mut self, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        self.sorted_marks[0] = 0;
        for (position, slot) in timeline.placements.iter_mut().enumerate() {
            let mut earliest = (u64::MAX, 0);
            for stream in self.streams.iter().filter(|stream| stream.first > 0) {
                let kernel = stream.first as usize - 1;
                earliest = earliest.min((self.placements[kernel].start, kernel));
            }
            let (_, kernel) = earliest;
            *slot = self.placements[kernel];
            self.streams[slot.stream()].first = self.next[kernel];
            self.sorted_marks[kernel + 1] = position as u32 + 1;
            for (mark, &need) in clocks.clock_mut(position).iter_mut().zip(self.needs.row(kernel)) {
                *mark = self.sorted_marks[need as usize];
            }
        }
    }
}
