//! Waiting that spins briefly and then parks.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::sync::atomic::{AtomicUsize, Ordering, fence};
use crate::sync::{Condvar, Mutex, hint, lock, thread, unpoisoned};

/// Checks between calls of `yield_now`, which matter when there are more threads than cores.
const SPINS: u32 = 64;

/// How long a wait spins. Waking a parked thread takes tens of microseconds, longer than most waits within a run.
const SPIN_TIME: Duration = Duration::from_millis(1);

/// A `yield_now` this slow means that we were descheduled for a time slice, where a parked thread would have run as
/// soon as it was woken. The next so many waits therefore do not yield, and spin only briefly before they park.
const DESCHEDULED: Duration = Duration::from_millis(1);
const CONTENDED_WAITS: usize = 256;
const CONTENDED_SPIN_TIME: Duration = Duration::from_micros(30);

/// Lets threads wait for a condition on atomics. Whoever changes those calls [`notify`](Self::notify).
pub(crate) struct Signal {
    spins: bool,
    contended_waits: AtomicUsize,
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
        Self {
            spins,
            contended_waits: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            lock: Mutex::new(()),
            wake: Condvar::new(),
        }
    }

    pub fn wait_until(&self, is_met: impl Fn() -> bool) {
        self.wait_for(None, is_met);
    }

    /// Returns whether the condition was met before the deadline.
    pub fn wait_for(&self, deadline: Option<Instant>, is_met: impl Fn() -> bool) -> bool {
        if is_met() || (self.spins && self.spin(deadline, &is_met)) {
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

    fn spin(&self, deadline: Option<Instant>, is_met: impl Fn() -> bool) -> bool {
        let is_met_soon = || {
            (0..SPINS).any(|_| {
                hint::spin_loop();
                is_met()
            })
        };
        // Most waits end here, before the clock is read.
        if is_met_soon() {
            return true;
        }
        let count_down = |left: usize| left.checked_sub(1);
        let is_contended =
            self.contended_waits.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count_down).is_ok();
        let mut now = Instant::now();
        let end = now + if is_contended { CONTENDED_SPIN_TIME } else { SPIN_TIME };
        while now < deadline.map_or(end, |deadline| deadline.min(end)) {
            if !is_contended {
                thread::yield_now();
                if now.elapsed() > DESCHEDULED {
                    self.contended_waits.store(CONTENDED_WAITS, Ordering::Relaxed);
                    return false;
                }
            }
            if is_met_soon() {
                return true;
            }
            now = Instant::now();
        }
        false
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
            now if now - start < SPIN_TIME => thread::yield_now(),
            now => thread::sleep(((now - start) / 8).min(SPIN_TIME)),
        }
    }
    Ok(true)
}
