//! The CPU. A stream is a thread, a kernel is one tile of an operator, and the plan is the only scheduler.

mod kernels;
mod lane;
mod lanes;
mod lower;
mod replay;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::{DeviceInfo, Fixed, InfoCache, StreamSet};

use super::backend::{Backend, Identity, Loaded, Progress, Raw, Request, Resource};
use super::hosted::{Code, Memory};
use super::reservation::Reservation;
use super::work::Label;
use super::{Device, EventFlags, StreamFlags};
use crate::error::{Result, failure};
use crate::model::Program;
use crate::plan::{KernelGraph, Plan};
use crate::signal::deadline_after;
use crate::sync::{Mutex, lock, thread, unpoisoned};
use kernels::Simd;
use lane::Lane;
use lanes::{Lanes, Worker};

const STREAM_LIMIT: usize = 1024;
const EVENT_LIMIT: usize = 1 << 20;

/// With fewer nanoseconds of work than this, a thread loses more to moving data between cores than it gains.
const LEAST_STREAM_COST: u64 = 12_000;

static INFO: std::sync::Mutex<InfoCache<Fixed<1>>> = std::sync::Mutex::new(InfoCache::new());

pub(super) struct Cpu {
    simd: Simd,
    epoch: Instant,
    lanes: Mutex<Lanes>,
    /// Streams that were destroyed from a stream's thread, which must not wait for one.
    leaving: Mutex<Vec<Worker>>,
}

impl Cpu {
    pub fn detect() -> Self {
        Self::with(Simd::detect())
    }

    fn with(simd: Simd) -> Self {
        Self { simd, epoch: Instant::now(), lanes: Mutex::new(Lanes::new()), leaving: Mutex::default() }
    }

    fn cores(&self) -> usize {
        self.info().map_or(1, |info| info.multiprocessors() as usize)
    }

    fn dismiss(&self, Worker { lane, thread }: Worker) -> Result<()> {
        lane.close();
        if Identity::of(self).is_employer() {
            lock(&self.leaving).push(Worker { lane, thread });
            return Ok(());
        }
        _ = thread.join();
        lane.take_failure().map_or(Ok(()), Err)
    }

    fn join_finished(&self) {
        let finished: Vec<_> =
            lock(&self.leaving).extract_if(.., |worker| Arc::strong_count(&worker.lane) == 1).collect();
        finished.into_iter().for_each(|worker| _ = worker.thread.join());
    }

    fn progress(&self, goal: Resource, deadline: Option<Instant>) -> Result<Progress> {
        match goal {
            Resource::Event(event) => {
                let record = lock(&self.lanes).latest_record(event)?;
                record.wait(deadline);
                Ok(record.progress())
            }
            _ => self.lane(goal.raw()).map(|lane| lane.sync(deadline)),
        }
    }

    fn lane(&self, stream: Raw) -> Result<Arc<Lane>> {
        lock(&self.lanes).lane(stream)
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        let own = thread::current().id();
        let leaving = std::mem::take(&mut *lock(&self.leaving));
        leaving
            .into_iter()
            .map(|worker| worker.thread)
            .filter(|thread| thread.thread().id() != own)
            .for_each(|thread| _ = thread.join());
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".to_owned()
    }

    fn description(&self) -> String {
        let cores = self.cores();
        format!("{cores} core{}, {}", if cores == 1 { "" } else { "s" }, self.simd.name())
    }

    fn default_streams(&self) -> usize {
        self.cores().min(StreamSet::LIMIT)
    }

    fn stream_limit(&self) -> usize {
        STREAM_LIMIT
    }

    fn event_limit(&self) -> usize {
        EVENT_LIMIT
    }

    /// A multiprocessor is a core, and a block is one vector of floats.
    fn info(&self) -> Result<DeviceInfo> {
        unpoisoned(INFO.lock()).get_or_query(0, || {
            let cores = std::thread::available_parallelism()
                .map_err(|cause| failure!(Device, "cannot count the CPU's cores: {cause}"))?;
            let simd = Simd::detect();
            let name = format!("{} with {}", std::env::consts::ARCH, simd.name());
            Ok(DeviceInfo::new(&name, cores.get() as u32, simd.lanes as u32))
        })
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn create_stream(&self, _: i32, flags: StreamFlags) -> Result<Raw> {
        self.join_finished();
        let (lane, identity, epoch) = (Arc::new(Lane::new(flags)), Identity::of(self), self.epoch);
        let own = Arc::clone(&lane);
        let thread = thread::Builder::new()
            .name("anabranch".to_owned())
            .spawn(move || identity.employ(|| own.work(epoch)))
            .map_err(|cause| failure!(Device, "no thread for a stream: {cause}"))?;
        let added = lock(&self.lanes).add_stream(Worker { lane, thread });
        added.or_else(|worker| self.dismiss(worker).and(Err(failure!(Device, "out of memory for a stream"))))
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, flags: EventFlags) -> Result<Raw> {
        lock(&self.lanes).add_event(flags.contains(EventFlags::FAST_SYNC))
    }

    fn allocate(&self, _: usize) -> Result<Raw> {
        Ok(0)
    }

    fn release(&self, resource: Resource) -> Result<()> {
        match resource {
            Resource::Stream(stream) => {
                let worker = lock(&self.lanes).remove_stream(stream)?;
                self.dismiss(worker)
            }
            Resource::Event(event) => lock(&self.lanes).remove_event(event),
            Resource::Memory(_) => Ok(()),
        }
    }

    fn drain(&self, stream: Raw) -> Result<()> {
        lock(&self.lanes).abandon_needs(stream)?;
        self.lane(stream)?.sync(None).into_done().map(drop)
    }

    fn submit(&self, stream: Raw, label: Label, request: Request) -> Result<()> {
        lock(&self.lanes).submit(stream, label, request)
    }

    fn touch(&self, _: Raw, _: Label, _: bool) -> Result<()> {
        Ok(())
    }

    fn query(&self, goal: Resource) -> Result<Progress> {
        self.progress(goal, Some(self.epoch))
    }

    fn sync(&self, goal: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.progress(goal, deadline_after(timeout))
    }

    fn time_of(&self, event: Raw) -> Result<Option<Duration>> {
        Ok(lock(&self.lanes).latest_record(event)?.time())
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.lane(stream).map(|lane| drop(lane.take_failure()))
    }

    fn lower(&self, program: &Program, streams: usize) -> Result<(KernelGraph, Code)> {
        lower::lower(program, self.simd, streams)
    }

    fn useful_streams(&self, cost: u64) -> usize {
        usize::try_from(cost / LEAST_STREAM_COST).map_or(usize::MAX, |streams| streams.max(1))
    }

    fn load(&self, device: &Device, plan: Arc<Plan>, code: Code) -> Result<Box<dyn Loaded>> {
        let streams = plan.streams().max(1);
        let memory = Memory::new(plan, code)?;
        // The caller's own thread is stream 0.
        let reservation = Reservation::new(device, streams, streams - 1)?;
        let lanes = reservation.streams.iter().map(|stream| self.lane(stream.native_handle()?));
        let lanes = lanes.collect::<Result<_>>()?;
        Ok(Box::new(replay::Replayer::new(memory, lanes, reservation, Identity::of(self))))
    }
}
