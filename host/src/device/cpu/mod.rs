//! The CPU. A stream is a thread, a kernel is one tile of an operator, and the plan is the only scheduler.

mod runner;

use std::sync::Arc;

use anabranch_core::{DeviceInfo, Fixed, InfoCache, StreamSet};
use runner::{Cores, CpuRunner};

use super::backend::{Backend, BackendOptions, DeviceId, MemoryHandle, PlanRunner, Properties, Streams};
use super::threads::{EVENT_LIMIT, STREAM_LIMIT, Threads};
use super::{DeviceKind, Reservation};
use crate::compile::LinkedPlan;
use crate::error::{Result, failure};
use crate::kernels::Simd;
use crate::sync::unpoisoned;
use crate::targets::cpu::Caches;
use crate::targets::{self, Target};

/// Each further step in flight takes memory, and a step is seldom a chain of more parts that are worth a thread.
const IN_FLIGHT_LIMIT: u32 = 6;

pub(super) struct Cpu {
    properties: Properties,
    simd: Simd,
    caches: Caches,
    threads: Threads,
    cores: Arc<Cores>,
}

impl Cpu {
    pub fn detect() -> Self {
        Self::with(Simd::detect())
    }

    fn with(simd: Simd) -> Self {
        let cores = processor_info().map_or(1, |info| info.multiprocessors() as usize);
        let properties = Properties {
            id: DeviceId::unique(),
            kind: DeviceKind::Cpu,
            name: "cpu".to_owned(),
            description: format!("{cores} core{}, {}", if cores == 1 { "" } else { "s" }, simd.name()),
            default_streams: cores.min(StreamSet::LIMIT),
            stream_limit: STREAM_LIMIT,
            event_limit: EVENT_LIMIT,
            in_flight_limit: IN_FLIGHT_LIMIT,
        };
        let (threads, caches) = (Threads::new(properties.id), Caches::of(simd.instruction_set()));
        Self { threads, cores: Arc::new(Cores::new(cores)), properties, simd, caches }
    }
}

#[cfg(test)]
impl super::Device {
    /// A CPU of its own, which uses these instructions.
    pub(crate) fn cpu_with(simd: Simd) -> Self {
        Self::new(Arc::new(Cpu::with(simd)))
    }

    /// The same, which plans for these caches.
    pub(crate) fn cpu_with_caches(simd: Simd, caches: Caches) -> Self {
        Self::new(Arc::new(Cpu { caches, ..Cpu::with(simd) }))
    }
}

/// A multiprocessor is a core, and a block is one vector of floats.
fn processor_info() -> Result<DeviceInfo> {
    static INFO: std::sync::Mutex<InfoCache<Fixed<1>>> = std::sync::Mutex::new(InfoCache::new());
    unpoisoned(INFO.lock()).get_or_query(0, || {
        let cores = std::thread::available_parallelism()
            .map_err(|cause| failure!(Device, "cannot count the CPU's cores: {cause}"))?;
        let simd = Simd::detect();
        let name = format!("{} with {}", std::env::consts::ARCH, simd.name());
        Ok(DeviceInfo::new(&name, cores.get() as u32, simd.lanes() as u32))
    })
}

impl Backend for Cpu {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn info(&self) -> Result<DeviceInfo> {
        processor_info()
    }

    fn streams(&self) -> &dyn Streams {
        &self.threads
    }

    fn allocate(&self, _: usize) -> Result<MemoryHandle> {
        Ok(MemoryHandle(0))
    }

    fn free(&self, _: MemoryHandle) -> Result<()> {
        Ok(())
    }

    fn target(&self, _: BackendOptions) -> Result<Target> {
        Simd::requested()?;
        let target = targets::cpu::Target::new(self.simd.instruction_set());
        Ok(Target::Cpu(targets::cpu::Target { caches: self.caches, ..target }))
    }

    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        _: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>> {
        Ok(Box::new(CpuRunner::new(self, streams, plan)?))
    }
}
