//! The core's simulator, with the work that it knows only by its labels.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use anabranch_core::sim::{Interleaving, SimError, Simulator, Turn, Use};
use anabranch_core::{Fixed, Handle, InfoCache, Region};

use crate::device::backend::{EventHandle, MemoryHandle, Request, StreamHandle};
use crate::device::host::{HostEvent, Task};
use crate::device::work::{Work, WorkKind, WorkLabel};
use crate::error::{Error, ErrorKind, failure};
use crate::heap::Heap;

pub(super) type Core = Simulator<WorkLabel, Heap>;

/// On the virtual clock, an operation takes this long, and a nanosecond for each so many bytes that it uses.
const LAUNCH_TIME: Duration = Duration::from_micros(1);
const BYTES_PER_NANOSECOND: u64 = 16;

#[derive(Default)]
pub(super) struct Queue {
    tasks: VecDeque<Task>,
    pub failure: Option<Error>,
}

pub(super) struct State {
    pub core: Core,
    pub info: InfoCache<Fixed<1>>,
    pub queues: BTreeMap<StreamHandle, Queue>,
    pub events: HashMap<EventHandle, HostEvent>,
    /// The streams whose next tasks have had their turns, in order, with when each ends.
    pub turns: VecDeque<(StreamHandle, Duration)>,
    /// The failures that the host has been told of.
    pub reported: HashSet<String>,
    /// Those that streams still had when they were destroyed.
    pub final_failures: Vec<Error>,
}

pub(super) fn describe(error: SimError<WorkLabel>) -> Error {
    match error {
        SimError::Race { first, second, .. } => {
            failure!(
                Race,
                "race: {first} and {second} use one tensor, at least one writes it, and no wait orders them"
            )
        }
        SimError::Deadlock { .. } | SimError::NeverRecorded { .. } => Error::new(ErrorKind::Deadlock, error),
        SimError::InUse => Error::new(ErrorKind::Busy, error),
        _ => Error::new(ErrorKind::Device, error),
    }
}

pub(super) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Work uses the whole of a tensor, which to the simulator is therefore one byte.
pub(super) fn declare(memory: MemoryHandle, is_write: bool) -> Use {
    (if is_write { Use::write } else { Use::read })(Handle::from_bits(memory.0), Region::new(0, 1))
}

fn duration_of(work: &Work) -> Duration {
    let bytes: u64 = work.claims.uses().map(|(tensor, _)| tensor.ty().bytes() as u64).sum();
    match work.kind {
        WorkKind::Pause(duration) | WorkKind::Planned(duration, _) => duration,
        _ => LAUNCH_TIME + Duration::from_nanos(bytes / BYTES_PER_NANOSECOND),
    }
}

impl State {
    pub fn new(interleaving: Interleaving) -> Self {
        Self {
            core: Core::new(interleaving),
            info: InfoCache::new(),
            queues: BTreeMap::new(),
            events: HashMap::new(),
            turns: VecDeque::new(),
            reported: HashSet::new(),
            final_failures: Vec::new(),
        }
    }

    /// Makes a call in which operations can have their turns, and notes those.
    pub fn noting_turns<T>(
        &mut self,
        call: impl FnOnce(&mut Core, &mut dyn FnMut(Turn<WorkLabel>)) -> T,
    ) -> T {
        call(&mut self.core, &mut |turn| {
            self.turns.push_back((StreamHandle(turn.stream.to_bits()), Duration::from_nanos(turn.finish)))
        })
    }

    /// The next task to do, with its stream, that stream's failure, and the time. Once the device has halted, every
    /// task is due, so that callbacks are told and tensors are let go.
    pub fn next_due(&mut self) -> Option<(Task, StreamHandle, Option<Error>, Duration)> {
        if let Some((stream, time)) = self.turns.pop_front() {
            let queue = self.queue(stream);
            return Some((queue.tasks.pop_front()?, stream, queue.failure.clone(), time));
        }
        let cause = describe(self.core.halt()?.clone());
        let (task, stream) =
            self.queues.iter_mut().find_map(|(&stream, queue)| Some((queue.tasks.pop_front()?, stream)))?;
        Some((task, stream, Some(cause), Duration::ZERO))
    }

    pub fn submit_to_core(
        &mut self,
        stream: StreamHandle,
        label: &WorkLabel,
        request: &Request,
    ) -> Result<(), SimError<WorkLabel>> {
        let (stream, label) = (Handle::from_bits(stream.0), label.clone());
        match request {
            Request::Work(work) => {
                let uses = work.claims.uses().map(|(tensor, is_write)| declare(tensor.handle(), is_write));
                self.core.launch(stream, label, nanoseconds(duration_of(work)), uses)
            }
            &Request::Record(event) => self.core.record(stream, label, Handle::from_bits(event.0)),
            &Request::Wait { event, .. } => self.core.wait(stream, label, Handle::from_bits(event.0)),
        }
    }

    /// Queues the task for a request that the core has taken.
    pub fn push_task(&mut self, stream: StreamHandle, label: WorkLabel, request: Request) {
        let task = match request {
            Request::Work(work) => Task::Work(label, work),
            Request::Record(event) => self.event(event).record(),
            Request::Wait { event, shares_failure } => self.event(event).wait(shares_failure),
        };
        self.queue(stream).tasks.push_back(task);
    }

    pub fn queue(&mut self, stream: StreamHandle) -> &mut Queue {
        self.queues.entry(stream).or_default()
    }

    pub fn event(&mut self, event: EventHandle) -> &mut HostEvent {
        self.events.entry(event).or_insert_with(|| HostEvent::new(false))
    }
}
