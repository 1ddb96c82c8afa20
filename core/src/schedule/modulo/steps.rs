//! Adds the edges that the loop itself needs.
//!
//! A kernel must know that its step exists, so it follows that step's fetches, and a fetch follows those of the step
//! before. A step starts only when the one that is the steps in flight before it has ended.

use super::costs::Costs;
use super::precedence::{Distance, Precedence};
use crate::graph::{Graph, KernelRole};
use crate::storage::Carver;

/// The most kernels that can start a step side by side. Each needs an edge from every kernel that ends one.
const ROOT_LIMIT: usize = 8;

type Kernels = heapless::Vec<usize, ROOT_LIMIT>;

pub(super) struct StepLinker<'a> {
    graph: &'a Graph<'a>,
    /// For each kernel, 1 if another of its step precedes it, and 1 if another follows it. Fetches count only as that.
    has_predecessor: &'a mut [u8],
    has_successor: &'a mut [u8],
}

impl<'a> StepLinker<'a> {
    pub fn edge_limit(graph: &Graph<'_>) -> usize {
        let (kernels, fetches) = (graph.kernels().len(), graph.with_role(KernelRole::Fetch).count());
        2 * kernels * if fetches > 0 { fetches } else { kernels }.min(ROOT_LIMIT)
            + fetches.min(ROOT_LIMIT).pow(2)
    }

    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        let kernels = graph.kernels().len();
        Self { graph, has_predecessor: carver.table(kernels), has_successor: carver.table(kernels) }
    }

    /// The conflicts' edges come first.
    pub fn add_edges(&mut self, costs: &Costs<'_>, precedence: &mut Precedence<'_>) {
        self.find_neighbours(precedence);
        let (roots, gates) = match self.fetches().next() {
            Some(_) => self.link_fetches(costs, precedence),
            None => self.choose_roots(costs),
        };
        for &gate in &gates {
            self.sources().for_each(|source| precedence.add(gate, source, Distance::SAME_STEP));
        }
        self.find_neighbours(precedence);
        for sink in (0..costs.kernels()).filter(|&kernel| self.has_successor[kernel] == 0) {
            roots.iter().for_each(|&root| precedence.add(sink, root, Distance::IN_FLIGHT));
        }
    }

    fn find_neighbours(&mut self, precedence: &Precedence<'_>) {
        self.has_predecessor.fill(0);
        self.has_successor.fill(0);
        for edge in precedence.all().iter().filter(|edge| edge.distance == Distance::SAME_STEP) {
            self.has_predecessor[edge.to()] |= u8::from(!self.is_fetch(edge.from()));
            self.has_successor[edge.from()] = 1;
        }
    }

    fn is_fetch(&self, kernel: usize) -> bool {
        self.graph.kernels()[kernel].role() == KernelRole::Fetch
    }

    fn fetches(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.graph.with_role(KernelRole::Fetch).map(|fetch| fetch.index())
    }

    /// The kernels that follow nothing of their step but fetches.
    fn sources(&self) -> impl Iterator<Item = usize> {
        (0..self.has_predecessor.len())
            .filter(|&kernel| self.has_predecessor[kernel] == 0 && !self.is_fetch(kernel))
    }

    /// Returns the *roots*, which start a step, and the *gates*, which every source must follow. A few fetches may run
    /// side by side, but keep the graph's order if they are pinned to one stream. Many run one after another.
    fn link_fetches(&self, costs: &Costs<'_>, precedence: &mut Precedence<'_>) -> (Kernels, Kernels) {
        let Some(fetches) = few(self.fetches()) else {
            let ends = [self.fetches().min(), self.fetches().max()].map(Option::unwrap_or_default);
            for (fetch, next) in self.fetches().zip(self.fetches().skip(1)) {
                precedence.add(fetch, next, Distance::SAME_STEP);
            }
            precedence.add(ends[1], ends[0], Distance::NEXT_STEP);
            precedence.is_exact = false;
            return (Kernels::from_array([ends[0]]), Kernels::from_array([ends[1]]));
        };
        let pin = |fetch| costs.allowed(fetch).sole_member();
        for &from in &fetches {
            for &to in &fetches {
                let keeps_order = from < to && pin(from).is_some() && pin(from) == pin(to);
                precedence.add(from, to, if keeps_order { Distance::SAME_STEP } else { Distance::NEXT_STEP });
            }
        }
        (fetches.clone(), fetches)
    }

    /// The same where nothing is fetched. Of many sources, the cheapest goes ahead of the others.
    fn choose_roots(&self, costs: &Costs<'_>) -> (Kernels, Kernels) {
        if let Some(sources) = few(self.sources()) {
            return (sources, Kernels::new());
        }
        let cheapest = Kernels::from_iter(self.sources().min_by_key(|&source| costs.of(source)));
        (cheapest.clone(), cheapest)
    }
}

fn few(mut kernels: impl Iterator<Item = usize>) -> Option<Kernels> {
    let mut list = Kernels::new();
    kernels.try_for_each(|kernel| list.push(kernel)).ok().map(|()| list)
}
