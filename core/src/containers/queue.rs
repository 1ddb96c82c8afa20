//! A ring of slots that are filled and read in place.

use core::marker::PhantomData;

/// Why a queue cannot do something now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum QueueError {
    /// Every slot holds an item.
    #[error("the queue is full")]
    Full,
    /// There is no item, but one may come.
    #[error("the queue is empty")]
    Empty,
    /// No more items will come.
    #[error("the queue's data has ended")]
    Ended,
    /// The queue was closed.
    #[error("the queue is closed")]
    Closed,
}

/// Items in the order that they were put, each a `T` in one of the slots `S`: an array, a slice or a vector.
/// As many items fit as there are slots. Nothing blocks or panics, so an interrupt handler can use it through
/// [`SpinLock::try_lock`](crate::SpinLock::try_lock).
///
/// ```
/// use anabranch_core::{QueueError, TensorQueue};
///
/// let mut queue = TensorQueue::new([[0f32; 4]; 2]);
/// queue.try_put()?.fill(1.0);
/// queue.try_put()?.fill(2.0);
/// assert_eq!(queue.try_put(), Err(QueueError::Full));
/// assert_eq!(queue.try_pop()?, &[1.0; 4]);
/// # Ok::<(), QueueError>(())
/// ```
#[derive(Debug)]
pub struct TensorQueue<T, S> {
    slots: S,
    head: usize,
    len: usize,
    /// Why nothing more can be put.
    end: Option<QueueError>,
    item: PhantomData<T>,
}

impl<T, S: AsRef<[T]> + AsMut<[T]>> TensorQueue<T, S> {
    /// An empty queue in these slots.
    pub const fn new(slots: S) -> Self {
        Self { slots, head: 0, len: 0, end: None, item: PhantomData }
    }

    /// Appends an item, and returns its slot to be filled. The slot holds whatever it last did.
    pub fn try_put(&mut self) -> Result<&mut T, QueueError> {
        let tail = self.tail()?;
        self.len += 1;
        self.slots.as_mut().get_mut(tail).ok_or(QueueError::Full)
    }

    /// The oldest item, which stays.
    pub fn try_get(&self) -> Result<&T, QueueError> {
        self.slots.as_ref().get(self.head()?).ok_or(QueueError::Empty)
    }

    /// Removes the oldest item, and returns its slot to be read.
    pub fn try_pop(&mut self) -> Result<&T, QueueError> {
        let oldest = self.head()?;
        self.head = self.after_head(1);
        self.len -= 1;
        self.slots.as_ref().get(oldest).ok_or(QueueError::Empty)
    }

    /// The slot that [`try_put`](Self::try_put) would give, for a copy that may fail or take time.
    #[doc(hidden)]
    pub fn tail_mut(&mut self) -> Result<&mut T, QueueError> {
        self.tail().and_then(|tail| self.slots.as_mut().get_mut(tail).ok_or(QueueError::Full))
    }

    /// The slot that [`try_pop`](Self::try_pop) would give.
    #[doc(hidden)]
    pub fn head_mut(&mut self) -> Result<&mut T, QueueError> {
        self.head().and_then(|head| self.slots.as_mut().get_mut(head).ok_or(QueueError::Empty))
    }

    fn tail(&self) -> Result<usize, QueueError> {
        match self.end {
            Some(end) => Err(end),
            None if self.len >= self.capacity() => Err(QueueError::Full),
            None => Ok(self.after_head(self.len)),
        }
    }

    fn after_head(&self, slots: usize) -> usize {
        let slot = self.head + slots;
        slot.checked_sub(self.capacity()).unwrap_or(slot)
    }

    fn head(&self) -> Result<usize, QueueError> {
        if self.len > 0 { Ok(self.head) } else { Err(self.end.unwrap_or(QueueError::Empty)) }
    }

    /// The number of items.
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most items.
    pub fn capacity(&self) -> usize {
        self.slots.as_ref().len()
    }

    /// Removes every item, and keeps the slots.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Says that no more items will come. Those that are here can still be taken.
    pub fn finish(&mut self) {
        self.end.get_or_insert(QueueError::Ended);
    }

    /// Removes every item and refuses all further use. Returns the slots, so that their owner can free them.
    pub fn close(&mut self) -> &mut S {
        self.clear();
        self.end = Some(QueueError::Closed);
        &mut self.slots
    }

    /// Whether it was closed.
    pub fn is_closed(&self) -> bool {
        self.end == Some(QueueError::Closed)
    }
}
