//! Where tables that grow and shrink keep their entries.

use core::ops::{Deref, DerefMut};

/// A kind of memory for tables. The core brings [`Fixed`]; a host with a heap can bring another, and share
/// all the logic.
pub trait Storage {
    /// Entries of one type.
    type List<T>: List<T>;
}

/// Entries that can be added to, up to a capacity.
pub trait List<T>: DerefMut<Target = [T]> {
    /// No entries.
    const EMPTY: Self;
    /// The most entries.
    const CAPACITY: usize;

    /// Appends `item`, or gives it back if there is no room.
    fn try_push(&mut self, item: T) -> Result<(), T>;
}

/// Room for `N` entries inside the table itself, which can therefore be a `static`.
#[derive(Clone, Copy, Debug)]
pub struct Fixed<const N: usize>;

impl<const N: usize> Storage for Fixed<N> {
    type List<T> = FixedList<T, N>;
}

/// Wrapped, so that no other crate's type is part of the interface.
#[derive(Debug)]
pub struct FixedList<T, const N: usize>(heapless::Vec<T, N>);

impl<T, const N: usize> List<T> for FixedList<T, N> {
    const EMPTY: Self = Self(heapless::Vec::new());
    const CAPACITY: usize = N;

    fn try_push(&mut self, item: T) -> Result<(), T> {
        self.0.push(item)
    }
}

impl<T, const N: usize> Deref for FixedList<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for FixedList<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
