//! A plan: a list of commands for each stream, and a place for each feature buffer.

mod command;
mod file;
mod unroll;

pub use command::{Action, Command, TracePoint};
pub use file::{ExtendedPlanFile, PlanFile, PlanFileError, PlanWriter};
pub use unroll::{Unrolled, Unroller};

use crate::ids::{BufferId, StreamId, StreamSet};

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
    #[error(
        "command {0} is unknown, or its number is not below {limit}, or it is a wait back whose event or passes are \
         not below {events} and {passes}",
        limit = Command::NUMBER_LIMIT,
        events = Command::WAIT_BACK_EVENT_LIMIT,
        passes = Command::WAIT_BACK_PASS_LIMIT
    )]
    Command(usize),
}

/// Commands and offsets that are not yet proved safe, and so cannot run.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    commands: &'a [Command],
    stream_ends: &'a [u32],
    offsets: &'a [u64],
    copies: &'a [u8],
    arena_bytes: u64,
    events: u32,
    /// The set of its commands' codes.
    codes: u32,
}

impl<'a> Plan<'a> {
    /// The most steps that a pipelined plan can have in flight, and the most copies of a buffer.
    pub const IN_FLIGHT_LIMIT: u32 = 64;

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
        let (mut events, mut codes) = (0, 0);
        for command in commands {
            events = command.event().map_or(events, |event| events.max(event.0 + 1));
            codes |= command.code_bit();
        }
        Self { commands, stream_ends, offsets, copies: &[], arena_bytes, events, codes }
    }

    /// The same plan with buffers that rotate, which makes it a pipelined one. `copies` has an entry for every buffer,
    /// or is empty. Step `s` uses copy `s % copies` of a feature, and its copies lie in one
    /// [ring](crate::Graph::ring_bytes) that starts at its offset.
    #[must_use]
    pub fn with_copies(self, copies: &'a [u8]) -> Self {
        let codes = if copies.is_empty() { self.codes } else { self.codes | Command::PIPELINE_CODES };
        Self { copies, codes, ..self }
    }

    /// How many copies of `buffer` the steps use in turn.
    pub fn copies(&self, buffer: BufferId) -> u32 {
        self.copies.get(buffer.index()).map_or(1, |&copies| copies.into())
    }

    /// The table that [`with_copies`](Self::with_copies) took.
    pub fn all_copies(&self) -> &'a [u8] {
        self.copies
    }

    /// Whether it has any of a loop's commands.
    pub fn is_loop(&self) -> bool {
        self.codes & Command::LOOP_CODES != 0
    }

    /// Whether it is a loop whose steps overlap, in stages.
    pub fn is_pipelined(&self) -> bool {
        self.codes & Command::PIPELINE_CODES != 0
    }

    /// The most steps that overlap: 1, unless the plan is pipelined.
    pub fn steps_in_flight(&self) -> u32 {
        match self.commands.last().map(|command| command.action()) {
            Some(Action::Repeat(in_flight)) => in_flight,
            _ => 1,
        }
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
            .filter(|command| {
                matches!(command.action(), Action::Wait(_) | Action::WaitCarried(_) | Action::WaitBack { .. })
            })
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
