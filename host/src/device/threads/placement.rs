//! Keeps the threads of a run on processors of their own.
//!
//! Linux often wakes a thread on its waker's processor, above all in a virtual machine, and takes tens of milliseconds to
//! part two threads that yield to each other there. By then a short run is long over.

use std::sync::atomic::{AtomicU64, Ordering};

/// The processors that a run's threads are on, modulo 64. It is only a hint, so no access is ordered.
#[derive(Default)]
pub(super) struct Placement(AtomicU64);

fn bit(processor: usize) -> u64 {
    1 << (processor % 64)
}

impl Placement {
    /// Begins a run, whose first thread is the caller.
    pub fn begin(&self) {
        self.0.store(system::current().map_or(0, bit), Ordering::Relaxed);
    }

    /// Adds the calling thread, and moves it if its processor is taken and another is not.
    pub fn join(&self) {
        let claim = |processor| self.0.fetch_or(bit(processor), Ordering::Relaxed) & bit(processor) == 0;
        if system::current().is_some_and(|processor| !claim(processor)) {
            system::leave(|processor| self.0.load(Ordering::Relaxed) & bit(processor) != 0);
            system::current().map(claim);
        }
    }
}

#[cfg(all(target_os = "linux", not(any(shuttle, miri))))]
mod system {
    pub fn current() -> Option<usize> {
        // SAFETY: it takes no arguments.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    /// Has the system move this thread to a processor that it may use and that is not taken. It may then go anywhere again.
    pub fn leave(is_taken: impl Fn(usize) -> bool) {
        let bytes = size_of::<libc::cpu_set_t>();
        // SAFETY: a set is plain bits, each call is given its size, and the numbers are below its capacity.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(0, bytes, &mut allowed);
            let mut free = allowed;
            (0..8 * bytes)
                .filter(|&processor| is_taken(processor))
                .for_each(|taken| libc::CPU_CLR(taken, &mut free));
            if libc::CPU_COUNT(&free) > 0 && libc::sched_setaffinity(0, bytes, &free) == 0 {
                libc::sched_setaffinity(0, bytes, &allowed);
            }
        }
    }

    #[test]
    fn a_thread_that_leaves_a_processor_may_still_use_it() {
        let allowed = || std::thread::available_parallelism().unwrap();
        let (before, here) = (allowed(), current().unwrap());
        leave(|processor| processor == here);
        assert_eq!(allowed(), before);
        leave(|_| true);
        assert_eq!(allowed(), before);
    }
}

#[cfg(not(all(target_os = "linux", not(any(shuttle, miri)))))]
mod system {
    pub fn current() -> Option<usize> {
        None
    }

    pub fn leave(_: impl Fn(usize) -> bool) {}
}
