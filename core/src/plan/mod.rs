//! A plan: a list of commands for each stream, and a place for each feature buffer.

mod command;
mod file;

pub use command::{Action, Command, TracePoint};
pub use file::{PlanFile, PlanFileError};

use crate::ids::{StreamId, StreamSet};

/// Why tables do not make a plan. Whether a plan is *safe* is the [`Verifier`](crate::Verifier)'s question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MalformedPlan {
    /// There are this many streams, which is past [`StreamSet::LIMIT`].
    #[error("the plan has {0} streams, and the limit is {limit}", limit = StreamSet::LIMIT)]
    TooManyStreams(usize),
    /// The ends do not cut the commands into consecutive lists.
    #[error("the streams' ends do not ascend to the number of commands")]
    StreamEnds,
    /// The command at this position is unknown, or its number is too large.
    #[error("command {0} is unknown, or its number is not below {limit}", limit = Command::NUMBER_LIMIT)]
    Command(usize),
}

/// Commands and offsets that are not yet proved safe, and so cannot run.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    commands: &'a [Command],
    stream_ends: &'a [u32],
    offsets: &'a [u64],
    arena_bytes: u64,
    events: u32,
    loop_commands: u32,
}

impl<'a> Plan<'a> {
    /// A plan from its tables. `commands` holds the streams' lists one after another, each ending where
    /// `stream_ends` says. `offsets` has an entry for every buffer; only those of feature buffers count.
    pub fn new(
        commands: &'a [Command],
        stream_ends: &'a [u32],
        offsets: &'a [u64],
        arena_bytes: u64,
    ) -> Result<Self, MalformedPlan> {
        if stream_ends.len() > StreamSet::LIMIT {
            return Err(MalformedPlan::TooManyStreams(stream_ends.len()));
        }
        let last = stream_ends.iter().try_fold(0, |start, &end| (start <= end).then_some(end));
        if last.is_none_or(|last| last as usize != commands.len()) {
            return Err(MalformedPlan::StreamEnds);
        }
        match commands.iter().position(|command| !command.is_valid()) {
            Some(position) => Err(MalformedPlan::Command(position)),
            None => Ok(Self::well_formed(commands, stream_ends, offsets, arena_bytes)),
        }
    }

    pub(crate) fn well_formed(
        commands: &'a [Command],
        stream_ends: &'a [u32],
        offsets: &'a [u64],
        arena_bytes: u64,
    ) -> Self {
        let (mut events, mut loop_commands) = (0, 0);
        for command in commands {
            events = command.event().map_or(events, |event| events.max(event.0 + 1));
            loop_commands += u32::from(command.is_of_loop());
        }
        Self { commands, stream_ends, offsets, arena_bytes, events, loop_commands }
    }

    /// Whether it has any of a loop's commands.
    pub fn is_loop(&self) -> bool {
        self.loop_commands > 0
    }

    /// The number of streams.
    pub fn streams(&self) -> usize {
        self.stream_ends.len()
    }

    /// What `stream` does, in order; nothing, if the plan has no such stream.
    pub fn actions(&self, stream: StreamId) -> impl ExactSizeIterator<Item = Action> + use<'a> {
        self.commands(stream).iter().map(|command| command.action())
    }

    /// Each buffer's offset in the arena.
    pub fn offsets(&self) -> &'a [u64] {
        self.offsets
    }

    /// The size of the arena, padding included.
    pub fn arena_bytes(&self) -> u64 {
        self.arena_bytes
    }

    /// One more than the highest event number: the flags that a run needs.
    pub fn events(&self) -> usize {
        self.events as usize
    }

    /// The number of waits.
    pub fn waits(&self) -> usize {
        self.commands
            .iter()
            .filter(|command| matches!(command.action(), Action::Wait(_) | Action::WaitCarried(_)))
            .count()
    }

    pub(crate) fn stream_ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        (0..self.streams() as u32).map(StreamId)
    }

    /// The streams' lists one after another, as [`new`](Self::new) takes them.
    pub fn all_commands(&self) -> &'a [Command] {
        self.commands
    }

    /// Where each stream's list ends among [all the commands](Self::all_commands).
    pub fn stream_ends(&self) -> &'a [u32] {
        self.stream_ends
    }

    pub(crate) fn commands(&self, stream: StreamId) -> &'a [Command] {
        let Some(&end) = self.stream_ends.get(stream.index()) else { return &[] };
        let start = self.stream_ends.get(stream.index().wrapping_sub(1)).map_or(0, |&start| start);
        self.commands.get(start as usize..end as usize).unwrap_or_default()
    }
}
