//! Where a plan's trace points go.

use crate::graph::{Graph, KernelRole};
use crate::ids::KernelId;
use crate::plan::TracePoint;

/// The kernels around which a plan tells its driver of [`TracePoint`]s, each on that kernel's stream.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TracePoints<'a> {
    forward_start: Option<KernelId>,
    backward_end: Option<KernelId>,
    step_end: Option<KernelId>,
    custom: &'a [[KernelId; 2]],
}

impl<'a> TracePoints<'a> {
    /// The forward pass starts with the step's first kernel, and both it and the step end with the last.
    pub const fn new() -> Self {
        Self { forward_start: None, backward_end: None, step_end: None, custom: &[] }
    }

    /// Starts the forward pass just before `kernel`.
    pub const fn forward_start(self, kernel: KernelId) -> Self {
        Self { forward_start: Some(kernel), ..self }
    }

    /// Ends the backward pass just after `kernel`.
    pub const fn backward_end(self, kernel: KernelId) -> Self {
        Self { backward_end: Some(kernel), ..self }
    }

    /// Ends the step just after `kernel`.
    pub const fn step_end(self, kernel: KernelId) -> Self {
        Self { step_end: Some(kernel), ..self }
    }

    /// Adds a pair of points for each span, numbered from 0: before its first kernel, and after its last.
    pub const fn around(self, spans: &'a [[KernelId; 2]]) -> Self {
        Self { custom: spans, ..self }
    }

    /// Fills in the defaults, or returns a kernel that the graph lacks.
    pub(crate) fn resolve(self, graph: Graph<'_>) -> Result<Self, KernelId> {
        let named = [self.forward_start, self.backward_end, self.step_end].into_iter().flatten();
        let mut named = named.chain(self.custom.iter().flatten().copied());
        named.find(|kernel| kernel.index() >= graph.kernels().len()).map_or(Ok(()), Err)?;
        let step_end = self.step_end.or(graph.with_role(KernelRole::Step).next_back());
        let forward_start = self.forward_start.or(graph.with_role(KernelRole::Step).next());
        Ok(Self { forward_start, backward_end: self.backward_end.or(step_end), step_end, ..self })
    }

    pub(crate) fn len(&self) -> usize {
        [self.forward_start, self.backward_end, self.step_end].iter().flatten().count()
            + 2 * self.custom.len()
    }

    pub(crate) fn before(&self, kernel: KernelId) -> impl Iterator<Item = TracePoint> {
        let start = (self.forward_start == Some(kernel)).then_some(TracePoint::ForwardStart);
        start.into_iter().chain(self.spans(0, kernel).map(TracePoint::Before))
    }

    pub(crate) fn after(&self, kernel: KernelId) -> impl Iterator<Item = TracePoint> {
        let backward_end = (self.backward_end == Some(kernel)).then_some(TracePoint::BackwardEnd);
        let step_end = (self.step_end == Some(kernel)).then_some(TracePoint::StepEnd);
        self.spans(1, kernel).map(TracePoint::After).chain(backward_end).chain(step_end)
    }

    fn spans(&self, side: usize, kernel: KernelId) -> impl Iterator<Item = u32> {
        self.custom.iter().zip(0..).filter(move |(span, _)| span[side] == kernel).map(|(_, number)| number)
    }
}
