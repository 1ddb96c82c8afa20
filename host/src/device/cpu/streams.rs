//! The threads that replay a plan. The caller's own runs stream 0.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anabranch_core::{Cursor, Driver, EventId, Flag, KernelId, Step, StreamId};

use super::memory::Memory;
use super::signal::Signal;
use crate::device::{Loaded, Replay};
use crate::error::{Error, ErrorKind, Result};

struct Shared {
    memory: Memory,
    flags: Vec<Flag>,
    signal: Signal,
    /// How many runs have been started.
    runs: AtomicUsize,
    /// How many workers have yet to finish this run.
    working: AtomicUsize,
    is_closing: AtomicBool,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

pub(super) struct Streams {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Streams {
    pub fn start(memory: Memory) -> Result<Self> {
        let streams = memory.verified().plan().streams();
        let events = memory.verified().plan().events();
        let shared = Arc::new(Shared {
            memory,
            flags: (0..events).map(|_| Flag::new()).collect(),
            signal: Signal::default(),
            runs: AtomicUsize::new(0),
            working: AtomicUsize::new(0),
            is_closing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        });
        let mut this = Self { shared, workers: Vec::new() };
        for stream in (1..streams as u32).map(StreamId::new) {
            let shared = Arc::clone(&this.shared);
            let worker = std::thread::Builder::new()
                .name(format!("anabranch {}", stream.index()))
                .spawn(move || shared.work(stream));
            let refused = |cause| {
                Error::new(ErrorKind::Device, format_args!("no thread for {stream} of {streams}: {cause}"))
            };
            this.workers.push(worker.map_err(refused)?);
        }
        Ok(this)
    }

    fn run_concurrently(&self) -> Result<()> {
        let shared = &*self.shared;
        shared.working.store(self.workers.len(), Ordering::Relaxed);
        shared.runs.fetch_add(1, Ordering::Release);
        shared.signal.notify();
        shared.run_stream(StreamId::new(0));
        shared.signal.wait_until(|| shared.working.load(Ordering::Acquire) == 0);
        shared.has_failed.store(false, Ordering::Relaxed);
        shared.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    fn run_shuffled(&self, seed: u64) -> Result<()> {
        let (shared, mut rng) = (&*self.shared, fastrand::Rng::with_seed(seed));
        let verified = shared.memory.verified();
        let mut cursors: Vec<_> = (0..verified.plan().streams() as u32)
            .map(|stream| shared.cursor(StreamId::new(stream)))
            .collect();
        let mut driver = Poisoner { shared, is_touched: vec![false; verified.graph().buffers().len()] };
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

impl Loaded for Streams {
    fn run<'a>(
        &mut self,
        inputs: &mut dyn Iterator<Item = &'a [u8]>,
        outputs: &mut dyn Iterator<Item = &'a mut [u8]>,
        replay: Replay,
    ) -> Result<()> {
        self.shared.memory.bind(inputs, outputs)?;
        let outcome = match replay {
            Replay::Concurrent => self.run_concurrently(),
            Replay::Shuffled { seed } => self.run_shuffled(seed),
        };
        outcome.inspect_err(|_| self.shared.flags.iter().for_each(Flag::lower))
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.shared.runs.fetch_add(1, Ordering::Release);
        self.shared.signal.notify();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    fn cursor(&self, stream: StreamId) -> Cursor<'_> {
        Cursor::new(&self.memory.verified(), stream, &self.flags).expect("there is a flag for each event")
    }

    fn work(&self, stream: StreamId) {
        let mut runs = 0usize;
        loop {
            self.signal.wait_until(|| self.runs.load(Ordering::Acquire) != runs);
            if self.is_closing.load(Ordering::Relaxed) {
                return;
            }
            runs = runs.wrapping_add(1);
            self.run_stream(stream);
            self.working.fetch_sub(1, Ordering::Release);
            self.signal.notify();
        }
    }

    /// Runs `stream` until it ends or any stream fails.
    fn run_stream(&self, stream: StreamId) {
        let mut cursor = self.cursor(stream);
        let has_failed = || self.has_failed.load(Ordering::Relaxed);
        while !has_failed() {
            match cursor.step(&mut Launcher(self)) {
                Ok(Step::Finished) => return,
                Ok(Step::Blocked(event)) => {
                    self.signal.wait_until(|| self.flags[event.index()].is_raised() || has_failed())
                }
                Ok(_) => (),
                Err(error) => {
                    self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
                    self.has_failed.store(true, Ordering::Relaxed);
                    self.signal.notify();
                }
            }
        }
    }
}

/// Runs each kernel on the spot. Only a run's cursors may drive one.
struct Launcher<'a>(&'a Shared);

impl Driver for Launcher<'_> {
    type Error = Error;

    fn launch(&mut self, _: StreamId, kernel: KernelId) -> Result<()> {
        // SAFETY: `Streams::run` holds the caller's buffers until every stream has stopped (1), and each
        // stream has one cursor, which keeps to the verified plan (2).
        unsafe { self.0.memory.launch(kernel) }
    }

    fn record(&mut self, _: StreamId, _: EventId) -> Result<()> {
        self.0.signal.notify();
        Ok(())
    }
}

/// Poisons each feature buffer just before its first use, which spoils any that wrongly shares its bytes.
struct Poisoner<'a> {
    shared: &'a Shared,
    is_touched: Vec<bool>,
}

impl Driver for Poisoner<'_> {
    type Error = Error;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        for access in self.shared.memory.verified().graph().accesses(kernel) {
            if !access.region().is_empty()
                && !std::mem::replace(&mut self.is_touched[access.buffer().index()], true)
            {
                // SAFETY: a shuffled run has only this thread.
                unsafe { self.shared.memory.poison(access.buffer()) };
            }
        }
        Launcher(self.shared).launch(stream, kernel)
    }
}
