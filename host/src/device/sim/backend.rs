//! Keeps the work that the core's simulator knows only by its labels, and does it when its turn comes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::sim::{Goal, Interleaving, SimError, Simulator, Turn, Use};
use anabranch_core::{Capability, DeviceInfo, Fixed, Handle, InfoCache, Region};

use crate::device::backend::{Backend, Identity, Loaded, Progress, Raw, Request, Resource};
use crate::device::hosted::Code;
use crate::device::hosted::{Records, Task};
use crate::device::work::{Body, Label, Work};
use crate::device::{Device, EventFlags, StreamFlags};
use crate::error::{Error, ErrorKind, Result, failure};
use crate::heap::Heap;
use crate::model::Program;
use crate::plan::{KernelGraph, Plan};
use crate::sync::{Mutex, lock};

pub(super) type Core = Simulator<Label, Heap>;

/// On the virtual clock, an operation takes this long, and a nanosecond for each so many bytes that it uses.
const LAUNCH_TIME: Duration = Duration::from_micros(1);
const BYTES_PER_NANOSECOND: u64 = 16;

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    failure: Option<Error>,
}

#[derive(Default)]
struct Queues(HashMap<Raw, Queue>);

impl Queues {
    fn run(&mut self) -> impl FnMut(Turn<Label>) {
        |turn| {
            let queue = self.0.entry(turn.stream.to_bits()).or_default();
            if let Some(task) = queue.tasks.pop_front() {
                queue.failure = task.run(queue.failure.take(), || Duration::from_nanos(turn.finish));
            }
        }
    }

    /// Ends all work after the device has halted, so that callbacks hear of it and tensors are let go.
    fn abandon(&mut self, cause: &Error) {
        let mut queues: Vec<_> = self.0.iter_mut().collect();
        queues.sort_by_key(|&(&stream, _)| stream);
        for task in queues.into_iter().flat_map(|(_, queue)| queue.tasks.drain(..)) {
            task.run(Some(cause.clone()), Duration::default);
        }
    }
}

struct State {
    core: Core,
    queues: Queues,
    events: HashMap<Raw, Records>,
    info: InfoCache<Fixed<1>>,
}

pub(super) struct Sim {
    interleaving: Interleaving,
    stream_limit: usize,
    /// Held while work runs, so that only one piece ever does.
    state: Mutex<State>,
    /// What that work has dropped.
    dropped: Mutex<VecDeque<Resource>>,
}

pub(super) fn describe(error: SimError<Label>) -> Error {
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

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn duration_of(work: &Work) -> Duration {
    let bytes: u64 = work.uses().map(|(tensor, _)| tensor.ty().bytes() as u64).sum();
    match work.body {
        Body::Pause(duration) | Body::Planned(duration, _) => duration,
        _ => LAUNCH_TIME + Duration::from_nanos(bytes / BYTES_PER_NANOSECOND),
    }
}

/// Work uses the whole of a tensor, which to the simulator is therefore one byte.
fn declare(memory: Raw, is_write: bool) -> Use {
    (if is_write { Use::write } else { Use::read })(Handle::from_bits(memory), Region::new(0, 1))
}

fn goal(resource: Resource) -> Goal {
    match resource {
        Resource::Event(event) => Goal::Event(Handle::from_bits(event)),
        _ => Goal::Stream(Handle::from_bits(resource.raw())),
    }
}

impl State {
    fn release(&mut self, resource: Resource) -> Result<Option<Error>, SimError<Label>> {
        match resource {
            Resource::Stream(stream) => {
                let destroyed = self.core.destroy_stream(Handle::from_bits(stream), self.queues.run());
                self.abandon_if_halted();
                let failure = self.queues.0.remove(&stream).and_then(|queue| queue.failure);
                destroyed.map(|()| failure)
            }
            Resource::Event(event) => {
                self.events.remove(&event);
                self.core.destroy_event(Handle::from_bits(event)).map(|()| None)
            }
            Resource::Memory(memory) => self.core.free(Handle::from_bits(memory)).map(|()| None),
        }
    }

    fn abandon_if_halted(&mut self) {
        if let Some(halt) = self.core.halt() {
            self.queues.abandon(&describe(halt.clone()));
        }
    }

    fn submit(&mut self, stream: Raw, label: Label, request: Request) -> Result<(), SimError<Label>> {
        let lane = Handle::from_bits(stream);
        let task = match request {
            Request::Work(work) => {
                let uses = work.uses().map(|(tensor, is_write)| declare(tensor.raw(), is_write));
                self.core.launch(lane, label.clone(), nanoseconds(duration_of(&work)), uses)?;
                Task::Work(label, work)
            }
            Request::Record(event) => {
                self.core.record(lane, label, Handle::from_bits(event))?;
                self.records(event).record()
            }
            Request::Wait { event, shares_failure } => {
                self.core.wait(lane, label, Handle::from_bits(event))?;
                self.records(event).wait(shares_failure)
            }
        };
        self.queues.0.entry(stream).or_default().tasks.push_back(task);
        Ok(())
    }

    fn records(&mut self, event: Raw) -> &mut Records {
        self.events.entry(event).or_insert_with(|| Records::new(false))
    }

    /// How a stream or an event that has been reached ended.
    fn outcome(&mut self, resource: Resource) -> Progress {
        match resource {
            Resource::Event(event) => self.records(event).latest.progress(),
            _ => Progress::after(self.queues.0.entry(resource.raw()).or_default().failure.clone()),
        }
    }
}

impl Sim {
    pub fn new(interleaving: Interleaving, stream_limit: usize) -> Self {
        let state = State {
            core: Core::new(interleaving),
            queues: Queues::default(),
            events: HashMap::new(),
            info: InfoCache::new(),
        };
        Self { interleaving, stream_limit, state: Mutex::new(state), dropped: Mutex::default() }
    }

    pub fn with_core<T>(&self, look: impl FnOnce(&mut Core) -> T) -> T {
        assert!(!Identity::of(self).is_employer(), "a kernel or callback cannot look at its own simulator");
        look(&mut lock(&self.state).core)
    }

    fn enter<T>(&self, call: impl FnOnce(&mut State) -> Result<T, SimError<Label>>) -> Result<T> {
        let mut state = lock(&self.state);
        Identity::of(self).employ(|| {
            let outcome = call(&mut state);
            state.abandon_if_halted();
            while let Some(resource) = self.next_dropped() {
                _ = state.release(resource);
                state.abandon_if_halted();
            }
            outcome.map_err(describe)
        })
    }

    fn next_dropped(&self) -> Option<Resource> {
        lock(&self.dropped).pop_front()
    }
}

impl Backend for Sim {
    fn name(&self) -> String {
        "sim".to_owned()
    }

    fn description(&self) -> String {
        format!("a simulator with a virtual clock, {}", self.interleaving)
    }

    fn default_streams(&self) -> usize {
        self.stream_limit.min(4)
    }

    fn stream_limit(&self) -> usize {
        self.stream_limit
    }

    fn event_limit(&self) -> usize {
        1 << 16
    }

    fn info(&self) -> Result<DeviceInfo> {
        let info = DeviceInfo::new("simulator", 132, 1024)
            .with_capability(Capability::new(9, 0))
            .with_shared_memory_bytes(48 << 10)
            .with_grid_limits([i32::MAX as u32, 65_535, 65_535]);
        self.enter(|State { core, info: cache, .. }| cache.get_or_query(0, || core.call().map(|()| info)))
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.with_core(|core| core.now()))
    }

    fn create_stream(&self, _: i32, _: StreamFlags) -> Result<Raw> {
        self.enter(|state| state.core.create_stream()).map(Handle::to_bits)
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        self.enter(|state| state.core.call())
    }

    fn create_event(&self, _: EventFlags) -> Result<Raw> {
        self.enter(|state| state.core.create_event()).map(Handle::to_bits)
    }

    fn allocate(&self, _: usize) -> Result<Raw> {
        self.enter(|state| state.core.allocate(1)).map(Handle::to_bits)
    }

    fn release(&self, resource: Resource) -> Result<()> {
        if Identity::of(self).is_employer() {
            lock(&self.dropped).push_back(resource);
            return Ok(());
        }
        self.enter(|state| state.release(resource))?.map_or(Ok(()), Err)
    }

    fn submit(&self, stream: Raw, label: Label, request: Request) -> Result<()> {
        self.enter(|state| state.submit(stream, label, request))
    }

    fn breathe(&self) {
        _ = self.enter(|State { core, queues, .. }| {
            core.drift(queues.run());
            Ok(())
        });
    }

    fn touch(&self, memory: Raw, label: Label, is_write: bool) -> Result<()> {
        self.enter(|state| state.core.touch(label, declare(memory, is_write)))
    }

    fn query(&self, resource: Resource) -> Result<Progress> {
        self.enter(|state| {
            let reached = state.core.query(goal(resource), state.queues.run())?;
            Ok(reached.map_or(Progress::Pending, |_| state.outcome(resource)))
        })
    }

    fn sync(&self, resource: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.enter(|state| {
            let synced = state.core.sync(goal(resource), timeout.map(nanoseconds), state.queues.run());
            match synced {
                Err(SimError::Timeout) => Ok(Progress::Pending),
                _ => synced.map(|()| state.outcome(resource)),
            }
        })
    }

    fn time_of(&self, event: Raw) -> Result<Option<Duration>> {
        self.enter(|state| state.core.call().map(|()| state.records(event).latest.time()))
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.enter(|state| {
            state.core.call().map(|()| state.queues.0.entry(stream).or_default().failure = None)
        })
    }

    fn lower(&self, program: &Program, _: usize) -> Result<(KernelGraph, Code)> {
        super::lower::lower(program)
    }

    fn load(&self, device: &Device, plan: Arc<Plan>, code: Code) -> Result<Box<dyn Loaded>> {
        Ok(Box::new(super::replay::Replayer::new(device, plan, code)?))
    }
}
