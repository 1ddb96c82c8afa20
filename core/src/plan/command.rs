//! One entry of a stream's list.

use core::fmt;

use bytemuck::{Pod, Zeroable};

use crate::ids::{EventId, KernelId};

/// What a [`Command`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Action {
    /// Runs the kernel.
    Launch(KernelId),
    /// Raises the event once everything before it on the stream has finished. In a pipelined plan, an event has one
    /// record, and counts the passes that have made it.
    Record(EventId),
    /// Holds the stream until the event is raised, and clears it.
    Wait(EventId),
    /// A wait for the record that the step before made. The event starts raised.
    WaitCarried(EventId),
    /// Leaves the loop if the stream's count has reached the limit. A stream that has left still makes its
    /// remaining records and waits, but nothing else.
    Switch,
    /// If the fetch before it found no batch, lowers the limit to the count and leaves the loop.
    EndOfSequence,
    /// Adds one to the stream's count.
    Increment,
    /// Goes back to the start of the stream's list, unless the stream has left the loop.
    Activate,
    /// Tells the driver that the stream has got here.
    Trace(TracePoint),
    /// In a pipelined plan, what follows belongs to the step that is this many passes behind: step `p - stage` in pass
    /// `p`. If there is no such step, its launches, traces and ends of sequence are skipped.
    Stage(u32),
    /// In a pipelined plan, holds the stream until an earlier pass, or this one, has recorded the event.
    WaitBack {
        /// A number below 2²¹.
        event: EventId,
        /// How many passes before this one, up to 127. The first so many passes do not wait.
        passes: u8,
    },
    /// Ends a pass of a pipelined plan that has this many steps in flight. The stream makes as many passes as the limit
    /// and this number together.
    Repeat(u32),
}

/// A place in a step that a profiler wants to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum TracePoint {
    /// The forward pass starts.
    ForwardStart,
    /// The last gradient is done.
    BackwardEnd,
    /// The step is done.
    StepEnd,
    /// The custom span with this number starts.
    Before(u32),
    /// It ends.
    After(u32),
}

impl TracePoint {
    const fn number(self) -> u32 {
        match self {
            Self::ForwardStart => 0,
            Self::BackwardEnd => 1,
            Self::StepEnd => 2,
            Self::Before(span) => span.saturating_mul(2).saturating_add(3),
            Self::After(span) => span.saturating_mul(2).saturating_add(4),
        }
    }

    const fn numbered(number: u32) -> Self {
        match number {
            0 => Self::ForwardStart,
            1 => Self::BackwardEnd,
            2 => Self::StepEnd,
            _ if number % 2 == 1 => Self::Before((number - 3) / 2),
            _ => Self::After((number - 4) / 2),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(kernel) => write!(f, "{kernel}"),
            Self::Record(event) => write!(f, "the record of {event}"),
            Self::Wait(event) | Self::WaitCarried(event) | Self::WaitBack { event, .. } => {
                write!(f, "the wait for {event}")
            }
            other => write!(f, "{other:?}"),
        }
    }
}

/// An [`Action`] packed into four bytes, as a `.plan` file holds it.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Command([u8; 4]);

const OPERAND_BITS: u32 = 28;
const OPERAND_MASK: u32 = (1 << OPERAND_BITS) - 1;
/// The low bits of a [`Action::WaitBack`]'s operand hold its event, and the rest its passes.
const EVENT_BITS: u32 = 21;

impl Command {
    /// The [bits](Self::code_bit) of the commands that only a pipelined plan has, and of those that only a loop has.
    pub(super) const PIPELINE_CODES: u32 = 0b111 << 9;
    pub(super) const LOOP_CODES: u32 = 0b1_1111 << 3 | Self::PIPELINE_CODES;

    /// Kernel and event numbers are below this. [`Plan::new`](super::Plan::new) refuses any other.
    pub(crate) const NUMBER_LIMIT: u32 = OPERAND_MASK;
    /// The event and the passes of an [`Action::WaitBack`] share one number, and are below these.
    pub(super) const WAIT_BACK_EVENT_LIMIT: u32 = 1 << EVENT_BITS;
    pub(super) const WAIT_BACK_PASS_LIMIT: u32 = 1 << (OPERAND_BITS - EVENT_BITS);

    /// Packs `action`.
    // Inlining this and `plain_action` leaves only the arms that a caller needs, which saves flash.
    #[inline(always)]
    pub const fn new(action: Action) -> Self {
        let (code, number) = match action {
            Action::Launch(kernel) => (0, kernel.0),
            Action::Record(event) => (1, event.0),
            Action::Wait(event) => (2, event.0),
            Action::WaitCarried(event) => (3, event.0),
            Action::Switch => (4, 0),
            Action::EndOfSequence => (5, 0),
            Action::Increment => (6, 0),
            Action::Activate => (7, 0),
            Action::Trace(point) => (8, point.number()),
            Action::Stage(stage) => (9, stage),
            Action::WaitBack { event, passes } if event.0 < Self::WAIT_BACK_EVENT_LIMIT => {
                (10, (passes as u32) << EVENT_BITS | event.0)
            }
            Action::WaitBack { .. } => (10, OPERAND_MASK),
            Action::Repeat(in_flight) => (11, in_flight),
        };
        Self((code << OPERAND_BITS | if number < OPERAND_MASK { number } else { OPERAND_MASK }).to_le_bytes())
    }

    const fn bits(self) -> u32 {
        u32::from_le_bytes(self.0)
    }

    /// The event that it raises or clears.
    pub(crate) const fn event(self) -> Option<EventId> {
        if let 1..=3 = self.bits() >> OPERAND_BITS { Some(EventId(self.bits() & OPERAND_MASK)) } else { None }
    }

    /// Its code, as a member of a set.
    pub(super) const fn code_bit(self) -> u32 {
        1 << (self.bits() >> OPERAND_BITS)
    }

    pub(super) const fn is_valid(self) -> bool {
        self.bits() >> OPERAND_BITS <= 11 && self.bits() & OPERAND_MASK < Self::NUMBER_LIMIT
    }

    /// The kernel, if this is a launch. It needs no table of jumps.
    #[inline]
    pub(crate) fn launched(self) -> Option<KernelId> {
        (self.bits() >> OPERAND_BITS == 0).then_some(KernelId(self.bits()))
    }

    /// Unpacks a valid command.
    #[inline]
    pub(crate) const fn action(self) -> Action {
        let number = self.bits() & OPERAND_MASK;
        match self.bits() >> OPERAND_BITS {
            9 => Action::Stage(number),
            10 => Action::WaitBack {
                event: EventId(number % Self::WAIT_BACK_EVENT_LIMIT),
                passes: (number >> EVENT_BITS) as u8,
            },
            11 => Action::Repeat(number),
            _ => self.plain_action(),
        }
    }

    /// The same in less flash, for a plan that is not pipelined.
    #[inline(always)]
    pub(crate) const fn plain_action(self) -> Action {
        let number = self.bits() & OPERAND_MASK;
        match self.bits() >> OPERAND_BITS {
            0 => Action::Launch(KernelId(number)),
            1 => Action::Record(EventId(number)),
            2 => Action::Wait(EventId(number)),
            3 => Action::WaitCarried(EventId(number)),
            4 => Action::Switch,
            5 => Action::EndOfSequence,
            6 => Action::Increment,
            7 => Action::Activate,
            _ => Action::Trace(TracePoint::numbered(number)),
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_valid() { self.action().fmt(f) } else { write!(f, "Invalid({:#x})", self.bits()) }
    }
}
