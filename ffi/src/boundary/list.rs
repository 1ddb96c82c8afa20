//! The core's tables, in lent memory.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use anabranch_core::{List, Storage};

pub(crate) struct Lent;

impl Storage for Lent {
    type List<T> = LentList<T>;
}

/// It owns room for `capacity` entries at `start`, of which the first `len` are written. It never drops them.
pub(crate) struct LentList<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
}

impl<T> LentList<T> {
    pub(super) fn new(room: &'static mut [MaybeUninit<T>]) -> Self {
        Self { len: 0, capacity: room.len(), start: NonNull::from(room).cast() }
    }

    pub fn room_left(&self) -> usize {
        self.capacity - self.len
    }

    /// Fills the room that is left.
    pub fn fill_with(&mut self, mut item: impl FnMut() -> T) {
        while self.room_left() > 0 {
            _ = self.try_push(item());
        }
    }
}

impl<T> List<T> for LentList<T> {
    const EMPTY: Self = Self { start: NonNull::dangling(), len: 0, capacity: 0 };
    const CAPACITY: usize = usize::MAX;

    fn try_push(&mut self, item: T) -> Result<(), T> {
        if self.room_left() == 0 {
            return Err(item);
        }
        // SAFETY: the place is inside the room.
        unsafe { self.start.add(self.len).write(item) };
        self.len += 1;
        Ok(())
    }
}

impl<T> Deref for LentList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: these entries are written, and the list owns them.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for LentList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
