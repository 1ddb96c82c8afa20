//! NVIDIA's GPUs.

pub(crate) mod driver;
mod graph;
mod mailbox;
mod native;
#[cfg(test)]
mod tests;
mod user;

use std::sync::Arc;

use driver::{Function, Gemm, Geometry, Gpu, Libraries};
pub use user::{CudaKernel, CudaModule};

use super::accelerator::{Native, Profile, Runtime, Vendor};
use super::backend::BackendOptions;
use super::threads::{EVENT_LIMIT, STREAM_LIMIT};
use crate::compile::CompiledPlan;
use crate::error::Result;
use crate::targets::{self, Target};

/// Of the arena's buffers, as cuBLAS asks of a workspace.
pub(crate) const ALIGNMENT: usize = 256;

/// The threads in a block of one of our kernels, as in `kernels/launch.cu`.
pub(crate) const BLOCK: u32 = 256;

/// One of our own kernels in a plan. It is given the address of each of its accesses.
pub(crate) enum Operation {
    /// Its last parameter says where to report a bad value.
    Generated(Function, Geometry),
    Product(Gemm),
}

pub(super) struct Cuda(Arc<Gpu>);

impl Cuda {
    /// Each GPU, of which there is at least one.
    pub fn open_all() -> Result<Vec<Result<Self>>> {
        Ok((0..Libraries::get()?.devices).map(Self::open).collect())
    }

    pub fn open(ordinal: u32) -> Result<Self> {
        Gpu::open(ordinal).map(|gpu| Self(Arc::new(gpu)))
    }
}

impl Vendor for Cuda {
    fn runtime(&self) -> Arc<dyn Runtime> {
        Arc::clone(&self.0) as _
    }

    fn profile(&self) -> Result<Profile> {
        let Gpu { ordinal, info, libraries, .. } = &*self.0;
        Ok(Profile {
            name: format!("cuda:{ordinal}"),
            description: format!(
                "{}, capability {}, CUDA {}",
                info.name(),
                info.capability(),
                libraries.version()
            ),
            info: info.clone(),
            stream_limit: STREAM_LIMIT,
            event_limit: EVENT_LIMIT,
            padded: |bytes| bytes,
        })
    }

    fn target(&self, _: BackendOptions) -> Target {
        Target::Cuda(targets::cuda::Target(Arc::clone(&self.0)))
    }

    fn load(&self, plan: &CompiledPlan, tuning: BackendOptions) -> Result<Box<dyn Native>> {
        Ok(Box::new(native::Kernels::new(&self.0, &plan.plan, plan, tuning)?))
    }
}
