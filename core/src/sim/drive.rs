//! Runs a plan on a [`Driver`], with the simulator choosing which kernel starts or ends next.

use core::convert::Infallible;
use core::task::Poll;

use super::loaded::{Loaded, Outcome};
use super::simulator::FRUITLESS_QUERY_LIMIT;
use super::{SimError, Simulator};
use crate::ids::{EventId, KernelId, StreamId, StreamSet};
use crate::list::Storage;
use crate::plan::{Action, TracePoint};
use crate::run::{Driver, Executor, Flag, PipelinedExecutor};
use crate::verify::Verified;

/// A kernel whose time is up. Its times are on the virtual clock, and the same in every interleaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelRun {
    /// Which kernel it is.
    pub kernel: KernelId,
    /// The step of the loop that it belongs to, or 0.
    pub step: u32,
    /// Where it runs.
    pub stream: StreamId,
    /// When its stream and its waits let it start.
    pub start: u64,
    /// Its start plus its cost.
    pub finish: u64,
}

/// Why [`Simulator::drive`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DriveError<E> {
    /// The driver's own error.
    #[error("the driver failed: {0}")]
    Driver(E),
    /// The driver keeps this stream pending, although nothing else is left to happen.
    #[error("the driver never reports {0} as ready")]
    Stalled(StreamId),
    /// A race, a full table, or a failure on request.
    #[error(transparent)]
    Simulator(#[from] SimError<Action>),
}

impl<S: Storage> Simulator<Action, S> {
    /// Makes one launch of `executor` on your own `driver`, whose kernels overlap in the order of the interleaving.
    ///
    /// A kernel starts with [`Driver::launch`]. Its stream is not polled again until the simulator ends the kernel by
    /// calling `on_end`, which does what the engine's interrupt would.
    ///
    /// The simulator's streams, events and buffers are gone afterwards, and their number does not grow with the steps.
    /// The arena is one buffer, so the search for races also covers the sharing of its bytes.
    pub fn drive<D: Driver, const STREAMS: usize, const PIPELINED: bool>(
        &mut self,
        executor: &mut Executor<'_, STREAMS, PIPELINED>,
        driver: &mut D,
        on_end: impl FnMut(&mut D, KernelRun),
    ) -> Result<(), DriveError<D::Error>> {
        Paced::new(Loaded::new(self, executor.verified()), driver, Kernels::Overlap).run(executor, on_end)
    }

    /// As [`drive`](Self::drive) with no driver: passes each kernel to `run` in its turn. A loop runs `steps` steps.
    /// `flags` has one for each event.
    pub fn replay(
        &mut self,
        verified: Verified<'_>,
        steps: u32,
        flags: &mut [Flag],
        mut run: impl FnMut(KernelId),
    ) -> Outcome {
        let mut executor: PipelinedExecutor<'_> = Executor::sized(verified, flags)?;
        executor.set_steps(steps);
        Paced::new(Loaded::new(self, verified), &mut NoDriver, Kernels::TakeTurns)
            .run(&mut executor, |_, ended| run(ended.kernel))
            .map_err(|error| match error {
                DriveError::Simulator(error) => error,
                _ => unreachable!("a verified plan never blocks a driver that is always ready"),
            })
    }
}

struct NoDriver;

impl Driver for NoDriver {
    type Error = Infallible;

    fn launch(&mut self, _: StreamId, _: KernelId) -> Result<(), Infallible> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kernels {
    Overlap,
    TakeTurns,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    /// The executor has launched the kernel, and the driver has yet to hear of it.
    Due(KernelId),
    Running(KernelId),
}

/// Stands between an executor and a driver, and only ever delays a stream: the driver gets each stream's calls in the
/// executor's order, and a stream is ready only if the driver says so. Leases rely on that.
struct Paced<'s, 'p, 'd, S: Storage, D> {
    loaded: Loaded<'s, 'p, S>,
    driver: &'d mut D,
    kernels: Kernels,
    phases: [Phase; StreamSet::LIMIT],
    steps: [u32; StreamSet::LIMIT],
    /// The stream that was chosen last, and the one that the driver last kept pending.
    chosen: Option<StreamId>,
    pending: StreamId,
}

impl<'s, 'p, 'd, S: Storage, D: Driver> Paced<'s, 'p, 'd, S, D> {
    fn new(loaded: Loaded<'s, 'p, S>, driver: &'d mut D, kernels: Kernels) -> Self {
        let (phases, steps) = ([Phase::Idle; _], [0; _]);
        Self { loaded, driver, kernels, phases, steps, chosen: None, pending: StreamId(0) }
    }

    fn run<const STREAMS: usize, const PIPELINED: bool>(
        mut self,
        executor: &mut Executor<'_, STREAMS, PIPELINED>,
        on_end: impl FnMut(&mut D, KernelRun),
    ) -> Result<(), DriveError<D::Error>> {
        executor.restart();
        let outcome = self.loaded.create().map_err(Into::into).and_then(|()| self.issue(executor, on_end));
        executor.restart();
        outcome.and(self.loaded.destroy().map_err(Into::into))
    }

    fn issue<const STREAMS: usize, const PIPELINED: bool>(
        &mut self,
        executor: &mut Executor<'_, STREAMS, PIPELINED>,
        mut on_end: impl FnMut(&mut D, KernelRun),
    ) -> Result<(), DriveError<D::Error>> {
        let mut fruitless_polls = 0;
        while fruitless_polls < FRUITLESS_QUERY_LIMIT {
            if let Poll::Ready(outcome) = executor.poll(self) {
                return outcome;
            }
            fruitless_polls += 1;
            if let Some(stream) = self.choose() {
                fruitless_polls = 0;
                self.advance(stream, &mut on_end)?;
            }
        }
        Err(DriveError::Stalled(self.pending))
    }

    /// A stream with a kernel to start or to end.
    fn choose(&mut self) -> Option<StreamId> {
        let busy = || StreamSet::ALL.iter().filter(|stream| self.phases[stream.index()] != Phase::Idle);
        let (options, last) = (busy().count(), busy().position(|stream| Some(stream) == self.chosen));
        let choice = (options > 0).then(|| self.loaded.sim.chooser.pick(options, last))?;
        self.chosen = busy().nth(choice);
        self.chosen
    }

    fn advance(
        &mut self,
        stream: StreamId,
        on_end: &mut impl FnMut(&mut D, KernelRun),
    ) -> Result<(), DriveError<D::Error>> {
        let (phase, step) = (&mut self.phases[stream.index()], self.steps[stream.index()]);
        if let Phase::Due(kernel) = *phase {
            self.driver.launch(stream, kernel).map_err(DriveError::Driver)?;
            *phase = Phase::Running(kernel);
            if self.kernels == Kernels::Overlap {
                return Ok(());
            }
        }
        if let Phase::Running(kernel) = core::mem::replace(phase, Phase::Idle) {
            let (start, finish) = self.loaded.launch(stream, kernel, step)?;
            on_end(self.driver, KernelRun { kernel, step, stream, start, finish });
        }
        Ok(())
    }
}

impl<S: Storage, D: Driver> Driver for Paced<'_, '_, '_, S, D> {
    type Error = DriveError<D::Error>;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), Self::Error> {
        self.phases[stream.index()] = Phase::Due(kernel);
        Ok(())
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), Self::Error>> {
        if self.phases[stream.index()] != Phase::Idle {
            return Poll::Pending;
        }
        let readiness = self.driver.poll(stream);
        if readiness.is_pending() {
            self.pending = stream;
        }
        readiness.map_err(DriveError::Driver)
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        self.loaded.record(stream, event)?;
        self.driver.record(stream, event).map_err(DriveError::Driver)
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        self.loaded.wait(stream, event)?;
        self.driver.wait(stream, event).map_err(DriveError::Driver)
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), Self::Error> {
        self.steps[stream.index()] = step;
        self.driver.begin_step(stream, step).map_err(DriveError::Driver)
    }

    fn has_ended(&mut self, stream: StreamId) -> Result<bool, Self::Error> {
        self.driver.has_ended(stream).map_err(DriveError::Driver)
    }

    fn trace(&mut self, stream: StreamId, point: TracePoint) -> Result<(), Self::Error> {
        self.driver.trace(stream, point).map_err(DriveError::Driver)
    }
}
