//! What a launch's streams tell each other beside their events.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// No step has this number, since steps count from 0 and their limit is a `u32`.
const NO_STEP: u32 = u32::MAX;

pub(crate) struct Status {
    has_data_ended: AtomicBool,
    /// The earliest step that has failed.
    failed_step: AtomicU32,
}

impl Default for Status {
    fn default() -> Self {
        Self { has_data_ended: AtomicBool::new(false), failed_step: AtomicU32::new(NO_STEP) }
    }
}

impl Status {
    /// Any failure abandons this step.
    pub const LAST_STEP: u32 = NO_STEP - 1;

    pub fn reset(&self) {
        self.has_data_ended.store(false, Ordering::Relaxed);
        self.failed_step.store(NO_STEP, Ordering::Relaxed);
    }

    pub fn has_data_ended(&self) -> bool {
        self.has_data_ended.load(Ordering::Relaxed)
    }

    pub fn end_data(&self) {
        self.has_data_ended.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.is_abandoned(Self::LAST_STEP)
    }

    /// Whether `step` or an earlier one has failed. The steps before a failed one still finish.
    pub fn is_abandoned(&self, step: u32) -> bool {
        self.failed_step.load(Ordering::Relaxed) <= step
    }

    /// Returns whether `step` was not yet abandoned.
    pub fn note_failure(&self, step: u32) -> bool {
        self.failed_step.fetch_min(step, Ordering::Relaxed) > step
    }
}
