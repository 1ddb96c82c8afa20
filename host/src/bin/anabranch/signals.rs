//! The signals that end a long job in good order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::report::{Failure, usage};

/// A shell reports a signal as its number plus this.
const SIGNALLED: u8 = 128;

/// The exit status after SIGTERM.
pub const TERMINATED: u8 = SIGNALLED + SIGTERM as u8;

/// Holds the number of the signal that has come, or 0.
pub struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// The first signal sets `stop`. A second ends the process.
    pub fn catch(stop: Arc<AtomicBool>) -> Result<Self, Failure> {
        let number = Arc::<AtomicUsize>::default();
        let refused = |cause| usage!("cannot catch signals: {cause}");
        let catch = |signal| {
            flag::register_usize(signal, Arc::clone(&number), signal as usize)
                .and_then(|_| flag::register(signal, Arc::clone(&stop)))
                .map_err(refused)
        };
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, i32::from(SIGNALLED) + signal, Arc::clone(&stop))
                .map_err(refused)?;
            catch(signal)?;
        }
        // A closed terminal may send SIGHUP twice, and under `nohup` it must stay ignored.
        #[cfg(unix)]
        // SAFETY: ignoring a signal runs no code, and nothing else has a handler for this one.
        if unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) } != libc::SIG_IGN {
            catch(libc::SIGHUP)?;
        }
        Ok(Self(number))
    }

    /// The exit status for the signal, if one has come.
    pub fn status(&self) -> Option<u8> {
        let number = self.0.load(Ordering::Relaxed) as u8;
        (number > 0).then_some(SIGNALLED + number)
    }
}
