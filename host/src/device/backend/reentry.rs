//! Keeps a device's kernels and callbacks from calling that device, where they could wait for themselves.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, ensure};
use crate::sync::thread_local;

/// Tells one open device from every other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceId(u64);

thread_local! {
    /// The device whose work this thread is running.
    static CURRENT_DEVICE: Cell<Option<DeviceId>> = const { Cell::new(None) };
}

impl DeviceId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Runs `work`, which does not unwind, as this device's.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        with_current(Some(self), work)
    }

    pub fn is_current(self) -> bool {
        CURRENT_DEVICE.with(Cell::get) == Some(self)
    }

    pub fn check_no_reentry(self) -> Result<()> {
        ensure!(!self.is_current(), "a kernel or callback cannot call its own device");
        Ok(())
    }
}

/// Lets one of our own kernels call its device, where it is known not to wait for itself.
pub(crate) fn allow_reentry<T>(call: impl FnOnce() -> T) -> T {
    with_current(None, call)
}

fn with_current<T>(device: Option<DeviceId>, call: impl FnOnce() -> T) -> T {
    let before = CURRENT_DEVICE.with(|current| current.replace(device));
    let outcome = call();
    CURRENT_DEVICE.with(|current| current.set(before));
    outcome
}
