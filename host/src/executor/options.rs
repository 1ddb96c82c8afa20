//! What to compile a model for.

use anabranch_core::StreamSet;

use crate::device::Device;
use crate::error::{Result, ensure};
use crate::model::Bindings;
use crate::tensor::{Tensor, Tensors};

/// Options for [`Model::compile`](crate::Model::compile).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompileOptions {
    pub(super) device: Option<Device>,
    pub(super) streams: Option<usize>,
    pub(super) bindings: Bindings,
    pub(super) skips_fusion: bool,
}

impl CompileOptions {
    /// The best device, with its default number of streams.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs on this device.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Uses at most this many streams, and never over 64 or what the device has left. On the CPU that is also the limit on threads.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: Some(streams), ..self }
    }

    /// Binds a symbolic dimension.
    pub fn dim(mut self, name: &str, len: usize) -> Self {
        self.bindings.dims.push((name.to_owned(), len));
        self
    }

    /// Binds symbolic dimensions from inputs like those that will be run. If a shape depends on an input's
    /// values, as with a `Reshape` whose target is an input, runs must then give it these same values.
    pub fn inputs(mut self, examples: &Tensors) -> Self {
        self.bindings.examples = examples.clone();
        self
    }

    /// Makes an input a constant, so that whatever depends only on it is folded. Runs no longer take it.
    pub fn constant(mut self, name: &str, tensor: Tensor) -> Self {
        self.bindings.constants.insert(name, tensor);
        self
    }

    /// Whether operators are fused, as they are by default. Fusion can change results by rounding.
    pub fn fusion(self, is_on: bool) -> Self {
        Self { skips_fusion: !is_on, ..self }
    }

    /// The device, and the most streams to plan for, given that pins need `pinned`.
    pub(super) fn target(&self, pinned: usize) -> Result<(Device, usize)> {
        let device = self.device.clone().map_or_else(|| Device::open("auto"), Ok)?;
        let wanted = self.streams.unwrap_or_else(|| device.default_streams().max(pinned));
        ensure!(wanted > 0, "a plan needs at least one stream");
        let streams = wanted.min(device.available_streams()).clamp(1, StreamSet::LIMIT);
        Ok((device, streams))
    }
}
