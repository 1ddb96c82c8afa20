//! Models that Huawei's graph engine has compiled.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::Ascend;
use super::driver::{LoadedOffline, OfflinePort};
use crate::device::Device;
use crate::device::accelerator::{Accelerator, ExternalKernel, RawStream};
use crate::device::work::NativeLaunch;
use crate::error::{Context, Result, unsupported};
use crate::lower::Closure;
use crate::tensor::TensorType;

/// An `.om` file, as `atc` writes them, loaded on an Ascend card. It runs [by itself](Self::compile), or as
/// [one node](crate::KernelGraphBuilder::offline_model) of a kernel graph.
#[derive(Clone)]
pub struct OfflineModel {
    loaded: Arc<LoadedOffline>,
    device: Device,
}

fn typed(ports: &[OfflinePort]) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
    ports.iter().map(|port| (port.name.as_str(), &port.ty))
}

impl OfflineModel {
    /// The model's shapes must be fixed, and its inputs and outputs of the types in [`DType`](crate::DType).
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let ascend =
            Accelerator::of(device)?.and_then(|own| (&*own.vendor as &dyn Any).downcast_ref::<Ascend>());
        let ascend = ascend.ok_or_else(|| {
            unsupported!("an .om file runs only on Ascend, such as acl:0, and not on {}", device.name())
        });
        let loaded = ascend
            .and_then(|ascend| LoadedOffline::load(&ascend.0, path.as_ref()))
            .context(|| path.as_ref().display())?;
        Ok(Self { loaded: Arc::new(loaded), device: device.clone() })
    }

    /// The device that it was loaded on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The name and type of each input, in order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        typed(&self.loaded.inputs)
    }

    /// The name and type of each output, in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        typed(&self.loaded.outputs)
    }

    pub(crate) fn closure(&self) -> Closure {
        let (loaded, owner) = (Arc::clone(&self.loaded), Some(Arc::clone(&self.loaded.card) as _));
        // SAFETY: a launcher is given a live stream of its owner's, and operands of the types that were declared.
        let launch = NativeLaunch::new(move |stream, addresses: &[u64]| unsafe {
            loaded.run(RawStream(stream), addresses)
        });
        ExternalKernel { launch, owner, obstacle: Some("an offline model") }.into_closure()
    }
}

impl fmt::Debug for OfflineModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [inputs, outputs] =
            [&self.loaded.inputs, &self.loaded.outputs].map(|ports| typed(ports).collect::<Vec<_>>());
        f.debug_struct("OfflineModel")
            .field("inputs", &inputs)
            .field("outputs", &outputs)
            .finish_non_exhaustive()
    }
}
