//! Shares a table between threads and interrupts.

use core::ops::DerefMut;

/// Makes any of the core's tables safe to share, and usable as a `static`.
///
/// Hold it only for a table's own methods, none of which blocks. An interrupt handler must use
/// [`try_lock`](Self::try_lock): the code that it interrupted may hold the lock, and cannot go on until the
/// handler returns.
///
/// On a chip with no compare-and-swap it takes the feature `portable-atomic`.
#[derive(Debug, Default)]
pub struct SpinLock<T>(spin::mutex::SpinMutex<T>);

/// Someone else holds the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the table is in use")]
#[non_exhaustive]
pub struct Busy;

impl<T> SpinLock<T> {
    /// An open lock around `value`.
    pub const fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    /// Spins until the value is free.
    pub fn lock(&self) -> impl DerefMut<Target = T> {
        self.0.lock()
    }

    /// The value, if it is free now.
    pub fn try_lock(&self) -> Result<impl DerefMut<Target = T>, Busy> {
        self.0.try_lock().ok_or(Busy)
    }
}
