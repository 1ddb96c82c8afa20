//! Objects in lent memory. Each starts with a tag that tells a live one from a stale pointer, and with a count of
//! its users, which is a `RefCell` that threads and interrupts can share.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicUsize, Ordering};

use super::pointers::check;
use crate::status::*;

/// A type that C sees as opaque. Its pointers are in truth pointers to a [`Cell`].
pub(crate) trait Object: Sized + 'static {
    /// Different for each type.
    const TAG: [u8; 4];
}

#[repr(C)]
pub(super) struct Cell<T> {
    tag: AtomicUsize,
    users: AtomicUsize,
    value: UnsafeCell<T>,
}

const EXCLUSIVE: usize = usize::MAX;

/// The address is part of it, so that a copy of an object is stale.
fn tag_at<T: Object>(cell: *const Cell<T>) -> usize {
    u32::from_le_bytes(T::TAG) as usize ^ cell.addr()
}

/// The live cell that `object` points to. The contract is the conventions.
unsafe fn find<T: Object>(object: *const T) -> Outcome<&'static Cell<T>> {
    let cell = object.cast::<Cell<T>>();
    check(cell, 1)?;
    // SAFETY: by the conventions it is or was some object, and each starts with its tag.
    let tag = unsafe { &*cell.cast::<AtomicUsize>() }.load(Ordering::Acquire);
    // SAFETY: only a live object of this type has this tag.
    require(tag == tag_at(cell), ANB_STALE).map(|()| unsafe { &*cell })
}

/// Changes the count of users, unless `change` refuses.
fn update(users: &AtomicUsize, change: fn(usize) -> Option<usize>) -> Outcome {
    #[cfg(target_has_atomic = "ptr")]
    return users.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).map(drop).map_err(|_| ANB_BUSY);
    // An interrupt between the two leaves the count as it found it, unless it makes or frees a dependent object.
    #[cfg(not(target_has_atomic = "ptr"))]
    return change(users.load(Ordering::Acquire))
        .map(|count| users.store(count, Ordering::Release))
        .ok_or(ANB_BUSY);
}

/// Room for an object, if the lent memory had any.
pub(crate) struct Vacancy<T: Object>(pub(super) Option<&'static mut MaybeUninit<Cell<T>>>);

impl<T: Object> Vacancy<T> {
    pub fn fill(self, value: T) -> Outcome<*mut T> {
        let room = self.0.ok_or(ANB_TOO_SMALL)?;
        let (tag, users) = (AtomicUsize::new(tag_at(room.as_ptr())), AtomicUsize::new(0));
        Ok(core::ptr::from_mut(room.write(Cell { tag, users, value: UnsafeCell::new(value) })).cast())
    }
}

/// One of any number of readers. An object that holds one keeps the other from being changed or freed.
pub(crate) struct Shared<T: Object>(&'static Cell<T>);

/// The only user.
pub(crate) struct Exclusive<T: Object>(&'static Cell<T>);

impl<T: Object> Shared<T> {
    /// The contract is the conventions.
    pub unsafe fn new(object: *const T) -> Outcome<Self> {
        // SAFETY: the contract is the same.
        let cell = unsafe { find(object)? };
        update(&cell.users, |users| (users < EXCLUSIVE - 1).then(|| users + 1)).map(|()| Self(cell))
    }

    /// A reference for an object that keeps `self` beside it, and must not be used once that is dropped.
    pub unsafe fn unbound(&self) -> &'static T {
        // SAFETY: as in `deref`, for as long as the contract says.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Object> Exclusive<T> {
    /// The contract is the conventions.
    pub unsafe fn new(object: *mut T) -> Outcome<Self> {
        // SAFETY: the contract is the same.
        let cell = unsafe { find(object)? };
        update(&cell.users, |users| (users == 0).then_some(EXCLUSIVE)).map(|()| Self(cell))
    }

    /// Makes every pointer to the object stale.
    pub fn free(self) {
        let cell = core::mem::ManuallyDrop::new(self).0;
        // SAFETY: this is the only user, and there will be no other, since the count is never released.
        unsafe { cell.value.get().drop_in_place() };
        cell.tag.store(0, Ordering::Release);
    }
}

impl<T: Object> Drop for Shared<T> {
    fn drop(&mut self) {
        _ = update(&self.0.users, |users| users.checked_sub(1));
    }
}

impl<T: Object> Drop for Exclusive<T> {
    fn drop(&mut self) {
        self.0.users.store(0, Ordering::Release);
    }
}

impl<T: Object> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the count keeps out an exclusive user.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Object> Deref for Exclusive<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the count keeps out every other user.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: Object> DerefMut for Exclusive<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.value.get() }
    }
}
