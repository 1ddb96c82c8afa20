//! Chooses the waits that nothing else implies, and numbers their events.

use bytemuck::{Pod, Zeroable};

use super::Timeline;
use crate::graph::Frontier;
use crate::ids::KernelId;
use crate::resources::Counters;
use crate::storage::{Carver, Grid};

const NONE: u32 = u32::MAX;

/// A record after the kernel at position `from`, and its wait before the one at `to`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Wait {
    pub from: u32,
    pub to: u32,
    pub event: u32,
    /// The next wait on the same stream.
    next: u32,
}

/// A stream's waits whose events nobody has used since, oldest first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Spent {
    oldest: u32,
    newest: u32,
}

pub(crate) struct Synchroniser<'a> {
    /// For each position and stream, the mark of the last kernel there that happens before it.
    clocks: Grid<'a>,
    /// The same for whatever each stream does next.
    stream_clocks: Grid<'a>,
    needs: &'a mut [u32],
    spent: &'a mut [Spent],
    waits: &'a mut [Wait],
    wait_count: usize,
    counters: Counters,
}

impl<'a> Synchroniser<'a> {
    /// No kernel waits twice for one stream.
    pub fn wait_limit(kernels: usize, streams: usize) -> usize {
        kernels * (streams - 1)
    }

    pub fn carve(carver: &mut Carver<'a>, kernels: usize, streams: usize) -> Self {
        Self {
            clocks: carver.grid(kernels, streams),
            stream_clocks: carver.grid(streams, streams),
            needs: carver.table(streams),
            spent: carver.table(streams),
            waits: carver.table(Self::wait_limit(kernels, streams)),
            wait_count: 0,
            counters: Counters::new(),
        }
    }

    /// For each stream, the mark of the last kernel there that finishes before `position` starts.
    pub fn clock(&self, position: usize) -> &[u32] {
        self.clocks.row(position)
    }

    /// The stream and event numbers in use.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The waits, in the order of their waiters.
    pub fn waits(&self) -> &[Wait] {
        &self.waits[..self.wait_count]
    }

    /// Orders the streams so that every dependency holds. `add_needs` may raise, for a kernel, the mark
    /// on each stream that must happen before it.
    pub fn order(
        &mut self,
        frontier: &mut Frontier<'_>,
        timeline: &Timeline<'_>,
        add_needs: impl Fn(KernelId, &mut [u32]),
    ) {
        frontier.restart();
        self.stream_clocks.fill(0);
        self.spent.fill(Spent { oldest: NONE, newest: NONE });
        self.wait_count = 0;
        self.counters.reset();
        for (position, placed) in timeline.placements.iter().enumerate() {
            while self.counters.streams.count() <= placed.stream() {
                self.counters.streams.apply().expect("the planner was offered no more than the limit");
            }
            self.needs.fill(0);
            add_needs(placed.kernel(), self.needs);
            frontier.visit(placed.kernel(), |predecessor| {
                let before = timeline.position_of(predecessor);
                let need = &mut self.needs[timeline.placements[before].stream()];
                *need = (before as u32 + 1).max(*need);
            });
            // The latest need goes first: waiting for it may bring the earlier ones, never the reverse.
            while let Some(mark) = self.latest_unmet_need(placed.stream()) {
                self.add_wait(timeline, mark as usize - 1, position);
            }
            let clock = self.stream_clocks.row_mut(placed.stream());
            self.clocks.row_mut(position).copy_from_slice(clock);
            clock[placed.stream()] = position as u32 + 1;
        }
    }

    fn latest_unmet_need(&self, stream: usize) -> Option<u32> {
        let known = self.stream_clocks.row(stream);
        self.needs.iter().zip(known).filter(|(need, known)| need > known).map(|(&need, _)| need).max()
    }

    fn add_wait(&mut self, timeline: &Timeline<'_>, from: usize, to: usize) {
        let recorder = timeline.placements[from].stream();
        let waiter = timeline.placements[to].stream();
        let event = self.reuse_event(from, recorder, waiter).unwrap_or_else(|| {
            self.counters.events.apply().expect("a graph's limits leave a number for every wait").0
        });
        let index = self.wait_count as u32;
        self.waits[self.wait_count] = Wait { from: from as u32, to: to as u32, event, next: NONE };
        self.wait_count += 1;
        let spent = &mut self.spent[waiter];
        match spent.oldest {
            NONE => spent.oldest = index,
            _ => self.waits[spent.newest as usize].next = index,
        }
        spent.newest = index;

        let clock = self.stream_clocks.row_mut(waiter);
        clock.iter_mut().zip(self.clocks.row(from)).for_each(|(own, &learnt)| *own = learnt.max(*own));
        clock[recorder] = from as u32 + 1;
    }

    /// An event whose last wait happens before the new record. It must also happen before the new waiter
    /// arrives, which could otherwise take the old record.
    fn reuse_event(&mut self, from: usize, recorder: usize, waiter: usize) -> Option<u32> {
        self.spent.iter_mut().enumerate().find_map(|(stream, spent)| {
            let old = self.waits.get(spent.oldest as usize)?;
            let recorder_mark =
                if stream == recorder { from as u32 + 1 } else { self.clocks.row(from)[stream] };
            let waiter_mark = self.stream_clocks.row(waiter)[stream];
            (old.to < recorder_mark && old.to < waiter_mark).then(|| {
                spent.oldest = old.next;
                old.event
            })
        })
    }
}
