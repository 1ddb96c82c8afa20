//! What a launch's streams tell each other beside their events.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(crate) struct Status {
    has_data_ended: AtomicBool,
    has_failed: AtomicBool,
}

impl Status {
    pub fn reset(&self) {
        self.has_data_ended.store(false, Ordering::Relaxed);
        self.has_failed.store(false, Ordering::Relaxed);
    }

    pub fn has_data_ended(&self) -> bool {
        self.has_data_ended.load(Ordering::Relaxed)
    }

    pub fn end_data(&self) {
        self.has_data_ended.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn note_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }
}
