//! Orders the streams with vector clocks. The waits that nothing else implies follow from the clocks alone, and
//! so are never stored.

use super::Timeline;
use crate::ids::KernelId;
use crate::storage::{Carver, Grid};

/// A record after the kernel at position `from`, and its wait before the one at `to`.
pub(super) struct Wait<'a> {
    pub from: usize,
    pub to: usize,
    /// The clocks of the two streams, as the first records and as the second arrives.
    pub recorder_clock: &'a [u32],
    pub waiter_clock: &'a [u32],
}

pub(crate) struct Clocks<'a> {
    /// For each position and stream, the mark of the last kernel there that happens before it.
    clocks: Grid<'a>,
    /// The same for whatever each stream does next.
    stream_clocks: Grid<'a>,
}

/// Raises each of `marks` that is below its counterpart.
pub(crate) fn raise(marks: &mut [u32], at_least: &[u32]) {
    marks.iter_mut().zip(at_least).for_each(|(mark, &least)| *mark = least.max(*mark));
}

impl<'a> Clocks<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize, streams: usize) -> Self {
        Self { clocks: carver.grid(kernels, streams), stream_clocks: carver.grid(streams, streams) }
    }

    /// For each stream, the mark of the last kernel there that finishes before `position` starts.
    pub fn clock(&self, position: usize) -> &[u32] {
        self.clocks.row(position)
    }

    /// The same, to raise. What that implies for later kernels is added when the waits are next found.
    pub fn clock_mut(&mut self, position: usize) -> &mut [u32] {
        self.clocks.row_mut(position)
    }

    /// Fills `settled` with, for each position, the first position from which every kernel happens after it.
    pub fn find_settled(&self, timeline: &Timeline<'_>, settled: &mut [u32]) {
        for stream in 0..timeline.streams() {
            let mut first = timeline.placements.len();
            let own =
                timeline.placements.iter().enumerate().rev().filter(|(_, placed)| placed.stream() == stream);
            for (position, _) in own {
                // This stops at `position` at the latest, since no kernel happens after itself.
                while self.clock(first - 1)[stream] as usize > position {
                    first -= 1;
                }
                settled[position] = first as u32;
            }
        }
    }

    /// Leaves the streams unordered.
    pub fn clear(&mut self) {
        self.clocks.fill(0);
    }

    /// Orders the streams further. For each kernel in turn, `add_needs` may raise the mark on each stream that must
    /// happen before it.
    pub fn tighten(&mut self, timeline: &Timeline<'_>, add_needs: &mut dyn FnMut(KernelId, &mut [u32])) {
        for (position, placed) in timeline.placements.iter().enumerate() {
            add_needs(placed.kernel(), self.clocks.row_mut(position));
        }
        self.each_wait(timeline, &mut |_| ());
    }

    /// Finds the waits in the order of their waiters, and completes each clock with what they imply.
    pub(super) fn each_wait(&mut self, timeline: &Timeline<'_>, on_wait: &mut dyn FnMut(Wait<'_>)) {
        self.stream_clocks.fill(0);
        for (to, placed) in timeline.placements.iter().enumerate() {
            let known = self.stream_clocks.row_mut(placed.stream());
            // The latest need goes first: waiting for it may bring the earlier ones, never the reverse.
            while let Some(from) = latest_unmet(self.clocks.row(to), known) {
                let recorder_clock = self.clocks.row(from);
                on_wait(Wait { from, to, recorder_clock, waiter_clock: known });
                raise(known, recorder_clock);
                known[timeline.placements[from].stream()] = from as u32 + 1;
            }
            raise(self.clocks.row_mut(to), known);
            known[placed.stream()] = to as u32 + 1;
        }
    }
}

/// The position of the latest kernel that is needed and not known.
fn latest_unmet(needs: &[u32], known: &[u32]) -> Option<usize> {
    let unmet = needs.iter().zip(known).filter(|(need, known)| need > known);
    (unmet.fold(0, |latest, (&need, _)| need.max(latest)) as usize).checked_sub(1)
}
