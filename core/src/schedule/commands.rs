//! Writes a schedule out as one list of commands for each stream.

use super::Timeline;
use super::waits::Wait;
use crate::ids::EventId;
use crate::plan::{Action, Command};

/// Fills `stream_ends` and the front of `commands`. `slots` is scratch, with an entry for each kernel.
pub(crate) fn emit_commands(
    timeline: &Timeline<'_>,
    waits: &[Wait],
    slots: &mut [u32],
    commands: &mut [Command],
    stream_ends: &mut [u32],
) {
    // Each kernel owns a run of commands: its waits, its launch, its records. First count them.
    slots.fill(1);
    for wait in waits {
        slots[wait.from as usize] += 1;
        slots[wait.to as usize] += 1;
    }
    let mut end = 0;
    for (stream, stream_end) in stream_ends.iter_mut().enumerate() {
        let own =
            timeline.placements.iter().zip(slots.iter_mut()).filter(|(placed, _)| placed.stream() == stream);
        for (_, slot) in own {
            end += core::mem::replace(slot, end);
        }
        *stream_end = end;
    }

    let mut push = |position: u32, action| {
        let slot = &mut slots[position as usize];
        commands[*slot as usize] = Command::new(action);
        *slot += 1;
    };
    waits.iter().for_each(|wait| push(wait.to, Action::Wait(EventId(wait.event))));
    timeline.placements.iter().zip(0..).for_each(|(placed, at)| push(at, Action::Launch(placed.kernel())));
    waits.iter().for_each(|wait| push(wait.from, Action::Record(EventId(wait.event))));
}
