//! A stream's thread, and the queue that it works through.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anabranch_core::StreamId;

use crate::device::StreamFlags;
use crate::device::backend::Progress;
use crate::device::host::Task;
use crate::device::work::{Work, WorkKind};
use crate::error::Error;
use crate::signal::Signal;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Mutex, lock, thread};

/// A loaded plan, of which a worker runs one stream.
pub(in crate::device) trait Replayable: Send + Sync {
    /// This never unwinds.
    fn run_stream(&self, stream: StreamId);
}

enum Entry {
    Task(Task),
    /// Unlike a task, this is queued without allocating.
    Replay(Arc<dyn Replayable>, StreamId),
}

pub(in crate::device) struct Worker {
    queue: Mutex<VecDeque<Entry>>,
    failure: Mutex<Option<Error>>,
    /// The thread's start counts as the first entry, so that [`sync`](Self::sync) waits for that too.
    submitted: AtomicU64,
    completed: AtomicU64,
    is_closing: AtomicBool,
    arrival: Signal,
    completion: Signal,
    /// What records are timed from.
    epoch: Instant,
}

impl Worker {
    pub fn new(flags: StreamFlags, epoch: Instant) -> Self {
        Self {
            epoch,
            queue: Mutex::new(VecDeque::with_capacity(4)),
            failure: Mutex::new(None),
            submitted: AtomicU64::new(1),
            completed: AtomicU64::new(0),
            is_closing: AtomicBool::new(false),
            arrival: Signal::new(flags.contains(StreamFlags::FAST_LAUNCH)),
            completion: Signal::new(flags.contains(StreamFlags::FAST_SYNC)),
        }
    }

    pub fn push_task(&self, task: Task) {
        self.push(Entry::Task(task));
    }

    pub fn push_replay(&self, plan: Arc<dyn Replayable>, stream: StreamId) {
        self.push(Entry::Replay(plan, stream));
    }

    fn push(&self, entry: Entry) {
        let mut queue = lock(&self.queue);
        queue.push_back(entry);
        self.submitted.fetch_add(1, Ordering::Release);
        drop(queue);
        self.arrival.notify();
    }

    /// Runs an instant task on the calling thread if the worker is idle. Nothing else may add a task meanwhile.
    pub fn run_or_push(&self, task: Task) {
        let is_idle = self.completed.load(Ordering::Acquire) == self.submitted.load(Ordering::Acquire);
        if is_idle && task.is_instant() { self.run(task) } else { self.push_task(task) }
    }

    /// Waits until `deadline` for all that has been pushed so far.
    pub fn sync(&self, deadline: Option<Instant>) -> Progress {
        let goal = self.submitted.load(Ordering::Acquire);
        let is_done = self.completion.wait_for(deadline, || self.completed.load(Ordering::Acquire) >= goal);
        if is_done { Progress::Done(lock(&self.failure).clone()) } else { Progress::Pending }
    }

    pub fn take_failure(&self) -> Option<Error> {
        lock(&self.failure).take()
    }

    /// Lets the thread end once the queue is empty.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Release);
        self.arrival.notify();
    }

    /// The thread's whole life.
    pub fn serve(&self) {
        for done in 1.. {
            self.completed.store(done, Ordering::Release);
            self.completion.notify();
            self.arrival.wait_until(|| {
                self.submitted.load(Ordering::Acquire) > done || self.is_closing.load(Ordering::Acquire)
            });
            let entry = lock(&self.queue).pop_front();
            match entry {
                Some(Entry::Task(task)) => self.run(task),
                Some(Entry::Replay(plan, stream)) => plan.run_stream(stream),
                None => return,
            }
        }
    }

    fn run(&self, task: Task) {
        let before = lock(&self.failure).clone();
        match &task {
            Task::Wait { record, .. } => _ = record.sync(None),
            Task::Work(_, Work { kind: WorkKind::Pause(duration), .. }) if before.is_none() => {
                thread::sleep(*duration)
            }
            _ => (),
        }
        let had_failed = before.is_some();
        if let Some(failure) = task.run(before, || self.epoch.elapsed()).filter(|_| !had_failed) {
            *lock(&self.failure) = Some(failure);
        }
    }
}
