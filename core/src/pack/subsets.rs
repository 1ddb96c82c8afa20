//! The conflicts within one memory, for the packers of one arena.

use core::cell::Cell;

use super::{Conflicts, Life};

/// All the buffers, of which only those that are in `memory` so far are obstacles.
pub(super) struct Neighbours<'a, C> {
    pub all: &'a C,
    pub homes: &'a [u8],
    pub memory: usize,
    /// Counts the pairs that are compared.
    pub pairs: &'a Cell<u64>,
}

impl<C: Conflicts> Conflicts for Neighbours<'_, C> {
    fn lives(&self) -> &[Life] {
        self.all.lives()
    }

    fn conflict(&self, new: usize, placed: usize) -> bool {
        self.pairs.set(self.pairs.get() + 1);
        self.memory == self.homes[placed].into() && self.all.conflict(new, placed)
    }

    fn held_until(&self, buffer: usize) -> u32 {
        self.all.held_until(buffer)
    }
}

/// The buffers of one memory. In `lives`, the others are unused.
pub(super) struct Residents<'a, C> {
    pub all: &'a C,
    pub lives: &'a [Life],
}

impl<C: Conflicts> Conflicts for Residents<'_, C> {
    fn lives(&self) -> &[Life] {
        self.lives
    }

    fn conflict(&self, a: usize, b: usize) -> bool {
        self.all.conflict(a, b)
    }

    fn held_until(&self, buffer: usize) -> u32 {
        self.all.held_until(buffer)
    }
}
