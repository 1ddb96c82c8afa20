//! Replays a plan as one would on a real accelerator: its commands are queued on the device's own streams and
//! events, each record before its wait, and then the host waits.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anabranch_core::{Driver, EventId, Executor, Flag, KernelId, StreamId};

use crate::device::backend::{Loaded, Owned, Replay, Resource};
use crate::device::cpu::memory::{Code, Memory, Poisoner};
use crate::device::reservation::Reservation;
use crate::device::work::{Body, Name, Work};
use crate::device::{Device, Event};
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};

pub(super) struct Replayer {
    memory: Arc<Memory>,
    reservation: Reservation,
    events: Vec<Event>,
    _arena: Owned,
}

/// What one run's kernels share. It is taken away when the run returns, and any that are still queued then
/// do nothing.
type Run = Arc<Mutex<Option<(Poisoner, Result<()>)>>>;

impl Replayer {
    pub fn new(device: &Device, plan: Arc<Plan>, code: Code) -> Result<Self> {
        let driver = device.driver()?;
        let reservation = Reservation::new(device, plan.streams(), plan.streams())?;
        let event = |made| {
            let events = plan.events();
            device
                .create_held_event()
                .context(|| format!("the plan needs {events} events, and the device gave {made}"))
        };
        let events = (0..plan.events()).map(event).collect::<Result<_>>()?;
        let arena = Owned::new(driver, Resource::Memory(driver.allocate(plan.arena_bytes() as usize)?));
        Ok(Self { memory: Arc::new(Memory::new(plan, code)?), reservation, events, _arena: arena })
    }

    fn issue_and_wait(&self, run: &Run) -> Result<()> {
        let mut flags: Vec<_> = self.events.iter().map(|_| Flag::new()).collect();
        let mut executor =
            Executor::new(self.memory.verified(), &mut flags).expect("there is a flag for each event");
        let Poll::Ready(issued) = executor.poll(&mut Issuer { plan: self, run }) else {
            unreachable!("a verified plan never blocks a driver that is always ready");
        };
        self.reservation.streams.iter().map(|stream| stream.sync(None)).fold(issued, Result::and)
    }
}

impl Loaded for Replayer {
    /// The simulator's own seed picks the order, whatever the kind of replay.
    fn run<'a>(
        &mut self,
        inputs: &mut dyn Iterator<Item = &'a [u8]>,
        outputs: &mut dyn Iterator<Item = &'a mut [u8]>,
        _: Replay,
    ) -> Result<()> {
        self.memory.bind(inputs, outputs)?;
        let run = Revoke(Arc::new(Mutex::new(Some((Poisoner::new(&self.memory), Ok(()))))));
        self.issue_and_wait(&run.0)?;
        lock(&run.0).take().map_or(Ok(()), |(_, outcome)| outcome)
    }
}

struct Revoke(Run);

impl Drop for Revoke {
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

struct Issuer<'a> {
    plan: &'a Replayer,
    run: &'a Run,
}

impl Driver for Issuer<'_> {
    type Error = Error;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        let (memory, run) = (Arc::clone(&self.plan.memory), Arc::clone(self.run));
        let name = Name::Planned(memory.plan().graph().kernel_name(kernel).unwrap_or_default().into());
        let cost = Duration::from_nanos(memory.verified().graph().kernels()[kernel.index()].cost());
        let piece = move || {
            if let Some((poisoner, outcome @ Ok(()))) = &mut *lock(&run) {
                // SAFETY: `Replayer::run` holds the caller's buffers until it has revoked `run`, whose lock also
                // keeps any other kernel from running now.
                unsafe {
                    poisoner.prepare(&memory, kernel);
                    *outcome = memory.launch(kernel);
                }
            }
        };
        let work = Work::new(&[], &[], Body::Planned(cost, Box::new(piece)));
        self.plan.reservation.streams[stream.index()].issue(name, work)
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.plan.reservation.streams[stream.index()].record(&self.plan.events[event.index()])
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.plan.reservation.streams[stream.index()].wait(&self.plan.events[event.index()])
    }
}
