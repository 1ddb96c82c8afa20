//! Replays a plan as one would on a real accelerator: its commands are queued on the device's own streams and
//! events, each record before its wait, and then the host waits.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anabranch_core::{Action, Driver, EventId, Executor, Flag, KernelId, StreamId, StreamSet, TracePoint};

use crate::compile::LinkedPlan;
use crate::device::backend::{Buffers, Launch, PlanRunner, Ports};
use crate::device::host::{HostPlan, KernelLauncher, Poisoner};
use crate::device::reservation::Reservation;
use crate::device::work::{Work, WorkKind, WorkName};
use crate::device::{Event, Stream};
use crate::error::{Context, Error, Result};
use crate::sync::{Mutex, lock};

/// The host waits for a loop's streams this often, so that queued work stays bounded.
const STEPS_BETWEEN_SYNCS: u32 = 64;

pub(super) struct SimRunner {
    kernels: Arc<HostPlan>,
    streams: Vec<Stream>,
    events: Vec<Event>,
}

/// What one launch's kernels share. It is taken away when the launch returns, and any that are still queued then
/// do nothing.
type Live = Arc<Mutex<Option<(Poisoner, Result<()>)>>>;

impl SimRunner {
    pub fn new(reservation: &mut Reservation, linked: LinkedPlan) -> Result<Self> {
        let device = reservation.device.clone();
        let plan = &linked.plan;
        let streams = reservation.streams(plan.streams())?.to_vec();
        let event = |made| {
            let events = plan.events();
            device
                .create_held_event()
                .context(|| format!("the plan needs {events} events, and the device gave {made}"))
        };
        let events = (0..plan.events()).map(event).collect::<Result<_>>()?;
        Ok(Self { kernels: Arc::new(HostPlan::new(linked)?), streams, events })
    }
}

impl PlanRunner for SimRunner {
    /// The simulator's own seed picks the order, whether or not a shuffle is asked for.
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32> {
        self.kernels.bind(ports, buffers)?;
        let mut flags: Vec<_> = self.events.iter().map(|_| Flag::new()).collect();
        let mut executor =
            Executor::new(self.kernels.verified(), &mut flags).expect("there is a flag for each event");
        executor.set_steps(launch.steps);
        let live = Arc::new(Mutex::new(Some((Poisoner::new(self.kernels.plan()), Ok(())))));
        let mut driver = QueueingDriver {
            runner: self,
            launch,
            live,
            steps: [0; _],
            has_recorded: false,
            has_awaited_copy: StreamSet::NONE,
        };
        let issued = loop {
            if let Poll::Ready(issued) = executor.poll(&mut driver) {
                break issued;
            }
        };
        let synced = self.streams.iter().map(|stream| stream.sync(None)).fold(issued, Result::and);
        synced.and(driver.outcome()).map(|()| executor.controls().limit())
    }
}

struct QueueingDriver<'a> {
    runner: &'a SimRunner,
    launch: Launch,
    live: Live,
    /// The step that each stream is being given.
    steps: [u32; StreamSet::LIMIT],
    has_recorded: bool,
    /// The streams that have waited for the copy of the state.
    has_awaited_copy: StreamSet,
}

impl Drop for QueueingDriver<'_> {
    fn drop(&mut self) {
        lock(&self.live).take();
    }
}

impl QueueingDriver<'_> {
    fn stream(&self, stream: StreamId) -> &Stream {
        &self.runner.streams[stream.index()]
    }

    fn outcome(&self) -> Result<()> {
        lock(&self.live).as_ref().map_or(Ok(()), |(_, outcome)| outcome.clone())
    }

    /// Queues something that takes `cost`, does `work`, and shows in the trace as `action`.
    fn queue(
        &self,
        stream: StreamId,
        action: Action,
        cost: Duration,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let plan = Arc::clone(self.runner.kernels.plan());
        let tracer = self.launch.tracer.clone();
        let name = match action {
            Action::Launch(kernel) => {
                WorkName::Planned(plan.graph().kernel_name(kernel).unwrap_or_default().into())
            }
            _ => WorkName::Plain("a trace point"),
        };
        let command = move |end: Duration| {
            work();
            if let Some(tracer) = tracer {
                tracer.note(&plan, stream, action, end.saturating_sub(cost), end);
            }
        };
        self.stream(stream).issue(name, Work::bare(WorkKind::Planned(cost, Box::new(command))))
    }
}

impl Driver for QueueingDriver<'_> {
    type Error = Error;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        let kernels = Arc::clone(&self.runner.kernels);
        let live = Arc::clone(&self.live);
        let step = self.steps[stream.index()];
        if let Some(copied) = &self.launch.before_update
            && kernels.plan().updates_state(kernel)
            && !self.has_awaited_copy.contains(stream)
        {
            self.stream(stream).queue_wait(copied, false)?;
            self.has_awaited_copy = self.has_awaited_copy.with(stream);
        }
        let cost = Duration::from_nanos(kernels.verified().graph().kernels()[kernel.index()].cost());
        if kernels.needs_host(kernel) {
            // Queued work holds the run lock, so the host runs any kernel that may block, once its stream reaches it.
            self.stream(stream).sync(None).and_then(|()| self.outcome())?;
            if let Some((poisoner, _)) = &mut *lock(&live) {
                poisoner.first_uses(kernels.plan(), kernel).for_each(drop);
            }
            // SAFETY: the stream has just reached this kernel, within `SimRunner::run`.
            unsafe { kernels.launch(stream, kernel, step, true) }
                .map_err(|error| kernels.plan().in_step(error, step))?;
            return self.queue(stream, Action::Launch(kernel), cost, || ());
        }
        self.queue(stream, Action::Launch(kernel), cost, move || {
            if let Some((poisoner, outcome @ Ok(()))) = &mut *lock(&live) {
                // SAFETY: `SimRunner::run` holds the caller's buffers for as long as `live` has contents (1), and the
                // simulator keeps to the plan's waits (2) and to that for a copy of the state (3).
                unsafe {
                    poisoner
                        .first_uses(kernels.plan(), kernel)
                        .for_each(|buffer| _ = kernels.poison(stream, buffer));
                    *outcome = kernels
                        .launch(stream, kernel, step, true)
                        .map_err(|error| kernels.plan().in_step(error, step));
                }
            }
        })
    }

    /// After a record the other streams are served first, or a host kernel here would hold them up.
    fn poll(&mut self, _: StreamId) -> Poll<Result<()>> {
        if std::mem::take(&mut self.has_recorded) { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.has_recorded = self.runner.kernels.plan().is_loop();
        self.stream(stream).record(&self.runner.events[event.index()])
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.stream(stream).wait(&self.runner.events[event.index()])
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<()> {
        self.steps[stream.index()] = step;
        if (step + 1).is_multiple_of(STEPS_BETWEEN_SYNCS) {
            self.stream(stream).sync(None)?;
        }
        self.outcome()
    }

    fn has_ended(&mut self, _: StreamId) -> Result<bool> {
        Ok(self.runner.kernels.status().has_data_ended())
    }

    fn trace(&mut self, stream: StreamId, point: TracePoint) -> Result<()> {
        if self.launch.tracer.is_some() {
            self.queue(stream, Action::Trace(point), Duration::ZERO, || ())
        } else {
            Ok(())
        }
    }
}
