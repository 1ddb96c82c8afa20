//! A plan with its memory, as a future.

use core::future::poll_fn;
use core::task::{Context, Poll};

use anabranch_core::sim::{DriveError, KernelRun, Simulator};
use anabranch_core::{
    Action, BufferId, CapacityError, Mapped, PipelinedExecutor, Storage, StreamSet, Verified,
};

use super::ledger::AccessLoan;
use super::places::Places;
use super::streams::{Lane, Streams};
use super::waker::WakerSlot;
use super::{Lease, LeaseError, Ledger};

/// A verified plan of at most `STREAMS` streams, with memory that is borrowed for `'m`.
///
/// A lease can outlive the run,
///
/// ```
/// # use anabranch_micro::lease::*;
/// # fn first_lease<'m>(run: Run<'m, 1>) -> Lease<'m> { unimplemented!() }
/// # fn example(verified: anabranch_core::Verified<'_>, ledger: &mut Ledger<1, 1, 1, 1>, arena: &mut [u8]) {
/// let lease = first_lease(Run::new(verified, ledger, arena).unwrap());
/// lease.fail();
/// arena.fill(0);
/// # }
/// ```
///
/// and the memory stays borrowed for as long as it does:
///
/// ```compile_fail,E0499
/// # use anabranch_micro::lease::*;
/// # fn first_lease<'m>(run: Run<'m, 1>) -> Lease<'m> { unimplemented!() }
/// # fn example(verified: anabranch_core::Verified<'_>, ledger: &mut Ledger<1, 1, 1, 1>, arena: &mut [u8]) {
/// let lease = first_lease(Run::new(verified, ledger, arena).unwrap());
/// arena.fill(0);
/// lease.fail();
/// # }
/// ```
#[derive(Debug)]
pub struct Run<'m, const STREAMS: usize> {
    executor: PipelinedExecutor<'m, STREAMS>,
    places: Places<'m>,
    lanes: [Lane<'m>; STREAMS],
    loans: &'m [AccessLoan],
    waker: &'m WakerSlot,
    /// Whether the leases that are out are those of the executor's launch, which may therefore go on.
    is_running: bool,
}

/// Setting it up.
impl<'m, const STREAMS: usize> Run<'m, STREAMS> {
    /// A run whose arena starts at the first aligned address in `arena`. Buffers outside the arena have yet to be
    /// [bound](Self::bind).
    pub fn new<const EVENTS: usize, const BUFFERS: usize, const ACCESSES: usize>(
        verified: Verified<'m>,
        ledger: &'m mut Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>,
        arena: &'m mut [u8],
    ) -> Result<Self, LeaseError> {
        let mut run = Self::unbound(verified, ledger)?;
        run.places.bind_arena(0..verified.plan().arena_bytes(), arena)?;
        Ok(run)
    }

    /// The same for a plan with memory regions, whose `arenas` are lent in the order of their numbers.
    pub fn in_regions<
        const EVENTS: usize,
        const BUFFERS: usize,
        const ACCESSES: usize,
        const REGIONS: usize,
    >(
        mapped: Mapped<'m>,
        ledger: &'m mut Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>,
        mut arenas: [&'m mut [u8]; REGIONS],
    ) -> Result<Self, LeaseError> {
        mapped.trim_to_arenas(&mut arenas)?;
        let mut run = Self::unbound(mapped.verified(), ledger)?;
        for (offsets, arena) in mapped.partition().arenas().zip(&mut arenas) {
            run.places.bind_arena(offsets, core::mem::take(arena))?;
        }
        Ok(run)
    }

    fn unbound<const EVENTS: usize, const BUFFERS: usize, const ACCESSES: usize>(
        verified: Verified<'m>,
        ledger: &'m mut Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>,
    ) -> Result<Self, CapacityError> {
        let accesses = verified.graph().all_accesses().len();
        CapacityError::check("the ledger's accesses", accesses as u64, ACCESSES)?;
        ledger.clear();
        Ok(Self {
            executor: PipelinedExecutor::sized(verified, &mut ledger.flags)?,
            places: Places::new(verified, &mut ledger.places)?,
            lanes: ledger.kernels.each_ref().map(Lane::new),
            loans: &ledger.accesses,
            waker: &ledger.waker,
            is_running: false,
        })
    }

    /// Makes the start of `memory` an input, an output, a parameter or a constant, for the kernels that start later.
    pub fn bind(&mut self, buffer: BufferId, memory: &'m mut [u8]) -> Result<(), LeaseError> {
        self.places.bind(buffer, memory)
    }

    /// The same for an input or a constant, which may lie in flash.
    pub fn bind_read_only(&mut self, buffer: BufferId, memory: &'m [u8]) -> Result<(), LeaseError> {
        self.places.bind_read_only(buffer, memory)
    }

    /// The bytes of a bound buffer, while no lease is out.
    pub fn buffer(&self, buffer: BufferId) -> Result<&[u8], LeaseError> {
        self.check_idle()?;
        // SAFETY: nothing is out, and nothing can go out while `self` is borrowed.
        Ok(unsafe { self.places.whole(buffer, false)?.as_ref() })
    }

    /// The same, to change them.
    pub fn buffer_mut(&mut self, buffer: BufferId) -> Result<&mut [u8], LeaseError> {
        self.check_idle()?;
        // SAFETY: as above, and `whole` has checked that the memory was lent exclusively.
        Ok(unsafe { self.places.whole(buffer, true)?.as_mut() })
    }

    /// Whether every lease and view is back.
    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(Lane::is_idle)
    }

    fn check_idle(&self) -> Result<(), LeaseError> {
        if self.is_idle() { Ok(()) } else { Err(LeaseError::Busy) }
    }
}

/// Running it. `start` is given each kernel's lease, and must not block on another kernel. The run itself makes the
/// copies out of staging buffers.
impl<'m, const STREAMS: usize> Run<'m, STREAMS> {
    /// Runs up to `steps` steps of a loop, or any other plan once, and gives the number that ran.
    ///
    /// A failure ends the launch at once, as dropping the future does. Leases that are out stay valid, and the next
    /// launch waits for them.
    pub fn launch<E: From<LeaseError>>(
        &mut self,
        steps: u32,
        mut start: impl FnMut(Lease<'m>) -> Result<(), E>,
    ) -> impl Future<Output = Result<u32, E>> {
        self.restart(steps);
        poll_fn(move |context| self.poll(context, &mut start))
    }

    /// Abandons the launch in progress, and sets the steps of those that [`poll`](Self::poll) begins; at first, one.
    pub fn restart(&mut self, steps: u32) {
        self.is_running = false;
        self.executor.set_steps(steps);
    }

    /// What the future of a [`launch`](Self::launch) does, for a caller that keeps no future, such as an interrupt
    /// handler. Call it again whenever the waker is woken. Once it is ready, the next call begins a new launch.
    pub fn poll<E: From<LeaseError>>(
        &mut self,
        context: &mut Context<'_>,
        start: impl FnMut(Lease<'m>) -> Result<(), E>,
    ) -> Poll<Result<u32, E>> {
        self.waker.register(context.waker());
        // It stays false if `start` panics.
        if !core::mem::take(&mut self.is_running) && self.begin().is_err() {
            return Poll::Pending;
        }
        let (executor, mut streams) = self.split(start);
        let outcome = executor.poll(&mut streams);
        self.is_running = outcome.is_pending();
        outcome.map_ok(|()| self.executor.controls().limit())
    }

    /// As [`launch`](Self::launch), in the order that `simulator` picks: see [`Simulator::drive`]. When a kernel's time
    /// is up, `on_end` does what its interrupt would, and so drops what is left of its lease.
    pub fn simulate<E: From<LeaseError>>(
        &mut self,
        simulator: &mut Simulator<Action, impl Storage>,
        steps: u32,
        start: impl FnMut(Lease<'m>) -> Result<(), E>,
        mut on_end: impl FnMut(KernelRun),
    ) -> Result<u32, DriveError<E>> {
        self.restart(steps);
        self.begin().map_err(|busy| DriveError::Driver(busy.into()))?;
        let (executor, mut streams) = self.split(start);
        simulator.drive(executor, &mut streams, |streams, ended| {
            streams.started = StreamSet::NONE;
            on_end(ended);
        })?;
        Ok(executor.controls().limit())
    }

    fn begin(&mut self) -> Result<(), LeaseError> {
        self.check_idle()?;
        self.lanes.iter_mut().for_each(Lane::reset);
        self.executor.restart();
        Ok(())
    }

    fn split<F>(&mut self, start: F) -> (&mut PipelinedExecutor<'m, STREAMS>, Streams<'_, 'm, F>) {
        let Self { executor, places, lanes, loans, waker, .. } = self;
        (executor, Streams { places, lanes, loans, waker, start, started: StreamSet::NONE })
    }
}
