//! A name for a table's entry that cannot come to mean another.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;

/// Names a `T` in one [`HandleTable`](super::HandleTable): a slot, and which of that slot's occupants is
/// meant. It says nothing about which table.
pub struct Handle<T> {
    pub(super) index: u32,
    pub(super) generation: u32,
    target: PhantomData<fn() -> T>,
}

/// The entry was removed, or never existed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the handle is stale: what it named was closed, or never existed")]
#[non_exhaustive]
pub struct StaleHandle;

impl<T> Handle<T> {
    pub(super) const fn new(index: u32, generation: u32) -> Self {
        Self { index, generation, target: PhantomData }
    }

    /// The slot, which a later entry may take again.
    pub const fn index(self) -> usize {
        self.index as usize
    }

    /// The handle as a number, which is never 0 for one that a table gave.
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << u32::BITS | self.index as u64
    }

    /// The reverse of [`to_bits`](Self::to_bits). A number that no table gave makes a stale handle.
    pub const fn from_bits(bits: u64) -> Self {
        Self::new(bits as u32, (bits >> u32::BITS) as u32)
    }

    /// The same handle under another type, for a table whose entries stand for something else.
    #[doc(hidden)]
    pub const fn cast<U>(self) -> Handle<U> {
        Handle::new(self.index, self.generation)
    }
}

// Deriving these would demand them of `T` too.

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.to_bits() == other.to_bits()
    }
}

impl<T> Eq for Handle<T> {}

impl<T> PartialOrd for Handle<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Handle<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.index, self.generation).cmp(&(other.index, other.generation))
    }
}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bits().hash(state);
    }
}

/// The slot, and from its second occupant on, which that is: `3`, then `3v2`.
impl<T> fmt::Display for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.generation {
            1 => write!(f, "{}", self.index),
            generation => write!(f, "{}v{generation}", self.index),
        }
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({self})")
    }
}
