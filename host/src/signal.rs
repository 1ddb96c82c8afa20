//! Waiting that spins briefly and then parks.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::sync::atomic::{AtomicUsize, Ordering, fence};
use crate::sync::{Condvar, Mutex, hint, lock, thread, unpoisoned};

/// Checks between offers to give up the core, which matter when there are more threads than cores.
const SPINS: u32 = 64;

/// Waking a parked thread takes tens of microseconds, longer than most waits within a run.
const PATIENCE: Duration = Duration::from_millis(1);

/// Lets threads wait for a condition on atomics. Whoever changes those calls [`notify`](Self::notify).
pub(crate) struct Signal {
    spins: bool,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    wake: Condvar,
}

/// When a wait that starts now gives up. A timeout too long for the clock is none.
pub(crate) fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    timeout.and_then(|timeout| Instant::now().checked_add(timeout))
}

impl Signal {
    pub fn new(spins: bool) -> Self {
        // Spinning reads the clock, which a model checker cannot replay.
        let spins = spins && !cfg!(shuttle);
        Self { spins, sleepers: AtomicUsize::new(0), lock: Mutex::new(()), wake: Condvar::new() }
    }

    pub fn wait_until(&self, is_met: impl Fn() -> bool) {
        self.wait_for(None, is_met);
    }

    /// Returns whether the condition was met before the deadline.
    pub fn wait_for(&self, deadline: Option<Instant>, is_met: impl Fn() -> bool) -> bool {
        if is_met() || (self.spins && spin(deadline, &is_met)) {
            return true;
        }
        let mut guard = lock(&self.lock);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        // With the fence in `notify`: either we see the change, or the notifier sees a sleeper.
        fence(Ordering::SeqCst);
        let was_met = loop {
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                _ if is_met() => break true,
                Some(Duration::ZERO) => break false,
                Some(left) => guard = unpoisoned(self.wake.wait_timeout(guard, left)).0,
                None => guard = unpoisoned(self.wake.wait(guard)),
            }
        };
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
        was_met
    }

    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            // Taking the lock waits out a sleeper that has checked its condition but is not yet asleep.
            drop(lock(&self.lock));
            self.wake.notify_all();
        }
    }
}

fn spin(deadline: Option<Instant>, is_met: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..SPINS {
            if is_met() {
                return true;
            }
            hint::spin_loop();
        }
        let now = Instant::now();
        if now - *started.get_or_insert(now) > PATIENCE || deadline.is_some_and(|deadline| now >= deadline) {
            return false;
        }
        thread::yield_now();
    }
}

/// Waits for what nobody will announce, such as a device's progress. It oversleeps by at most an eighth of the wait,
/// or a millisecond. Returns whether the condition was met before the deadline.
pub(crate) fn poll_until(
    deadline: Option<Instant>,
    mut is_met: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let start = Instant::now();
    while !is_met()? {
        match Instant::now() {
            now if deadline.is_some_and(|deadline| now >= deadline) => return Ok(false),
            now if now - start < PATIENCE => thread::yield_now(),
            now => thread::sleep(((now - start) / 8).min(PATIENCE)),
        }
    }
    Ok(true)
}
