//! One entry of a stream's list.

use core::fmt;

use bytemuck::{Pod, Zeroable};

use crate::ids::{EventId, KernelId};

/// What a [`Command`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Runs the kernel.
    Launch(KernelId),
    /// Raises the event once everything before it on the stream has finished.
    Record(EventId),
    /// Holds the stream until the event is raised, and clears it.
    Wait(EventId),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(kernel) => write!(f, "{kernel}"),
            Self::Record(event) => write!(f, "the record of {event}"),
            Self::Wait(event) => write!(f, "the wait for {event}"),
        }
    }
}

/// An [`Action`] packed into four bytes.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Command(u32);

const OPERAND_BITS: u32 = 28;
const OPERAND_MASK: u32 = (1 << OPERAND_BITS) - 1;

impl Command {
    /// Kernel and event numbers are below this. [`Plan::new`](super::Plan::new) refuses any other.
    pub const NUMBER_LIMIT: u32 = OPERAND_MASK;

    /// Packs `action`.
    pub const fn new(action: Action) -> Self {
        let (code, number) = match action {
            Action::Launch(kernel) => (0, kernel.0),
            Action::Record(event) => (1, event.0),
            Action::Wait(event) => (2, event.0),
        };
        Self(code << OPERAND_BITS | if number < OPERAND_MASK { number } else { OPERAND_MASK })
    }

    pub(super) const fn is_valid(self) -> bool {
        self.0 >> OPERAND_BITS <= 2 && self.0 & OPERAND_MASK < Self::NUMBER_LIMIT
    }

    /// Unpacks a valid command.
    #[inline]
    pub(crate) const fn action(self) -> Action {
        let number = self.0 & OPERAND_MASK;
        match self.0 >> OPERAND_BITS {
            0 => Action::Launch(KernelId(number)),
            1 => Action::Record(EventId(number)),
            _ => Action::Wait(EventId(number)),
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_valid() { self.action().fmt(f) } else { write!(f, "Invalid({:#x})", self.0) }
    }
}
