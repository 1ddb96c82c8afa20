//! Replays a plan on the CPU's streams. The caller's own thread runs stream 0.

use std::sync::Arc;

use anabranch_core::{Cursor, Driver, EventId, Flag, KernelId, Step, StreamId};

use super::lane::{Job, Lane, Replayable};
use super::memory::{Memory, Poisoner};
use crate::device::backend::{Identity, Loaded, Replay};
use crate::device::reservation::Reservation;
use crate::error::{Error, Result};
use crate::signal::Signal;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};

struct Shared {
    memory: Memory,
    flags: Vec<Flag>,
    signal: Signal,
    /// How many streams have yet to finish this run.
    working: AtomicUsize,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

pub(super) struct Replayer {
    shared: Arc<Shared>,
    /// Those of streams 1 and up.
    lanes: Vec<Arc<Lane>>,
    device: Identity,
    _reservation: Reservation,
}

impl Replayer {
    pub fn new(memory: Memory, lanes: Vec<Arc<Lane>>, reservation: Reservation, device: Identity) -> Self {
        let shared = Arc::new(Shared {
            flags: (0..memory.verified().plan().events()).map(|_| Flag::new()).collect(),
            memory,
            signal: Signal::new(true),
            working: AtomicUsize::new(0),
            has_failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        });
        Self { shared, lanes, device, _reservation: reservation }
    }

    fn run_concurrently(&self) -> Result<()> {
        let shared = &self.shared;
        shared.working.store(1 + self.lanes.len(), Ordering::Relaxed);
        for (lane, stream) in self.lanes.iter().zip(1..) {
            lane.push(Job::Replay(Arc::clone(shared) as _, StreamId::new(stream)));
        }
        shared.run_stream(StreamId::new(0));
        shared.signal.wait_until(|| shared.working.load(Ordering::Acquire) == 0);
        shared.has_failed.store(false, Ordering::Relaxed);
        lock(&shared.failure).take().map_or(Ok(()), Err)
    }

    fn run_shuffled(&self, seed: u64) -> Result<()> {
        let (shared, mut rng) = (&*self.shared, fastrand::Rng::with_seed(seed));
        let verified = shared.memory.verified();
        let mut cursors: Vec<_> = (0..verified.plan().streams() as u32)
            .map(|stream| shared.cursor(StreamId::new(stream)))
            .collect();
        let mut driver = Serial(shared, Poisoner::new(&shared.memory));
        // Long bursts let one stream run as far ahead as the plan allows.
        let longest_burst = 1 << rng.u32(..10);
        while let Some(stream) = rng.choice(0..cursors.len()) {
            for _ in 0..rng.u32(1..=longest_burst) {
                if cursors[stream].step(&mut driver)? == Step::Finished {
                    cursors.swap_remove(stream);
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Loaded for Replayer {
    fn run<'a>(
        &mut self,
        inputs: &mut dyn Iterator<Item = &'a [u8]>,
        outputs: &mut dyn Iterator<Item = &'a mut [u8]>,
        replay: Replay,
    ) -> Result<()> {
        self.device.check_caller()?;
        self.shared.memory.bind(inputs, outputs)?;
        let outcome = self.device.employ(|| match replay {
            Replay::Concurrent => self.run_concurrently(),
            Replay::Shuffled { seed } => self.run_shuffled(seed),
        });
        outcome.inspect_err(|_| self.shared.flags.iter().for_each(Flag::lower))
    }
}

impl Shared {
    fn cursor(&self, stream: StreamId) -> Cursor<'_> {
        Cursor::new(&self.memory.verified(), stream, &self.flags).expect("there is a flag for each event")
    }
}

impl Replayable for Shared {
    /// Runs `stream` until it ends or any stream fails.
    fn run_stream(&self, stream: StreamId) {
        let mut cursor = self.cursor(stream);
        let has_failed = || self.has_failed.load(Ordering::Relaxed);
        while !has_failed() {
            match cursor.step(&mut Launcher(self)) {
                Ok(Step::Finished) => break,
                Ok(Step::Blocked(event)) => {
                    self.signal.wait_until(|| self.flags[event.index()].is_raised() || has_failed())
                }
                Ok(_) => (),
                Err(error) => {
                    lock(&self.failure).get_or_insert(error);
                    self.has_failed.store(true, Ordering::Relaxed);
                }
            }
        }
        self.working.fetch_sub(1, Ordering::Release);
        self.signal.notify();
    }
}

/// Runs each kernel on the spot. Only a run's cursors may drive one.
struct Launcher<'a>(&'a Shared);

impl Driver for Launcher<'_> {
    type Error = Error;

    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<()> {
        // SAFETY: `Replayer::run` holds the caller's buffers until every stream has stopped (1), and each
        // stream has one cursor, which keeps to the verified plan (2).
        unsafe { self.0.memory.launch(kernel) }
    }

    fn record(&mut self, _: StreamId, _: EventId) -> Result<()> {
        self.0.signal.notify();
        Ok(())
    }
}

/// Runs every stream's kernels on one thread, over poisoned memory.
struct Serial<'a>(&'a Shared, Poisoner);

impl Driver for Serial<'_> {
    type Error = Error;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        // SAFETY: a shuffled run has only this thread.
        unsafe { self.1.prepare(&self.0.memory, kernel) };
        Launcher(self.0).launch(stream, kernel)
    }
}
