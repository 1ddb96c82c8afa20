//! Virtual time, and who knows what to be finished.

use crate::ids::StreamSet;

/// An operation: its stream's slot, and its number among all that were issued, from 1.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub lane: usize,
    pub number: u64,
}

/// A moment for the host, a stream or an event.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub time: u64,
    /// For each stream's slot, the last operation there that happens before this moment.
    finished: [u64; StreamSet::LIMIT],
}

impl Clock {
    pub const START: Self = Self { time: 0, finished: [0; StreamSet::LIMIT] };

    pub fn catch_up(&mut self, other: &Self) {
        self.time = self.time.max(other.time);
        self.finished.iter_mut().zip(other.finished).for_each(|(own, other)| *own = other.max(*own));
    }

    pub fn note(&mut self, operation: Stamp) {
        self.finished[operation.lane] = operation.number;
    }

    pub fn follows(&self, operation: Stamp) -> bool {
        self.finished[operation.lane] >= operation.number
    }
}
