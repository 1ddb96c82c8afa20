//! What CUDA and Ascend share: a device with memory, streams and events of its own, behind a [`Vendor`].

mod eager;
mod external;
mod objects;
mod replay;
mod runtime;
mod streams;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::DeviceInfo;
pub(super) use external::ExternalKernel;
pub(crate) use external::raw_closure;
pub(super) use objects::{Allocation, Event, Pinned, Stream};
pub(super) use replay::{
    CaptureStreams, CapturedStep, Dispatcher, Feed, Ring, RingOptions, VendorKernels, WeakCache,
};
pub(super) use runtime::{RawEvent, RawStream, Rows, Runtime, Vendor};
use streams::DriverStreams;
use transfer::Transfers;

use super::Reservation;
use super::backend::{
    Backend, BackendOptions, DeviceMemory, MemoryHandle, PlanRunner, Properties, Raw, Streams,
};
use crate::compile::LinkedPlan;
use crate::error::{Result, failure};
use crate::sync::{Mutex, lock};
use crate::targets::Target;

/// An Inception block has four branches.
pub(super) const DEFAULT_STREAMS: usize = 4;

pub(super) fn to_raw<T>(handle: *mut T) -> Raw {
    handle.expose_provenance() as Raw
}

pub(super) fn from_raw<T>(raw: Raw) -> *mut T {
    std::ptr::with_exposed_provenance_mut(raw as usize)
}

pub(super) struct Accelerator {
    properties: Properties,
    streams: DriverStreams,
    /// The memory of tensors and arenas.
    allocations: Mutex<HashMap<MemoryHandle, Allocation>>,
    constants: replay::Constants,
    transfers: Arc<Transfers>,
    pub vendor: Box<dyn Vendor>,
}

impl Accelerator {
    pub fn new(vendor: impl Vendor) -> Result<Self> {
        let properties = vendor.properties()?;
        let transfers = Arc::new(Transfers::new(vendor.runtime()));
        Ok(Self {
            streams: DriverStreams::new(properties.id, &transfers),
            properties,
            allocations: Mutex::default(),
            constants: replay::Constants::default(),
            transfers,
            vendor: Box::new(vendor),
        })
    }

    fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.transfers.runtime
    }
}

impl Backend for Accelerator {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn info(&self) -> Result<DeviceInfo> {
        Ok(self.vendor.info().clone())
    }

    fn streams(&self) -> &dyn Streams {
        &self.streams
    }

    fn allocate(&self, bytes: usize) -> Result<MemoryHandle> {
        let allocation = self.transfers.zeroed(bytes)?;
        let memory = MemoryHandle(allocation.address);
        lock(&self.allocations).insert(memory, allocation);
        Ok(memory)
    }

    fn free(&self, memory: MemoryHandle) -> Result<()> {
        let allocation = lock(&self.allocations).remove(&memory);
        allocation.ok_or_else(|| failure!(Device, "the device has no memory at {:#x}", memory.0))?.free()
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        Some(&*self.transfers)
    }

    fn target(&self, options: BackendOptions) -> Result<Target> {
        Ok(self.vendor.target(options))
    }

    fn load(
        &self,
        streams: &mut Reservation,
        plan: LinkedPlan,
        options: BackendOptions,
    ) -> Result<Box<dyn PlanRunner>> {
        Ok(Box::new(replay::LoadedPlan::new(self, streams, plan, options)?))
    }
}
