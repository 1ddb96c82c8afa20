//! Trace points, by the names of nodes and kernels.

use anabranch_core::KernelId;

use crate::error::{Result, invalid};
use crate::lower::LoweredKernel;
use crate::plan::KernelGraph;

/// The places in a step that a [`Trace`](crate::Trace) marks. A name is that of a node or a kernel, as a plan
/// shows it; one that matches nothing is an error when compiling.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TracePoints {
    forward_start: Option<String>,
    backward_end: Option<String>,
    step_end: Option<String>,
    pub(crate) spans: Vec<String>,
}

impl TracePoints {
    /// The forward pass starts with the step's first kernel, and the step ends with its last. So does the backward
    /// pass, but in a training step, where it ends with the last gradient.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts the forward pass just before `name`.
    pub fn forward_start(self, name: &str) -> Self {
        Self { forward_start: Some(name.to_owned()), ..self }
    }

    /// Ends the backward pass just after `name`.
    pub fn backward_end(self, name: &str) -> Self {
        Self { backward_end: Some(name.to_owned()), ..self }
    }

    /// Ends the step just after `name`.
    pub fn step_end(self, name: &str) -> Self {
        Self { step_end: Some(name.to_owned()), ..self }
    }

    /// Adds a point on each side of `name`.
    pub fn around(mut self, name: &str) -> Self {
        self.spans.push(name.to_owned());
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        [&self.forward_start, &self.backward_end, &self.step_end].into_iter().flatten().chain(&self.spans)
    }

    pub(crate) fn locate<'a, K>(
        &self,
        graph: &KernelGraph,
        kernels: &[Option<&LoweredKernel<K>>],
        spans: &'a mut Vec<[KernelId; 2]>,
    ) -> Result<anabranch_core::TracePoints<'a>> {
        let kernel = |id: KernelId| kernels[id.index()];
        let find = |name: &String| {
            let is_part = |id| {
                kernel(id).is_some_and(|kernel| kernel.node() == name) || graph.kernel_name(id) == Some(name)
            };
            span(kernels.len(), is_part).ok_or_else(|| {
                invalid!(
                    "the trace point {name:?} names no kernel; it may be misspelt, or folded or fused away"
                )
            })
        };
        let mut points = anabranch_core::TracePoints::new();
        if let Some([first, _]) = self.forward_start.as_ref().map(find).transpose()? {
            points = points.forward_start(first);
        }
        let backward_end = self.backward_end.as_ref().map(find).transpose()?;
        if let Some([_, last]) = backward_end
            .or_else(|| span(kernels.len(), |id| kernel(id).is_some_and(|kernel| kernel.ends_backward)))
        {
            points = points.backward_end(last);
        }
        if let Some([_, last]) = self.step_end.as_ref().map(find).transpose()? {
            points = points.step_end(last);
        }
        *spans = self.spans.iter().map(find).collect::<Result<_>>()?;
        Ok(points.around(spans))
    }
}

/// The first and the last of so many kernels that are part of something.
fn span(kernels: usize, is_part: impl Fn(KernelId) -> bool) -> Option<[KernelId; 2]> {
    let mut parts = (0..kernels as u32).map(KernelId::new).filter(|&kernel| is_part(kernel));
    parts.next().map(|first| [first, parts.next_back().unwrap_or(first)])
}
