//! Replays a plan on the CPU's streams. The caller's own thread runs stream 0.

use std::sync::Arc;

use anabranch_core::{Action, Controls, Cursor, Driver, EventId, Flag, KernelId, Step, StreamId, TracePoint};

use super::lane::{Job, Lane, Replayable};
use crate::device::backend::{Buffers, Identity, Launch, Loaded};
use crate::device::hosted::{Memory, Poisoner};
use crate::device::reservation::Reservation;
use crate::error::{Error, Result};
use crate::signal::Signal;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};

struct Shared {
    memory: Memory,
    flags: Vec<Flag>,
    controls: Controls,
    launch: Mutex<Launch>,
    signal: Signal,
    /// How many streams have yet to finish this launch.
    working: AtomicUsize,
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
            controls: Controls::new(),
            launch: Mutex::default(),
            signal: Signal::new(true),
            working: AtomicUsize::new(0),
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
        lock(&shared.failure).take().map_or(Ok(()), Err)
    }

    fn run_shuffled(&self, seed: u64) -> Result<()> {
        let (shared, mut rng) = (&*self.shared, fastrand::Rng::with_seed(seed));
        let streams = (0..shared.memory.plan().streams() as u32).map(StreamId::new);
        let mut cursors: Vec<_> = streams.map(|stream| shared.cursor(stream)).collect();
        let mut driver = Launcher { poisoner: Some(Poisoner::new(&shared.memory)), ..shared.launcher() };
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
    unsafe fn run(&mut self, buffers: Buffers<'_, '_>, launch: Launch) -> Result<u32> {
        let (shared, shuffle) = (&self.shared, launch.shuffle);
        self.device.check_caller()?;
        shared.memory.bind(buffers)?;
        shared.controls.load(&shared.memory.verified(), &shared.flags, launch.steps);
        *lock(&shared.launch) = launch;
        let outcome = self
            .device
            .employ(|| shuffle.map_or_else(|| self.run_concurrently(), |seed| self.run_shuffled(seed)));
        let ended = std::mem::take(&mut *lock(&shared.launch));
        drop(ended);
        outcome.map(|()| shared.controls.limit())
    }
}

impl Shared {
    fn cursor(&self, stream: StreamId) -> Cursor<'_> {
        let cursor = Cursor::new(&self.memory.verified(), stream, &self.flags, &self.controls);
        cursor.expect("there is a flag for each event")
    }

    fn launcher(&self) -> Launcher<'_> {
        Launcher { shared: self, launch: lock(&self.launch).clone(), poisoner: None }
    }
}

impl Replayable for Shared {
    /// Runs `stream` until it ends or any stream fails.
    fn run_stream(&self, stream: StreamId) {
        let (mut cursor, mut launcher) = (self.cursor(stream), self.launcher());
        while !self.memory.has_failed() {
            match cursor.step(&mut launcher) {
                Ok(Step::Finished) => break,
                Ok(Step::Blocked(event)) => self
                    .signal
                    .wait_until(|| self.flags[event.index()].is_raised() || self.memory.has_failed()),
                Ok(_) => (),
                Err(error) => {
                    lock(&self.failure).get_or_insert(self.memory.in_step(error, cursor.count()));
                    self.memory.note_failure();
                }
            }
        }
        drop(launcher);
        self.working.fetch_sub(1, Ordering::Release);
        self.signal.notify();
    }
}

/// Runs each kernel on the spot. Only a launch's cursors may drive one.
struct Launcher<'a> {
    shared: &'a Shared,
    launch: Launch,
    poisoner: Option<Poisoner>,
}

impl Driver for Launcher<'_> {
    type Error = Error;

    #[inline]
    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        let memory = &self.shared.memory;
        if let Some(copied) = self.launch.before_update.take_if(|_| memory.updates_state(kernel)) {
            Identity::excused(|| copied.outlast(None))?;
        }
        let start = self.launch.tracer.as_ref().map(|tracer| (tracer, tracer.epoch.elapsed()));
        // SAFETY: `Replayer::run` holds the caller's buffers until every stream has stopped (1). Each stream has
        // one cursor, which keeps to the verified plan (2), and any copy of the state is over before it changes (3).
        unsafe {
            if let Some(poisoner) = &mut self.poisoner {
                poisoner.prepare(memory, kernel);
            }
            memory.launch(kernel)?;
        }
        if let Some((tracer, start)) = start {
            tracer.note(memory.plan(), stream, Action::Launch(kernel), start, tracer.epoch.elapsed());
        }
        Ok(())
    }

    fn record(&mut self, _: StreamId, _: EventId) -> Result<()> {
        self.shared.signal.notify();
        Ok(())
    }

    fn has_ended(&mut self, _: StreamId) -> Result<bool> {
        Ok(self.shared.memory.has_data_ended())
    }

    fn trace(&mut self, stream: StreamId, point: TracePoint) -> Result<()> {
        if let Some(tracer) = &self.launch.tracer {
            let now = tracer.epoch.elapsed();
            tracer.note(self.shared.memory.plan(), stream, Action::Trace(point), now, now);
        }
        Ok(())
    }
}
