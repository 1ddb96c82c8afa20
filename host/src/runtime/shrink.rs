//! When to give back memory that an unusually large run took.

/// A smaller surplus is not worth an allocation.
const LEAST_SURPLUS: u64 = 1 << 20;

/// How many small runs in a row come before memory is given back. The number doubles each time, so that large runs
/// that keep recurring soon find their memory still there.
const FIRST_PATIENCE: u32 = 8;
const MOST_PATIENCE: u32 = 1024;

/// Watches how much of some memory the runs use. A run is small if it needs at most half.
pub(super) struct ShrinkPolicy {
    small_runs: u32,
    /// The most that any of those needed.
    peak_bytes: u64,
    patience: u32,
}

impl ShrinkPolicy {
    pub fn new() -> Self {
        Self { small_runs: 0, peak_bytes: 0, patience: FIRST_PATIENCE }
    }

    /// Notes a run. If it is time to shrink, returns the size to shrink to.
    pub fn note(&mut self, needed_bytes: u64, held_bytes: u64) -> Option<u64> {
        if held_bytes.saturating_sub(needed_bytes) < needed_bytes.max(LEAST_SURPLUS) {
            (self.small_runs, self.peak_bytes) = (0, 0);
            return None;
        }
        self.small_runs += 1;
        self.peak_bytes = self.peak_bytes.max(needed_bytes);
        if self.small_runs < self.patience {
            return None;
        }
        let peak_bytes = self.peak_bytes;
        *self = Self { patience: MOST_PATIENCE.min(2 * self.patience), ..Self::new() };
        Some(peak_bytes)
    }
}
