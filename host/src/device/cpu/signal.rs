//! Waiting that spins briefly and then parks.

use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Checks between offers to give up the core, which matter when there are more threads than cores.
const SPINS: u32 = 64;

/// Waking a parked thread takes tens of microseconds, longer than most waits within a run.
const PATIENCE: Duration = Duration::from_millis(1);

/// Lets threads wait for a condition on atomics. Whoever changes those calls [`notify`](Self::notify).
#[derive(Default)]
pub(super) struct Signal {
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    pub fn wait_until(&self, is_met: impl Fn() -> bool) {
        let mut started = None;
        loop {
            for _ in 0..SPINS {
                if is_met() {
                    return;
                }
                std::hint::spin_loop();
            }
            if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                break;
            }
            std::thread::yield_now();
        }
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        // With the fence in `notify`: either we see the change, or the notifier sees a sleeper.
        fence(Ordering::SeqCst);
        drop(self.wake.wait_while(guard, |()| !is_met()));
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            // Taking the lock waits out a sleeper that has checked its condition but is not yet asleep.
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}
