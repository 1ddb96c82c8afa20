//! The CPU. A stream is a thread, a kernel is one tile of an operator, and the plan is the only scheduler.

mod pace;
mod replay;

use std::time::Duration;

use anabranch_core::{DeviceInfo, Fixed, InfoCache, StreamSet};

use super::backend::{Backend, BackendOptions, DeviceId, PlanRunner, Progress, Raw, Request, Resource};
use super::threads::{EVENT_LIMIT, STREAM_LIMIT, Threads};
use super::work::WorkLabel;
use super::{EventFlags, StreamFlags};
use crate::compile::LinkedPlan;
use crate::device::Reservation;
use crate::error::{Result, failure};
use crate::kernels::Simd;
use crate::signal::deadline_after;
use crate::sync::unpoisoned;
use crate::targets::Target;

static INFO: std::sync::Mutex<InfoCache<Fixed<1>>> = std::sync::Mutex::new(InfoCache::new());

pub(super) struct Cpu {
    simd: Simd,
    threads: Threads,
}

impl Cpu {
    pub fn detect() -> Self {
        Self::with(Simd::detect())
    }

    fn with(simd: Simd) -> Self {
        Self { simd, threads: Threads::new() }
    }

    fn cores(&self) -> usize {
        self.info().map_or(1, |info| info.multiprocessors() as usize)
    }
}

#[cfg(test)]
impl super::Device {
    /// A CPU of its own, which uses these instructions.
    pub(crate) fn cpu_with(simd: Simd) -> Self {
        Self::new(std::sync::Arc::new(Cpu::with(simd)))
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
            Ok(DeviceInfo::new(&name, cores.get() as u32, simd.lanes() as u32))
        })
    }

    fn now(&self) -> Duration {
        self.threads.epoch.elapsed()
    }

    fn create_stream(&self, _: i32, flags: StreamFlags) -> Result<Raw> {
        self.threads.create_stream(DeviceId::of(self), flags)
    }

    fn stop_on_failure(&self, _: Raw) -> Result<()> {
        Ok(())
    }

    fn create_event(&self, flags: EventFlags) -> Result<Raw> {
        self.threads.create_event(flags)
    }

    fn allocate(&self, _: usize) -> Result<Raw> {
        Ok(0)
    }

    fn release(&self, resource: Resource) -> Result<()> {
        match resource {
            Resource::Stream(stream) => self.threads.destroy_stream(DeviceId::of(self), stream),
            Resource::Event(event) => self.threads.destroy_event(event),
            Resource::Memory(_) => Ok(()),
        }
    }

    fn drain(&self, stream: Raw) -> Result<()> {
        self.threads.drain(stream)
    }

    fn submit(&self, stream: Raw, label: WorkLabel, request: Request) -> Result<()> {
        self.threads.submit(stream, label, request)
    }

    fn touch(&self, _: Raw, _: WorkLabel, _: bool) -> Result<()> {
        Ok(())
    }

    fn query(&self, goal: Resource) -> Result<Progress> {
        self.threads.progress(goal, Some(self.threads.epoch))
    }

    fn sync(&self, goal: Resource, timeout: Option<Duration>) -> Result<Progress> {
        self.threads.progress(goal, deadline_after(timeout))
    }

    fn elapsed(&self, start: Raw, end: Raw) -> Result<Option<Duration>> {
        self.threads.elapsed(start, end)
    }

    fn forget_failure(&self, stream: Raw) -> Result<()> {
        self.threads.lane(stream).map(|lane| drop(lane.take_failure()))
    }

    fn target(&self, _: BackendOptions) -> Result<Target> {
        Simd::requested().map(|_| {
            Target::Cpu(crate::targets::cpu::Target { instruction_set: self.simd.instruction_set() })
        })
    }

    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        _: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>> {
        Ok(Box::new(replay::LoadedPlan::new(streams, &self.threads, DeviceId::of(self), plan, self.cores())?))
    }
}
