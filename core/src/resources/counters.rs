//! Hands out the logical numbers of streams and events.

use core::marker::PhantomData;

use crate::ids::{EventId, StreamId, StreamSet};
use crate::plan::{Command, Plan};
use crate::storage::CapacityError;

/// Hands out numbers from 0, with no gaps, up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter<Id> {
    what: &'static str,
    count: u32,
    limit: u32,
    id: PhantomData<Id>,
}

impl<Id: From<u32>> Counter<Id> {
    const fn new(what: &'static str, limit: u32) -> Self {
        Self { what, count: 0, limit, id: PhantomData }
    }

    /// Takes the next number.
    pub fn apply(&mut self) -> Result<Id, CapacityError> {
        CapacityError::check(self.what, u64::from(self.count) + 1, self.limit as usize)?;
        self.count += 1;
        Ok(Id::from(self.count - 1))
    }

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
        Self {
            streams: Counter::new("stream numbers", StreamSet::LIMIT as u32),
            events: Counter::new("event numbers", Command::NUMBER_LIMIT),
        }
    }

    /// With the numbers taken that `plan` uses.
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
