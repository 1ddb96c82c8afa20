//! Lends the heap to the core's tables.

use std::ops::{Deref, DerefMut};

use anabranch_core::{List, Storage};

pub(crate) struct Heap;

pub(crate) struct HeapList<T>(Vec<T>);

impl Storage for Heap {
    type List<T> = HeapList<T>;
}

impl<T> List<T> for HeapList<T> {
    const EMPTY: Self = Self(Vec::new());
    const CAPACITY: usize = 1 << 24;

    fn try_push(&mut self, item: T) -> Result<(), T> {
        if self.0.len() == Self::CAPACITY || self.0.try_reserve(1).is_err() {
            return Err(item);
        }
        self.0.push(item);
        Ok(())
    }
}

impl<T> Deref for HeapList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for HeapList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
