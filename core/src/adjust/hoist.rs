//! Moves every fetch to the front of the step, and lets it run one step ahead.

use core::fmt;

use crate::graph::{Access, Graph, GraphBuilder, GraphError, KernelRole, Region};
use crate::ids::{BufferId, KernelId, Names, Numbered, StreamId, StreamSet};
use crate::storage::CapacityError;

/// The most accesses that a graph's fetches can have in all.
const FETCH_ACCESS_LIMIT: usize = 64;

/// Why a graph's fetches cannot be hoisted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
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
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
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
    /// may run on another stream than 0, and either cost more than the two waits that it takes or may not run on 0.
    #[inline(never)]
    pub fn new(graph: Graph<'g>) -> Result<Self, AdjustError> {
        let prefetches = can_prefetch(&graph)? && wants_prefetch(&graph);
        // Filled where it will stay, since a second copy would double the stack that this takes.
        let mut adjuster = Ok(Self { graph, staged: heapless::Vec::new() });
        if prefetches && let Ok(Self { graph, staged }) = &mut adjuster {
            list_fetched_features(graph, staged);
        }
        adjuster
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
        let mut fetches = self.graph.with_role(KernelRole::Fetch);
        let (mut takes, mut all) = (self.staged.iter(), self.graph.kernel_ids());
        let is_other = |kernel: &KernelId| self.graph.kernels()[kernel.index()].role() != KernelRole::Fetch;
        core::iter::from_fn(move || {
            (fetches.next().map(Origin::Kernel))
                .or_else(|| takes.next().copied().map(Origin::Take))
                .or_else(|| all.find(is_other).map(Origin::Kernel))
        })
    }

    /// Fills `builder`, which is empty, with the adjusted graph.
    pub fn adjust<'a>(&self, mut builder: GraphBuilder<'a>) -> Result<Graph<'a>, GraphError> {
        self.fill(&mut builder)?;
        builder.finish_with(self.graph.alignment(), self.graph.wait_cost())
    }

    #[inline(never)]
    fn fill(&self, builder: &mut GraphBuilder<'_>) -> Result<(), CapacityError> {
        let (graph, buffers) = (&self.graph, self.graph.buffers());
        for &buffer in buffers.iter().chain(self.staged.iter().map(|buffer| &buffers[buffer.index()])) {
            builder.buffer(buffer)?;
        }
        for origin in self.origins() {
            match origin {
                Origin::Kernel(id) => {
                    let kernel = &graph.kernels()[id.index()];
                    builder.add(kernel.role(), kernel.cost(), kernel.streams(), graph.accesses(id))?;
                    if kernel.role() == KernelRole::Fetch {
                        for access in builder.last_accesses() {
                            *access = access.moved_to(self.staging(access.buffer()));
                        }
                    }
                }
                Origin::Take(buffer) => {
                    let all = Region::new(0, buffers[buffer.index()].bytes());
                    let accesses = [Access::read(self.staging(buffer), all), Access::write(buffer, all)];
                    builder.add(KernelRole::Take, 1, StreamSet::first(1), &accesses)?;
                }
            }
        }
        Ok(())
    }

    fn staging(&self, buffer: BufferId) -> BufferId {
        let position = self.staged.iter().position(|&staged| staged == buffer);
        position.map_or(buffer, |position| BufferId((self.graph.buffers().len() + position) as u32))
    }
}

/// Fails unless the fetches can be hoisted, and says whether staging the features that they write parts them from
/// the step.
fn can_prefetch(graph: &Graph<'_>) -> Result<bool, AdjustError> {
    let fetches = || graph.with_role(KernelRole::Fetch);
    if fetches().map(|fetch| graph.accesses(fetch).len()).sum::<usize>() > FETCH_ACCESS_LIMIT {
        return Err(AdjustError::TooManyAccesses);
    }
    let mut can_prefetch = graph.with_role(KernelRole::Take).next().is_none();
    for fetch in fetches() {
        for access in graph.accesses(fetch) {
            let (buffer, Some(kernel)) = (access.buffer(), graph.first_step_against(access)) else {
                continue;
            };
            if kernel < fetch {
                return Err(AdjustError::NotFirst { fetch, kernel, buffer });
            }
            let stages = |other: &Access| other.buffer() == buffer && is_feature_write(graph, other);
            can_prefetch &= fetches().any(|fetch| graph.accesses(fetch).iter().any(stages));
        }
    }
    Ok(can_prefetch)
}

fn list_fetched_features(graph: &Graph<'_>, features: &mut heapless::Vec<BufferId, FETCH_ACCESS_LIMIT>) {
    for fetch in graph.with_role(KernelRole::Fetch) {
        for access in graph.accesses(fetch) {
            if is_feature_write(graph, access) && !features.contains(&access.buffer()) {
                // The limit on accesses leaves room.
                _ = features.push(access.buffer());
            }
        }
    }
}

fn wants_prefetch(graph: &Graph<'_>) -> bool {
    let (mut cost, mut is_pinned_away) = (0, false);
    for fetch in graph.kernels().iter().filter(|kernel| kernel.role() == KernelRole::Fetch) {
        if fetch.streams() == StreamSet::first(1) {
            return false;
        }
        cost += fetch.cost();
        is_pinned_away |= !fetch.streams().contains(StreamId(0));
    }
    is_pinned_away || cost > graph.wait_cost().saturating_mul(2)
}

fn is_feature_write(graph: &Graph<'_>, access: &Access) -> bool {
    access.is_write() && graph.buffers()[access.buffer().index()].is_feature()
}
