//! The simulator's driver calls. Those that wait, query or yield also do the work whose turn has come.

use std::collections::VecDeque;
use std::time::Duration;

use anabranch_core::sim::{Goal, Interleaving, SimError, Turn};
use anabranch_core::{Capability, DeviceInfo, Handle};

use super::runner::SimRunner;
use super::state::{Core, State, declare, describe, nanoseconds};
use crate::compile::LinkedPlan;
use crate::device::backend::{
    Backend, BackendOptions, DeviceId, EventHandle, MemoryHandle, Observer, PlanRunner, Progress, Properties,
    Request, StreamHandle, Streams, Wait,
};
use crate::device::work::WorkLabel;
use crate::device::{DeviceKind, EventFlags, Reservation, StreamFlags};
use crate::error::{Error, Result};
use crate::sync::{Mutex, lock};
use crate::targets::Target;

pub(super) struct Sim {
    properties: Properties,
    /// Locked while work runs, so that only one piece ever does.
    run_lock: Mutex<()>,
    /// Never held while work runs or is dropped, so a thread that holds a container's lock can always take it.
    state: Mutex<State>,
    /// Streams that work has dropped.
    dropped: Mutex<VecDeque<StreamHandle>>,
}

impl Sim {
    pub fn new(interleaving: Interleaving, stream_limit: usize) -> Self {
        let properties = Properties {
            id: DeviceId::unique(),
            kind: DeviceKind::Simulator,
            name: "sim".to_owned(),
            description: format!("a simulator with a virtual clock, {interleaving}"),
            default_streams: stream_limit.min(4),
            stream_limit,
            event_limit: 1 << 16,
            in_flight_limit: 1,
        };
        let state = Mutex::new(State::new(interleaving));
        Self { properties, run_lock: Mutex::default(), state, dropped: Mutex::default() }
    }

    pub fn with_core<T>(&self, look: impl FnOnce(&mut Core) -> T) -> T {
        look(&mut lock(&self.state).core)
    }

    /// Fails with a failure that a dropped stream took with it.
    pub fn check_all_reported(&self) -> Result<()> {
        let state = lock(&self.state);
        let lost = state.final_failures.iter().find(|failure| !state.reported.contains(&failure.to_string()));
        lost.cloned().map_or(Ok(()), Err)
    }

    fn call<T>(&self, call: impl FnOnce(&mut State) -> Result<T, SimError<WorkLabel>>) -> Result<T> {
        call(&mut lock(&self.state)).map_err(describe)
    }

    /// Makes `calls` under the run lock, and then destroys the streams that their work has dropped.
    fn exclusively<T>(&self, calls: impl FnOnce() -> T) -> T {
        let _run_lock = lock(&self.run_lock);
        self.properties.id.enter(|| {
            let outcome = calls();
            for stream in std::iter::from_fn(|| lock(&self.dropped).pop_front()) {
                _ = self.destroy(stream);
            }
            outcome
        })
    }

    /// Makes a call that gives operations their turns, and does their work. It needs the run lock.
    fn advance<T>(&self, call: impl FnOnce(&mut Core, &mut dyn FnMut(Turn<WorkLabel>)) -> T) -> T {
        let outcome = lock(&self.state).noting_turns(call);
        for (task, stream, failure, time) in std::iter::from_fn(|| lock(&self.state).next_due()) {
            let failure = task.run(failure, || time);
            lock(&self.state).queue(stream).failure = failure;
        }
        outcome
    }

    fn destroy(&self, stream: StreamHandle) -> Result<()> {
        let destroyed = self.advance(|core, run| core.destroy_stream(Handle::from_bits(stream.0), run));
        let mut state = lock(&self.state);
        let queue = state.queues.remove(&stream);
        let failure = queue.as_ref().and_then(|queue| queue.failure.clone());
        state.final_failures.extend(failure.clone());
        drop(state);
        destroyed.map_err(describe).and(failure.map_or(Ok(()), Err))
    }

    /// Waits for `goal`, and once it is reached, gives the `outcome` of the work before it.
    fn sync(&self, goal: Goal, wait: Wait, outcome: impl FnOnce(&mut State) -> Progress) -> Result<Progress> {
        self.exclusively(|| {
            let is_reached = self.advance(|core, run| match wait {
                Wait::Poll => core.query(goal, run).map(|reached| reached.is_some()),
                Wait::Block(timeout) => core.sync(goal, timeout.map(nanoseconds), run).map(|()| true),
            });
            match is_reached {
                Ok(true) => (),
                Ok(false) | Err(SimError::Timeout) => return Ok(Progress::Pending),
                Err(error) => return Err(describe(error)),
            }
            let progress = outcome(&mut lock(&self.state));
            if let Progress::Done(Some(failure)) = &progress {
                self.mark_error_reported(failure);
            }
            Ok(progress)
        })
    }
}

impl Backend for Sim {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn info(&self) -> Result<DeviceInfo> {
        let info = DeviceInfo::new("simulator", 132, 1024)
            .with_capability(Capability::new(9, 0))
            .with_shared_memory_bytes(48 << 10)
            .with_grid_limits([i32::MAX as u32, 65_535, 65_535]);
        self.call(|State { core, info: cache, .. }| cache.get_or_query(0, || core.call().map(|()| info)))
    }

    fn streams(&self) -> &dyn Streams {
        self
    }

    fn allocate(&self, _: usize) -> Result<MemoryHandle> {
        self.call(|state| state.core.allocate(1)).map(|memory| MemoryHandle(memory.to_bits()))
    }

    fn free(&self, memory: MemoryHandle) -> Result<()> {
        self.call(|state| state.core.free(Handle::from_bits(memory.0)))
    }

    fn target(&self, _: BackendOptions) -> Result<Target> {
        Ok(Target::Reference)
    }

    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        _: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>> {
        Ok(Box::new(SimRunner::new(streams, plan)?))
    }

    fn observer(&self) -> Option<&dyn Observer> {
        Some(self)
    }
}

impl Streams for Sim {
    /// As on Ascend, this is two driver calls: the second makes the stream stop at its first failure.
    fn create_stream(&self, _: i32, _: StreamFlags) -> Result<StreamHandle> {
        let stream = StreamHandle(self.call(|state| state.core.create_stream())?.to_bits());
        self.call(|state| state.core.call()).inspect_err(|_| _ = self.destroy_stream(stream))?;
        Ok(stream)
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        if self.properties.id.is_current() {
            lock(&self.dropped).push_back(stream);
            return Ok(());
        }
        self.exclusively(|| self.destroy(stream))
    }

    fn drain(&self, stream: StreamHandle) -> Result<()> {
        self.sync_stream(stream, Wait::Block(None))?.into_done().map(drop)
    }

    fn create_event(&self, _: EventFlags) -> Result<EventHandle> {
        self.call(|state| state.core.create_event()).map(|event| EventHandle(event.to_bits()))
    }

    fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.call(|state| {
            state.events.remove(&event);
            state.core.destroy_event(Handle::from_bits(event.0))
        })
    }

    fn submit(&self, stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()> {
        let mut state = lock(&self.state);
        state.submit_to_core(stream, &label, &request).map_err(describe)?;
        state.push_task(stream, label, request);
        Ok(())
    }

    fn sync_stream(&self, stream: StreamHandle, wait: Wait) -> Result<Progress> {
        let goal = Goal::Stream(Handle::from_bits(stream.0));
        self.sync(goal, wait, |state| Progress::Done(state.queue(stream).failure.clone()))
    }

    fn sync_event(&self, event: EventHandle, wait: Wait) -> Result<Progress> {
        self.sync(Goal::Event(Handle::from_bits(event.0)), wait, |state| state.event(event).latest.progress())
    }

    fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let time = |event| self.call(|state| state.core.call().map(|()| state.event(event).latest.time()));
        Ok(time(start)?.zip(time(end)?).map(|(start, end)| end.saturating_sub(start)))
    }

    fn clear_failure(&self, stream: StreamHandle) -> Result<()> {
        self.call(|state| state.core.call().map(|()| state.queue(stream).failure = None))
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.with_core(|core| core.now()))
    }
}

impl Observer for Sim {
    fn yield_now(&self) {
        self.exclusively(|| self.advance(|core, run| core.drift(run)));
    }

    fn check_host_access(&self, memory: MemoryHandle, label: WorkLabel, is_write: bool) -> Result<()> {
        self.call(|state| state.core.touch(label, declare(memory, is_write)))
    }

    fn mark_error_reported(&self, error: &Error) {
        lock(&self.state).reported.insert(error.to_string());
    }
}
