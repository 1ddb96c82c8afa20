//! Hands out the logical numbers of streams and events.

use core::marker::PhantomData;

use crate::ids::{EventId, StreamId, StreamSet};
use crate::plan::{Command, Plan};
use crate::storage::CapacityError;

/// An id that a [`Counter`] hands out.
pub trait Counted: From<u32> {
    const PLURAL: &str;
    const LIMIT: u32;
}

impl Counted for StreamId {
    const PLURAL: &str = "stream numbers";
    const LIMIT: u32 = StreamSet::LIMIT as u32;
}

impl Counted for EventId {
    const PLURAL: &str = "event numbers";
    const LIMIT: u32 = Command::NUMBER_LIMIT;
}

/// Hands out numbers from 0, with no gaps, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter<Id> {
    count: u32,
    id: PhantomData<Id>,
}

impl<Id: Counted> Counter<Id> {
    /// Takes the next number.
    pub fn apply(&mut self) -> Result<Id, CapacityError> {
        CapacityError::check(Id::PLURAL, u64::from(self.count) + 1, Id::LIMIT as usize)?;
        Ok(self.take(1))
    }

    /// Takes so many numbers in a row, and returns the first. It is for the planners, which a graph's own limits keep
    /// within this one.
    pub(crate) fn take(&mut self, numbers: u32) -> Id {
        self.count += numbers;
        debug_assert!(self.count <= Id::LIMIT);
        Id::from(self.count - numbers)
    }
}

impl<Id: From<u32>> Counter<Id> {
    const ZERO: Self = Self { count: 0, id: PhantomData };

    /// Gives the newest number back, and returns it; `None` if none is taken.
    pub fn delete(&mut self) -> Option<Id> {
        self.count = self.count.checked_sub(1)?;
        Some(Id::from(self.count))
    }

    /// The newest number; `None` if none is taken.
    pub fn current(&self) -> Option<Id> {
        self.count.checked_sub(1).map(Id::from)
    }

    /// How many numbers are taken.
    pub const fn count(&self) -> usize {
        self.count as usize
    }
}

/// The numbers that one plan uses. They say nothing about a device's real streams and events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Up to [`StreamSet::LIMIT`].
    pub streams: Counter<StreamId>,
    /// Up to 268,435,455, which is what a command can name.
    pub events: Counter<EventId>,
}

impl Counters {
    /// Both at zero.
    pub const fn new() -> Self {
        Self { streams: Counter::ZERO, events: Counter::ZERO }
    }

    /// As they stood once they had numbered `plan`. Keeping them beside it would cost firmware stack.
    pub(crate) fn of(plan: &Plan<'_>) -> Self {
        let mut counters = Self::new();
        (counters.streams.count, counters.events.count) = (plan.streams() as u32, plan.events() as u32);
        counters
    }

    /// Gives every number back.
    pub fn reset(&mut self) {
        *self = Self::new();
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self::new()
    }
}
