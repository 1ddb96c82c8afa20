//! What the streams of a launch share, besides their flags.

use core::sync::atomic::{AtomicU32, Ordering};

use super::Flag;
use crate::plan::Action;
use crate::verify::Verified;

/// A sunk loop's control parameters. Each stream's count is in its own [`Cursor`](super::Cursor), so no stream
/// reads a counter that another writes.
#[derive(Debug, Default)]
pub struct Controls {
    /// A stream may read this while a later step's fetch lowers it. Either value lets the stream go on.
    limit: AtomicU32,
    launches: AtomicU32,
}

impl Controls {
    /// No launch yet.
    pub const fn new() -> Self {
        Self { limit: AtomicU32::new(0), launches: AtomicU32::new(0) }
    }

    /// Prepares a launch of `steps` steps, while no stream is running: sets the limit, counts the epoch, and puts
    /// each flag as it begins, whatever an earlier failure left. A plan with no loop runs once.
    pub fn load(&self, verified: &Verified<'_>, flags: &[Flag], steps: u32) {
        let plan = verified.plan();
        self.limit.store(if plan.is_loop() { steps } else { 1 }, Ordering::Relaxed);
        self.launches.store(self.launches.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        flags.iter().for_each(Flag::lower);
        for command in if plan.is_loop() { plan.all_commands() } else { &[] } {
            if let Action::WaitCarried(event) = command.plain_action()
                && let Some(flag) = flags.get(event.index())
            {
                flag.raise();
            }
        }
    }

    /// The number of steps asked for, or once the data has ended, the number of batches fetched.
    pub fn limit(&self) -> u32 {
        self.limit.load(Ordering::Relaxed)
    }

    /// The number of the latest launch, from 0.
    pub fn epoch(&self) -> u32 {
        self.launches.load(Ordering::Relaxed).saturating_sub(1)
    }

    pub(super) fn lower_limit(&self, steps: u32) {
        self.limit.store(steps, Ordering::Relaxed);
    }
}
