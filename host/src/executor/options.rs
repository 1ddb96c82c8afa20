//! What to compile a model for.

use crate::device::Device;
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

    /// Uses at most this many streams, and never over 64. On the CPU that is also the limit on threads.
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
}
