//! NVIDIA's GPUs.

mod driver;
mod graph;
mod kernels;
mod mailbox;
mod modules;
#[cfg(test)]
mod tests;
mod user;

use std::sync::Arc;

use anabranch_core::DeviceInfo;
use driver::{Gpu, Libraries};
use modules::ModuleCache;
pub use user::{CudaKernel, CudaModule};

use super::DeviceKind;
use super::accelerator::{DEFAULT_STREAMS, Runtime, Vendor, VendorKernels};
use super::backend::{BackendOptions, DeviceId, Properties};
use super::threads::{EVENT_LIMIT, STREAM_LIMIT};
use crate::compile::CompiledPlan;
use crate::error::Result;
use crate::targets::{Target, cuda};

#[derive(Clone)]
pub(super) struct Cuda {
    gpu: Arc<Gpu>,
    modules: Arc<ModuleCache>,
}

impl Cuda {
    /// Each GPU, of which there is at least one.
    pub fn open_all() -> Result<Vec<Result<Self>>> {
        Ok((0..Libraries::get()?.devices).map(Self::open).collect())
    }

    pub fn open(ordinal: u32) -> Result<Self> {
        let gpu = Arc::new(Gpu::open(ordinal)?);
        Ok(Self { modules: Arc::new(ModuleCache::new(&gpu)), gpu })
    }
}

impl Vendor for Cuda {
    fn runtime(&self) -> Arc<dyn Runtime> {
        Arc::clone(&self.gpu) as _
    }

    fn properties(&self) -> Result<Properties> {
        let Gpu { ordinal, info, libraries, .. } = &*self.gpu;
        Ok(Properties {
            id: DeviceId::unique(),
            kind: DeviceKind::Cuda,
            name: format!("cuda:{ordinal}"),
            description: format!(
                "{}, capability {}, CUDA {}",
                info.name(),
                info.capability(),
                libraries.version()
            ),
            default_streams: DEFAULT_STREAMS,
            stream_limit: STREAM_LIMIT,
            event_limit: EVENT_LIMIT,
            in_flight_limit: 1,
        })
    }

    fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    fn target(&self, _: BackendOptions) -> Target {
        let info = &self.gpu.info;
        Target::Cuda(cuda::Target {
            multiprocessors: info.multiprocessors(),
            capability: info.capability(),
            max_blocks: info.grid_limits()[0],
        })
    }

    fn load(&self, plan: &CompiledPlan, options: BackendOptions) -> Result<Box<dyn VendorKernels>> {
        Ok(Box::new(kernels::LoadedKernels::new(self, plan, options)?))
    }
}
