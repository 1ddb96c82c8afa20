//! Writes a schedule out as one list of commands for each stream.

use super::events::Events;
use super::{Clocks, Timeline};
use crate::ids::{EventId, StreamId};
use crate::plan::{Action, Command};
use crate::resources::{Counter, Counters};
use crate::storage::{Carver, fill};

/// No kernel waits twice for one stream.
fn wait_limit(kernels: usize, streams: usize) -> usize {
    kernels * (streams - 1)
}

pub(crate) struct Emitter<'a> {
    events: Events<'a>,
    /// Each kernel owns a run of commands: its waits, its launch, its records. This is where the next one goes.
    slots: &'a mut [u32],
}

impl<'a> Emitter<'a> {
    pub fn command_limit(kernels: usize, streams: usize) -> usize {
        kernels + 2 * wait_limit(kernels, streams)
    }

    pub fn carve(carver: &mut Carver<'a>, kernels: usize, streams: usize) -> Self {
        Self {
            events: Events::carve(carver, wait_limit(kernels, streams), streams),
            slots: carver.table(kernels),
        }
    }

    /// Fills `stream_ends` and the front of `commands`, with numbers from `counters`.
    pub fn emit(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        commands: &mut [Command],
        stream_ends: &mut [u32],
        counters: &mut Counters,
    ) {
        self.find_waits(timeline, clocks, &mut counters.events);
        self.lay_out(timeline, stream_ends, &mut counters.streams);
        let mut push = |position: u32, command| {
            let slot = &mut self.slots[position as usize];
            commands[*slot as usize] = command;
            *slot += 1;
        };
        let mut waits = self.events.waits();
        for (placed, position) in timeline.placements.iter().zip(0..) {
            while let [wait, rest @ ..] = waits
                && wait.to == position
            {
                push(wait.from, Command::new(Action::Record(EventId(wait.event))));
                push(position, Command::new(Action::Wait(EventId(wait.event))));
                waits = rest;
            }
            push(position, Command::new(Action::Launch(placed.kernel())));
        }
    }

    /// Leaves in `slots` how many commands each kernel owns.
    fn find_waits(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        numbers: &mut Counter<EventId>,
    ) {
        fill(self.slots, 1);
        if timeline.streams() > 1 {
            clocks.each_wait(timeline, &mut |wait| {
                self.events.add(&wait, timeline, numbers);
                self.slots[wait.from] += 1;
                self.slots[wait.to] += 1;
            });
        }
    }

    fn lay_out(&mut self, timeline: &Timeline<'_>, stream_ends: &mut [u32], numbers: &mut Counter<StreamId>) {
        let mut end = 0;
        for stream_end in stream_ends {
            let stream = numbers.take(1).index();
            for (placed, slot) in timeline.placements.iter().zip(&mut *self.slots) {
                if placed.stream() == stream {
                    end += core::mem::replace(slot, end);
                }
            }
            *stream_end = end;
        }
    }
}
