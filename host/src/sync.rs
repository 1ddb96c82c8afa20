//! Threads and locks: the standard library's, or under `--cfg shuttle`, those of the model checker.

#[cfg(not(shuttle))]
use std as source;

#[cfg(shuttle)]
use shuttle as source;
pub(crate) use source::sync::{
    Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, atomic,
};
pub(crate) use source::{hint, thread, thread_local};

/// Ignores poisoning. Users' code runs under no lock of ours but those on tensors' bytes, which no panic makes invalid.
pub(crate) fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}
