//! What the search must undo.

use bytemuck::{Pod, Zeroable};

use crate::storage::Carver;

/// An item's state before it changed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Change {
    pub item: u64,
    pub low: u64,
    pub hole: u64,
}

/// A stack that forgets its oldest entries. All of them could take quadratic room, and a search that has to go
/// that far back does better to start again.
pub(super) struct Trail<'a> {
    /// Its length is a power of two.
    ring: &'a mut [Change],
    oldest: u64,
    pub len: u64,
}

impl<'a> Trail<'a> {
    pub fn carve(carver: &mut Carver<'a>, capacity: usize) -> Self {
        Self { ring: carver.table(capacity.next_power_of_two()), oldest: 0, len: 0 }
    }

    pub fn clear(&mut self) {
        (self.oldest, self.len) = (0, 0);
    }

    pub fn push(&mut self, change: Change) {
        self.ring[self.len as usize & (self.ring.len() - 1)] = change;
        self.len += 1;
        self.oldest = self.oldest.max(self.len.saturating_sub(self.ring.len() as u64));
    }

    pub fn remembers(&self, len: u64) -> bool {
        len >= self.oldest
    }

    /// The newest change, unless only `len` are left.
    pub fn pop_down_to(&mut self, len: u64) -> Option<Change> {
        self.len = self.len.checked_sub(1).filter(|&shorter| shorter >= len)?;
        Some(self.ring[self.len as usize & (self.ring.len() - 1)])
    }
}
