//! A waker that an interrupt can reach.

use core::cell::Cell;
use core::fmt;
use core::task::Waker;

use critical_section::Mutex;

/// The task registers before it looks, and the other side wakes after it has written. Whichever critical section
/// comes second sees the other's work, so no wake-up is lost.
///
/// All that leads here is inline or generic, so that a program with no leases links no critical section.
pub(super) struct WakerSlot(Mutex<Cell<Option<Waker>>>);

impl WakerSlot {
    pub const fn new() -> Self {
        Self(Mutex::new(Cell::new(None)))
    }

    #[inline]
    pub fn register(&self, waker: &Waker) {
        self.replace(Some(waker.clone()));
    }

    #[inline]
    pub fn wake(&self) {
        if let Some(waker) = self.replace(None) {
            waker.wake();
        }
    }

    #[inline]
    fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        critical_section::with(|section| self.0.borrow(section).replace(waker))
    }
}

impl fmt::Debug for WakerSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WakerSlot").finish_non_exhaustive()
    }
}
