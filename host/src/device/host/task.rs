//! One entry of a stream's queue, and how a failure spreads from it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::TensorLocks;
use crate::device::DeviceTensor;
use crate::device::backend::Progress;
use crate::device::tensor::Claims;
use crate::device::work::{Work, WorkKind, WorkLabel};
use crate::error::{Context, Error, Result, catching_panics};
use crate::signal::Signal;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use crate::tensor::{View, ViewMut};

/// One record of an event. Waits hold the record that they were bound to, so later ones do not move them.
pub(in crate::device) struct EventRecord {
    /// When it was reached, and the failure before it.
    outcome: Mutex<Option<(Duration, Option<Error>)>>,
    is_reached: AtomicBool,
    signal: Signal,
}

impl EventRecord {
    fn new(spins: bool) -> Arc<Self> {
        Arc::new(Self {
            outcome: Mutex::new(None),
            is_reached: AtomicBool::new(false),
            signal: Signal::new(spins),
        })
    }

    pub fn reach(&self, time: Duration, failure: Option<Error>) {
        *lock(&self.outcome) = Some((time, failure));
        self.is_reached.store(true, Ordering::Release);
        self.signal.notify();
    }

    pub fn sync(&self, deadline: Option<Instant>) -> Progress {
        self.signal.wait_for(deadline, || self.is_reached.load(Ordering::Acquire));
        self.progress()
    }

    pub fn progress(&self) -> Progress {
        match &*lock(&self.outcome) {
            Some((_, failure)) => Progress::Done(failure.clone()),
            None => Progress::Pending,
        }
    }

    pub fn time(&self) -> Option<Duration> {
        lock(&self.outcome).as_ref().map(|&(time, _)| time)
    }
}

/// An event: its latest record, or before there is one, the first to come.
pub(in crate::device) struct HostEvent {
    pub latest: Arc<EventRecord>,
    pub is_recorded: bool,
    spins: bool,
}

impl HostEvent {
    pub fn new(spins: bool) -> Self {
        Self { latest: EventRecord::new(spins), is_recorded: false, spins }
    }

    pub fn record(&mut self) -> Task {
        if std::mem::replace(&mut self.is_recorded, true) {
            self.latest = EventRecord::new(self.spins);
        }
        Task::Record(Arc::clone(&self.latest))
    }

    pub fn wait(&self, shares_failure: bool) -> Task {
        Task::Wait { record: Arc::clone(&self.latest), shares_failure }
    }

    /// Fails the waits for a first record, which is taken not to come.
    pub fn abandon(&mut self, cause: Error) {
        std::mem::replace(&mut self.latest, EventRecord::new(self.spins)).reach(Duration::ZERO, Some(cause));
    }
}

pub(in crate::device) enum Task {
    Work(WorkLabel, Work),
    Record(Arc<EventRecord>),
    Wait { record: Arc<EventRecord>, shares_failure: bool },
}

impl Task {
    /// Whether it takes no time, and runs none of the user's code.
    pub fn is_instant(&self) -> bool {
        match self {
            Self::Work(_, work) => matches!(work.kind, WorkKind::Driver { is_instant: true, .. }),
            Self::Record(_) => true,
            Self::Wait { record, .. } => record.is_reached.load(Ordering::Acquire),
        }
    }

    /// Does the task at time `now`, once whatever it waits or pauses for is over. Takes the stream's first failure,
    /// and returns what that is afterwards. This never unwinds.
    pub fn run(self, failure: Option<Error>, now: impl FnOnce() -> Duration) -> Option<Error> {
        match self {
            Self::Record(record) => record.reach(now(), failure.clone()),
            Self::Wait { record, shares_failure: true } => {
                return failure.or(record.progress().into_done().err());
            }
            Self::Wait { .. } => (),
            Self::Work(label, work) => {
                let outcome = catching_panics(|| dispatch(work, failure.as_ref(), now)).context(|| label);
                return failure.or(outcome.err());
            }
        }
        failure
    }
}

fn dispatch(work: Work, failure: Option<&Error>, now: impl FnOnce() -> Duration) -> Result<()> {
    match work.kind {
        WorkKind::Callback(callback) => callback(failure.cloned().map_or(Ok(()), Err)),
        WorkKind::Planned(_, command) => command(now()),
        WorkKind::Driver { calls, .. } => calls(failure)?,
        WorkKind::Pause(_) => (),
        _ if failure.is_some() => (),
        _ => perform(work)?,
    }
    Ok(())
}

/// Does a copy or a kernel. Only an upload or a download may use a device's own memory.
pub(in crate::device) fn perform(Work { claims, kind }: Work) -> Result<()> {
    match kind {
        WorkKind::Download(receive) => {
            claims.reads().iter().map(DeviceTensor::copy_to_host).collect::<Result<_>>().map(receive)
        }
        WorkKind::Upload(source) => claims.writes()[0].fill(source.bytes()),
        WorkKind::Concat(is_copied) => {
            concat(&claims, &is_copied);
            Ok(())
        }
        WorkKind::Kernel(kernel) => {
            let mut locks = TensorLocks::take(claims.uses());
            let (read, written) = locks.bytes();
            let reads =
                claims.reads().iter().map(|tensor| View::from_slice(tensor.ty().dtype(), read(tensor)));
            let writes = claims.writes().iter().map(|tensor| tensor.ty().dtype()).zip(written);
            kernel(reads.collect(), writes.map(|(dtype, bytes)| ViewMut::from_slice(dtype, bytes)).collect())
        }
        _ => unreachable!("no other work is left to the host"),
    }
}

fn concat(claims: &Claims, is_copied: &[bool]) {
    let mut locks = TensorLocks::take(claims.uses());
    let (read, mut written) = locks.bytes();
    let Some(target) = written.next().filter(|target| !target.is_empty()) else { return };
    let mut sources = claims.reads().iter().map(read);
    for (part, &is_copied) in target.chunks_exact_mut(target.len() / is_copied.len()).zip(is_copied) {
        match is_copied.then(|| sources.next()).flatten() {
            Some(source) => part.copy_from_slice(source),
            None => part.fill(0),
        }
    }
}
