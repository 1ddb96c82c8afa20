//! Replays a plan with a thread for each stream, or for every few. The caller's own thread runs stream 0.

use std::sync::Arc;

use anabranch_core::{
    Action, Controls, Cursor, Driver, EventId, Flag, KernelId, Step, StreamId, StreamSet, TracePoint,
};

use super::Threads;
use super::placement::Placement;
use super::worker::{Replayable, Worker};
use crate::device::Stream;
use crate::device::backend::{DeviceId, Launch, allow_reentry};
use crate::device::host::{KernelLauncher, Poisoner};
use crate::error::{Error, Result, catching_panics};
use crate::lower::Status;
use crate::signal::Signal;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};

struct Shared<K> {
    kernels: K,
    flags: Vec<Flag>,
    controls: Controls,
    launch: Mutex<Launch>,
    signal: Signal,
    /// How many threads share this launch's streams, and how many of them have yet to finish.
    threads: AtomicUsize,
    working: AtomicUsize,
    placement: Placement,
    failure: Mutex<Option<Error>>,
}

pub(in crate::device) struct Replayer<K> {
    shared: Arc<Shared<K>>,
    /// Those of streams 1 and up.
    workers: Vec<Arc<Worker>>,
    device: DeviceId,
}

impl<K: KernelLauncher> Replayer<K> {
    /// `streams` are those of `threads` that run the plan's streams 1 and up.
    pub fn new(kernels: K, threads: &Threads, streams: &[Stream]) -> Result<Self> {
        let workers = streams.iter().map(|stream| threads.worker_of(stream)).collect::<Result<_>>()?;
        let shared = Arc::new(Shared {
            flags: (0..kernels.plan().events()).map(|_| Flag::new()).collect(),
            kernels,
            controls: Controls::new(),
            launch: Mutex::default(),
            signal: Signal::new(true),
            threads: AtomicUsize::new(0),
            working: AtomicUsize::new(0),
            placement: Placement::default(),
            failure: Mutex::new(None),
        });
        Ok(Self { shared, workers, device: threads.device })
    }

    pub fn kernels(&self) -> &K {
        &self.shared.kernels
    }

    /// Returns how many steps ran.
    ///
    /// # Safety
    ///
    /// The kernels' buffers stay borrowed until this returns, and the state is as for `PlanRunner::run`.
    pub unsafe fn run(&mut self, launch: Launch) -> Result<u32> {
        // SAFETY: the conditions are the same.
        unsafe { self.run_on(usize::MAX, launch) }
    }

    /// The same on at most so many threads. Where there are more streams, no kernel may wait for another stream.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn run_on(&mut self, threads: usize, launch: Launch) -> Result<u32> {
        let shared = &self.shared;
        let shuffle = launch.shuffle;
        shared.controls.load(&shared.kernels.plan().verified(), &shared.flags, launch.steps);
        *lock(&shared.launch) = launch;
        let outcome = self.device.enter(|| match shuffle {
            Some(seed) => self.run_shuffled(seed),
            None => self.run_concurrently(threads),
        });
        // Dropping the launch's event may call the device, so that is done outside the lock.
        let ended = std::mem::take(&mut *lock(&shared.launch));
        drop(ended);
        outcome.map(|()| shared.controls.limit())
    }

    fn run_concurrently(&self, threads: usize) -> Result<()> {
        let shared = &self.shared;
        let threads = threads.clamp(1, 1 + self.workers.len());
        shared.threads.store(threads, Ordering::Relaxed);
        shared.working.store(threads, Ordering::Relaxed);
        shared.placement.begin();
        for (worker, stream) in self.workers.iter().zip(1..threads as u32) {
            worker.push_replay(Arc::clone(shared) as _, StreamId::new(stream));
        }
        shared.run_stream(StreamId::new(0));
        shared.signal.wait_until(|| shared.working.load(Ordering::Acquire) == 0);
        lock(&shared.failure).take().map_or(Ok(()), Err)
    }

    fn run_shuffled(&self, seed: u64) -> Result<()> {
        let plan = self.shared.kernels.plan();
        let streams = (0..plan.streams() as u32).map(StreamId::new);
        let mut cursors: Vec<_> = streams.map(|stream| self.shared.cursor(stream)).collect();
        let mut driver = ThreadDriver { poisoner: Some(Poisoner::new(plan)), ..self.shared.driver() };
        let mut rng = fastrand::Rng::with_seed(seed);
        // Long bursts let one stream run as far ahead as the plan allows.
        let longest_burst = 1 << rng.u32(..10);
        while let Some(stream) = rng.choice(0..cursors.len()) {
            for _ in 0..rng.u32(1..=longest_burst) {
                let cursor = &mut cursors[stream];
                let step = cursor.step(&mut driver).map_err(|error| plan.in_step(error, cursor.count()))?;
                if step == Step::Finished {
                    cursors.swap_remove(stream);
                    break;
                }
            }
        }
        Ok(())
    }
}

impl<K: KernelLauncher> Shared<K> {
    fn cursor(&self, stream: StreamId) -> Cursor<'_> {
        let cursor = Cursor::new(&self.kernels.plan().verified(), stream, &self.flags, &self.controls);
        cursor.expect("there is a flag for each event")
    }

    fn driver(&self) -> ThreadDriver<'_, K> {
        ThreadDriver { shared: self, launch: lock(&self.launch).clone(), steps: [0; _], poisoner: None }
    }

    /// Whether every step that the stream has yet to finish is abandoned. Until then it goes on, as the other streams may
    /// need its records to finish the steps before the failed one.
    fn is_cut_short(&self, cursor: &Cursor<'_>) -> bool {
        self.kernels.status().is_abandoned(cursor.count().min(Status::LAST_STEP))
    }

    /// Returns whether the stream waits for an event, and has neither ended nor been cut short.
    fn advance(&self, stream: StreamId, cursor: &mut Cursor<'_>, driver: &mut ThreadDriver<'_, K>) -> bool {
        while !self.is_cut_short(cursor) {
            match driver.launch_batch(stream, cursor).and_then(|()| cursor.step(driver)) {
                Ok(Step::Finished) => break,
                Ok(Step::Blocked(_)) => return true,
                Ok(_) => (),
                Err(error) => {
                    let step = driver.steps[stream.index()];
                    self.fail(self.kernels.plan().in_step(error, step), step);
                }
            }
        }
        false
    }

    /// Keeps the first error of the earliest step.
    fn fail(&self, error: Error, step: u32) {
        let mut failure = lock(&self.failure);
        if self.kernels.status().note_failure(step) || failure.is_none() {
            *failure = Some(error);
        }
        drop(failure);
        self.signal.notify();
    }

    /// Runs the streams that fall to the thread with this number, until they end or are cut short.
    fn run_share(&self, thread: usize) {
        // Neighbouring streams tend to work on neighbouring data.
        let edge =
            |thread: usize| self.kernels.plan().streams() * thread / self.threads.load(Ordering::Relaxed);
        let own = edge(thread)..edge(thread + 1);
        let mut driver = self.driver();
        let mut waiting = [const { None }; StreamSet::LIMIT];
        let waiting = &mut waiting[..own.len()];
        let streams = own.map(|stream| StreamId::new(stream as u32));
        for (slot, stream) in waiting.iter_mut().zip(streams.clone()) {
            let mut cursor = self.cursor(stream);
            *slot = self.advance(stream, &mut cursor, &mut driver).then_some(cursor);
        }
        while waiting.iter().any(Option::is_some) {
            self.signal.wait_until(|| {
                waiting.iter().flatten().any(|cursor| !cursor.is_blocked() || self.is_cut_short(cursor))
            });
            for (slot, stream) in waiting.iter_mut().zip(streams.clone()) {
                slot.take_if(|cursor| !self.advance(stream, cursor, &mut driver));
            }
        }
    }
}

impl<K: KernelLauncher> Replayable for Shared<K> {
    /// Even a bug of ours must not unwind: the caller's thread would end its borrows while the others still use
    /// them, and any other would leave the caller waiting.
    fn run_stream(&self, stream: StreamId) {
        let outcome = catching_panics(|| {
            if stream.index() > 0 {
                self.placement.join();
            }
            self.run_share(stream.index());
            Ok(())
        });
        if let Err(error) = outcome {
            self.fail(error, 0);
        }
        self.working.fetch_sub(1, Ordering::Release);
        self.signal.notify();
    }
}

/// Runs each kernel on the spot. Only a launch's cursors may drive one.
struct ThreadDriver<'a, K> {
    shared: &'a Shared<K>,
    launch: Launch,
    /// The step that each stream's launches belong to.
    steps: [u32; StreamSet::LIMIT],
    poisoner: Option<Poisoner>,
}

impl<K: KernelLauncher> ThreadDriver<'_, K> {
    /// Runs the launches that come next in one go, unless they are to be traced or may have to wait for a copy.
    fn launch_batch(&self, stream: StreamId, cursor: &mut Cursor<'_>) -> Result<()> {
        let (kernels, step) = (&self.shared.kernels, self.steps[stream.index()]);
        if self.launch.before_update.is_some()
            || self.launch.tracer.is_some()
            || kernels.status().is_abandoned(step)
        {
            return Ok(());
        }
        // SAFETY: as in `launch`, with no copy of the state under way.
        unsafe { kernels.launch_all(cursor.launches(), step) }
    }
}

impl<K: KernelLauncher> Driver for ThreadDriver<'_, K> {
    type Error = Error;

    #[inline]
    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        let (kernels, step) = (&self.shared.kernels, self.steps[stream.index()]);
        if kernels.status().is_abandoned(step) {
            return Ok(());
        }
        let plan = kernels.plan();
        if let Some(copied) = self.launch.before_update.take_if(|_| plan.updates_state(kernel)) {
            allow_reentry(|| copied.wait_ignoring_failure(None))?;
        }
        let start = self.launch.tracer.as_ref().map(|tracer| (tracer, tracer.epoch.elapsed()));
        // SAFETY: the caller of `Replayer::run` holds the buffers until every stream has stopped (1). Each stream has
        // one cursor, which keeps to the verified plan (2), and any copy of the state is over before it changes (3).
        unsafe {
            if let Some(poisoner) = &mut self.poisoner {
                poisoner.first_uses(plan, kernel).try_for_each(|buffer| kernels.poison(stream, buffer))?;
            }
            kernels.launch(stream, kernel, step, start.is_some() || self.poisoner.is_some())?;
        }
        if let Some((tracer, start)) = start {
            tracer.note(plan, stream, Action::Launch(kernel), start, tracer.epoch.elapsed());
        }
        Ok(())
    }

    fn record(&mut self, _: StreamId, _: EventId) -> Result<()> {
        self.shared.signal.notify();
        Ok(())
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<()> {
        self.steps[stream.index()] = step;
        Ok(())
    }

    fn has_ended(&mut self, _: StreamId) -> Result<bool> {
        Ok(self.shared.kernels.status().has_data_ended())
    }

    fn trace(&mut self, stream: StreamId, point: TracePoint) -> Result<()> {
        if let Some(tracer) = &self.launch.tracer {
            let now = tracer.epoch.elapsed();
            tracer.note(self.shared.kernels.plan(), stream, Action::Trace(point), now, now);
        }
        Ok(())
    }
}
