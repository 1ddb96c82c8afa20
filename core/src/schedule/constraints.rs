//! What every scheduler must respect: the streams that each kernel may run on, and what it costs there.

use crate::graph::{Graph, KernelRole};
use crate::ids::{KernelId, StreamId, StreamSet};

#[derive(Clone, Copy)]
pub(crate) struct Constraints<'a> {
    pub graph: &'a Graph<'a>,
    pub streams: usize,
    /// The stream that is kept for the fetches.
    pub fetch_stream: Option<StreamId>,
}

impl Constraints<'_> {
    /// Fetches stand in the step as its first kernels on stream 0, until the loop moves them out.
    pub fn allowed(&self, id: KernelId) -> StreamSet {
        let kernel = self.graph.kernels()[id.index()];
        let offered = StreamSet::first(self.streams);
        let offered = self.fetch_stream.map_or(offered, |reserved| offered.without(reserved));
        if kernel.role() == KernelRole::Step { kernel.streams().and(offered) } else { StreamSet::first(1) }
    }

    /// A fetch that has a stream of its own runs beside the step before, and so takes none of this one's time.
    pub fn cost(&self, id: KernelId) -> u64 {
        let kernel = self.graph.kernels()[id.index()];
        if kernel.role() == KernelRole::Fetch && self.fetch_stream.is_some() { 0 } else { kernel.cost() }
    }

    /// A stream that every kernel may run on, and how long they would take there.
    pub fn serial(&self) -> (Option<StreamId>, u64) {
        let (mut common, mut work) = (StreamSet::ALL, 0);
        for kernel in self.graph.kernel_ids() {
            common = common.and(self.allowed(kernel));
            work += self.cost(kernel);
        }
        (common.iter().next(), work)
    }
}
