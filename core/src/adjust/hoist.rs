//! Moves every fetch to the front of the step, and lets it run one step ahead.

use core::fmt;

use crate::graph::{Access, Graph, GraphBuilder, GraphError, KernelRole, Region};
use crate::ids::{BufferId, KernelId, Names, Numbered, StreamId, StreamSet};

/// The most accesses that a graph's fetches can have in all.
const FETCH_ACCESS_LIMIT: usize = 64;

/// Why a graph's fetches cannot be hoisted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum AdjustError {
    /// `fetch` must follow `kernel`, with which it shares `buffer`.
    NotFirst { fetch: KernelId, kernel: KernelId, buffer: BufferId },
    /// The fetches have more than 64 accesses in all.
    TooManyAccesses,
}

impl AdjustError {
    /// The message, with kernels and buffers called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::NotFirst { fetch, kernel, buffer } => {
                let (fetch, kernel, buffer) =
                    (names.kernel(fetch), names.kernel(kernel), names.buffer(buffer));
                write!(
                    f,
                    "{fetch} is a fetch and so runs first, but it must follow {kernel}, which uses {buffer}"
                )
            }
            Self::TooManyAccesses => write!(f, "the fetches have over {FETCH_ACCESS_LIMIT} accesses in all"),
        })
    }
}

impl fmt::Display for AdjustError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for AdjustError {}

/// What a kernel of the adjusted graph is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// This kernel of the original graph.
    Kernel(KernelId),
    /// A copy of a whole staging buffer, its read, into this buffer, its write.
    Take(BufferId),
}

/// Makes the graph that a sunk loop runs: the fetches, then the takes, then the rest, each in their own order.
///
/// To prefetch, each feature that a fetch writes gets a staging buffer, which the fetch writes instead. A take
/// copies it out at the start of the step, and from then on the next fetch can run. Buffers keep their numbers,
/// and the staging ones follow. A graph that has takes already stays as it is.
#[derive(Clone, Debug)]
pub struct Adjuster<'g> {
    graph: Graph<'g>,
    staged: heapless::Vec<BufferId, FETCH_ACCESS_LIMIT>,
}

impl<'g> Adjuster<'g> {
    /// An adjuster that prefetches if the fetches share nothing with the step but the features that they write,
    /// and either cost more than the two waits that it takes or may not run on stream 0.
    pub fn new(graph: Graph<'g>) -> Result<Self, AdjustError> {
        let (mut staged, mut can_prefetch) =
            (heapless::Vec::new(), graph.with_role(KernelRole::Take).next().is_none());
        let fetches = || graph.with_role(KernelRole::Fetch);
        let accesses =
            || fetches().flat_map(|fetch| graph.accesses(fetch).iter().map(move |&access| (fetch, access)));
        if accesses().count() > FETCH_ACCESS_LIMIT {
            return Err(AdjustError::TooManyAccesses);
        }
        for buffer in accesses().filter(|(_, access)| access.is_write()).map(|(_, access)| access.buffer()) {
            if graph.buffers()[buffer.index()].is_feature() && !staged.contains(&buffer) {
                staged.push(buffer).map_err(|_| AdjustError::TooManyAccesses)?;
            }
        }
        for (fetch, access) in accesses() {
            let buffer = access.buffer();
            let conflicts =
                |other: &Access| other.buffer() == buffer && (other.is_write() || access.is_write());
            match graph
                .with_role(KernelRole::Step)
                .find(|&kernel| graph.accesses(kernel).iter().any(conflicts))
            {
                Some(kernel) if kernel < fetch => {
                    return Err(AdjustError::NotFirst { fetch, kernel, buffer });
                }
                Some(_) => can_prefetch &= staged.contains(&buffer),
                None => (),
            }
        }
        let kernels = || fetches().map(|fetch| graph.kernels()[fetch.index()]);
        let pays = kernels().map(|fetch| fetch.cost()).sum::<u64>() > graph.wait_cost().saturating_mul(2);
        if !can_prefetch || (!pays && kernels().all(|fetch| fetch.streams().contains(StreamId(0)))) {
            staged.clear();
        }
        Ok(Self { graph, staged })
    }

    /// Only hoists, for a loop that has no stream to spare.
    #[must_use]
    pub fn without_prefetch(self) -> Self {
        Self { staged: heapless::Vec::new(), ..self }
    }

    /// The buffers that get a staging buffer, in the order of those; none if there is no prefetching.
    pub fn staged(&self) -> &[BufferId] {
        &self.staged
    }

    /// How many buffers, kernels and accesses the adjusted graph has.
    pub fn slots_needed(&self) -> [usize; 3] {
        let (graph, takes) = (self.graph, self.staged.len());
        [graph.buffers().len() + takes, graph.kernels().len() + takes, graph.all_accesses().len() + 2 * takes]
    }

    /// What each kernel of the adjusted graph is, in order.
    pub fn origins(&self) -> impl Iterator<Item = Origin> {
        let is_fetch = |kernel: &KernelId| self.graph.kernels()[kernel.index()].role() == KernelRole::Fetch;
        let rest = self.graph.kernel_ids().filter(move |kernel| !is_fetch(kernel));
        let fetches = self.graph.kernel_ids().filter(is_fetch).map(Origin::Kernel);
        fetches.chain(self.staged.iter().copied().map(Origin::Take)).chain(rest.map(Origin::Kernel))
    }

    /// Fills `builder`, which is empty, with the adjusted graph.
    pub fn adjust<'a>(&self, mut builder: GraphBuilder<'a>) -> Result<Graph<'a>, GraphError> {
        let (graph, buffers) = (self.graph, self.graph.buffers());
        for &buffer in buffers.iter().chain(self.staged.iter().map(|buffer| &buffers[buffer.index()])) {
            builder.buffer(buffer)?;
        }
        for origin in self.origins() {
            match origin {
                Origin::Kernel(id) => {
                    let kernel = graph.kernels()[id.index()];
                    let accesses = graph.accesses(id).iter().map(|&access| match kernel.role() {
                        KernelRole::Fetch => access.moved_to(self.staging(access.buffer())),
                        _ => access,
                    });
                    builder.add(kernel.role(), kernel.cost(), kernel.streams(), accesses)?
                }
                Origin::Take(buffer) => {
                    let all = Region::new(0, buffers[buffer.index()].bytes());
                    let accesses = [Access::read(self.staging(buffer), all), Access::write(buffer, all)];
                    builder.add(KernelRole::Take, 1, StreamSet::first(1), accesses.into_iter())?
                }
            };
        }
        builder.finish()?.with_alignment(graph.alignment())?.with_wait_cost(graph.wait_cost())
    }

    fn staging(&self, buffer: BufferId) -> BufferId {
        let position = self.staged.iter().position(|&staged| staged == buffer);
        position.map_or(buffer, |position| BufferId((self.graph.buffers().len() + position) as u32))
    }
}
