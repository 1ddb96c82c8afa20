//! Writes a schedule out as one list of commands for each stream.

use super::events::Events;
use super::{Clocks, Timeline};
use crate::plan::{Action, Command};
use crate::storage::Carver;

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

    /// Fills `stream_ends` and the front of `commands`.
    pub fn emit(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        commands: &mut [Command],
        stream_ends: &mut [u32],
    ) {
        self.lay_out(timeline, clocks, stream_ends);
        let mut push = |position: usize, action| {
            commands[self.slots[position] as usize] = Command::new(action);
            self.slots[position] += 1;
        };
        let launch = |position: usize| Action::Launch(timeline.placements[position].kernel());
        let mut launched = 0;
        clocks.each_wait(timeline, &mut |wait| {
            (launched..wait.to).for_each(|position| push(position, launch(position)));
            launched = wait.to;
            let event = self.events.number(&wait, timeline);
            push(wait.from, Action::Record(event));
            push(wait.to, Action::Wait(event));
        });
        (launched..timeline.placements.len()).for_each(|position| push(position, launch(position)));
    }

    fn lay_out(&mut self, timeline: &Timeline<'_>, clocks: &mut Clocks<'_>, stream_ends: &mut [u32]) {
        self.slots.fill(1);
        clocks.each_wait(timeline, &mut |wait| {
            self.slots[wait.from] += 1;
            self.slots[wait.to] += 1;
        });
        let mut end = 0;
        for (stream, stream_end) in stream_ends.iter_mut().enumerate() {
            for (placed, slot) in timeline.placements.iter().zip(&mut *self.slots) {
                if placed.stream() == stream {
                    end += core::mem::replace(slot, end);
                }
            }
            *stream_end = end;
        }
    }
}
