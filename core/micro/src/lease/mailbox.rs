//! Hands a lease to an interrupt or to another task.

use core::cell::Cell;
use core::fmt;
use core::future::poll_fn;
use core::task::Poll;

use critical_section::Mutex;

use super::waker::WakerSlot;

/// Room for one value, such as a lease or a DMA transfer, in a `static`. A stream runs one kernel at a time, so one
/// mailbox serves an engine.
pub struct Mailbox<T> {
    item: Mutex<Cell<Option<T>>>,
    receiver: WakerSlot,
}

impl<T> Mailbox<T> {
    /// An empty mailbox.
    pub const fn new() -> Self {
        Self { item: Mutex::new(Cell::new(None)), receiver: WakerSlot::new() }
    }

    /// Leaves `item` here, and returns any that nobody has taken.
    pub fn put(&self, item: T) -> Option<T> {
        let displaced = self.replace(Some(item));
        self.receiver.wake();
        displaced
    }

    /// Takes the item, if there is one. This never waits, so an interrupt handler can call it.
    pub fn take(&self) -> Option<T> {
        self.replace(None)
    }

    /// Waits for an item, and takes it. Only one task may wait at a time.
    pub fn receive(&self) -> impl Future<Output = T> {
        poll_fn(|context| {
            self.receiver.register(context.waker());
            self.take().map_or(Poll::Pending, Poll::Ready)
        })
    }

    fn replace(&self, item: Option<T>) -> Option<T> {
        critical_section::with(|section| self.item.borrow(section).replace(item))
    }
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Mailbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}
