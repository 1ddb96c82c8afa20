//! The simulator's driver calls. Those that wait, query or breathe also do the work whose turn has come.

use std::collections::VecDeque;
use std::time::Duration;

use anabranch_core::sim::{Interleaving, SimError, Turn};
use anabranch_core::{Capability, DeviceInfo, Handle};

use super::state::{Core, State, declare, describe, goal, nanoseconds};
use crate::compile::LinkedPlan;
use crate::device::backend::{
    Backend, BackendOptions, DeviceId, PlanRunner, Progress, Raw, Request, Resource,
};
use crate::device::work::WorkLabel;
use crate::device::{EventFlags, Reservation, StreamFlags};
use crate::error::{Error, Result};
use crate::sync::{Mutex, lock};
use crate::targets::Target;

pub(super) struct Sim {
    interleaving: Interleaving,
    stream_limit: usize,
    /// Held while work runs, so that only one piece ever does.
    floor: Mutex<()>,
    /// Never held while work runs or is dropped, so a thread that holds a container's lock can always take it.
    state: Mutex<State>,
    /// Streams that work has dropped.
    dropped: Mutex<VecDeque<Raw>>,
}

impl Sim {
    pub fn new(interleaving: Interleaving, stream_limit: usize) -> Self {
        let (floor, dropped) = Default::default();
        Self { interleaving, stream_limit, floor, state: Mutex::new(State::new(interleaving)), dropped }
    }

    pub fn with_core<T>(&self, look: impl FnOnce(&mut Core) -> T) -> T {
        look(&mut lock(&self.state).core)
    }

    /// Fails with a failure that a dropped stream took with it.
    pub fn check_all_heard(&self) -> Result<()> {
        let state = lock(&self.state);
        state
            .buried
            .iter()
            .find(|failure| !state.heard.contains(&failure.to_string()))
            .cloned()
            .map_or(Ok(()), Err)
    }

    fn call<T>(&self, call: impl FnOnce(&mut State) -> Result<T, SimError<WorkLabel>>) -> Result<T> {
        call(&mut lock(&self.state)).map_err(describe)
    }

    /// Does `calls` with the floor, and then destroys the streams that their work has dropped.
    fn with_floor<T>(&self, calls: impl FnOnce() -> T) -> T {
        let _floor = lock(&self.floor);
        DeviceId::of(self).enter(|| {
            let outcome = calls();
            std::iter::from_fn(|| lock(&self.dropped).pop_front())
                .for_each(|stream| _ = self.destroy(stream));
            outcome
        })
    }

    /// Makes a call that gives operations their turns, and does their work. It needs the floor.
    fn advance<T>(&self, call: impl FnOnce(&mut Core, &mut dyn FnMut(Turn<WorkLabel>)) -> T) -> T {
        let outcome = lock(&self.state).noting_turns(call);
        for (task, stream, failure, time) in std::iter::from_fn(|| lock(&self.state).next_due()) {
            let failure = task.run(failure, || time);
            lock(&self.state).queue(stream).failure = failure;
        }
        outcome
    }

    fn destroy(&self, stream: Raw) -> Result<()> {
        let destroyed = self.advance(|core, run| core.destroy_stream(Handle::from_bits(stream), run));
        let mut state = lock(&self.state);
        let queue = state.queues.remove(&stream);
        let failure = queue.as_ref().and_then(|queue| queue.failure.clone());
        state.buried.extend(failure.clone());
        drop(state);
        destroyed.map_err(describe).and(failure.map_or(Ok(()), Err))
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
        self.call(|State { core, info: cache, .. }| cache.get_or_query(0, || core.call().map(|()| info)))
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.with_core(|core| core.now()))
    }

    fn create_stream(&self, _: i32, _: StreamFlags) -> Result<Raw> {
        self.call(|state| state.core.create_stream()).map(Handle::to_bits)
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        self.call(|state| state.core.call())
    }

    fn create_event(&self, _: EventFlags) -> Result<Raw> {
        self.call(|state| state.core.create_event()).map(Handle::to_bits)
    }

    fn allocate(&self, _: usize) -> Result<Raw> {
        self.call(|state| state.core.allocate(1)).map(Handle::to_bits)
    }

    fn release(&self, resource: Resource) -> Result<()> {
        match resource {
            Resource::Stream(stream) if DeviceId::of(self).is_current() => {
                lock(&self.dropped).push_back(stream);
                Ok(())
            }
            Resource::Stream(stream) => self.with_floor(|| self.destroy(stream)),
            Resource::Event(event) => self.call(|state| {
                state.events.remove(&event);
                state.core.destroy_event(Handle::from_bits(event))
            }),
            Resource::Memory(memory) => self.call(|state| state.core.free(Handle::from_bits(memory))),
        }
    }

    fn submit(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()> {
        let mut state = lock(&self.state);
        state.announce(stream, &label, &request).map_err(describe)?;
        state.keep(stream, label, request);
        Ok(())
    }

    fn yield_now(&self) {
        self.with_floor(|| self.advance(|core, run| core.drift(run)));
    }

    fn mark_error_reported(&self, failure: &Error) {
        lock(&self.state).heard.insert(failure.to_string());
    }

    fn touch(&self, memory: Raw, label: WorkLabel, is_write: bool) -> Result<()> {
        self.call(|state| state.core.touch(label, declare(memory, is_write)))
    }

    fn query(&self, resource: Resource) -> Result<Progress> {
        self.with_floor(|| {
            let reached = self.advance(|core, run| core.query(goal(resource), run)).map_err(describe)?;
            Ok(reached.map_or(Progress::Pending, |_| lock(&self.state).outcome(resource)))
        })
    }

    fn sync(&self, resource: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.with_floor(|| {
            match self.advance(|core, run| core.sync(goal(resource), timeout.map(nanoseconds), run)) {
                Err(SimError::Timeout) => Ok(Progress::Pending),
                synced => synced.map_err(describe).map(|()| lock(&self.state).outcome(resource)),
            }
        })
    }

    fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        let time = |event| self.call(|state| state.core.call().map(|()| state.records(event).latest.time()));
        Ok(time(start)?.zip(time(end)?).map(|(start, end)| end.saturating_sub(start)))
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.call(|state| state.core.call().map(|()| state.queue(stream).failure = None))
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
        Ok(Box::new(super::replay::Replayer::new(streams, plan)?))
    }
}
