//! Finds the edges between kernels that use the same bytes, within a step and from one step to a later one.
//!
//! Partial writes can make their number quadratic, so each buffer has an allowance. One that overruns it is *crowded*,
//! and gets a linear number of edges that order a little more than they must.

use bytemuck::{Pod, Zeroable};

use super::precedence::{Distance, Precedence};
use crate::graph::{Access, Dependencies, Frontier, Graph, KernelRole, Region};
use crate::sort::sort_by_key;
use crate::storage::Carver;

/// Where every write covers its buffer, no access brings more edges than this. Nor does one of a crowded buffer.
const EDGES_PER_ACCESS: u32 = 2;
const EDGES_PER_PARTIAL_WRITE: u32 = 64;

/// The frontier compares strided accesses pair by pair, so a buffer with more such pairs is crowded from the start.
const MOST_STRIDED_PAIRS: u64 = 1 << 22;

const CROWDED: u32 = u32::MAX;

/// An access of a crowded buffer, and its kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Use {
    access: u32,
    kernel: u32,
}

/// How many accesses a buffer has.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    all: u32,
    writes: u32,
    strided: u32,
}

pub(super) struct ConflictFinder<'a> {
    graph: &'a Graph<'a>,
    pub frontier: Frontier<'a>,
    /// For each buffer, the edges that it may still bring, or [`CROWDED`].
    allowances: &'a mut [u32],
    tallies: &'a mut [Tally],
    uses: &'a mut [Use],
}

fn allowance(graph: &Graph<'_>, access: &Access) -> u32 {
    let (buffer, region) = (graph.buffers()[access.buffer().index()], access.region());
    if buffer.is_read_only() || region.is_empty() {
        return 0;
    }
    let is_partial_write = access.is_write() && region.bytes() < buffer.bytes();
    if is_partial_write { EDGES_PER_PARTIAL_WRITE } else { EDGES_PER_ACCESS }
}

impl<'a> ConflictFinder<'a> {
    /// A buffer may use up its allowance before it is found to be crowded.
    pub fn edge_limit(graph: &Graph<'_>) -> usize {
        let allowances = graph.all_accesses().iter().map(|access| allowance(graph, access));
        allowances.filter(|&edges| edges > 0).map(|edges| (edges + EDGES_PER_ACCESS) as usize).sum()
    }

    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        Self {
            graph,
            frontier: Frontier::carve(carver, graph),
            allowances: carver.table(graph.buffers().len()),
            tallies: carver.table(graph.buffers().len()),
            uses: carver.table(graph.all_accesses().len()),
        }
    }

    /// Visits two steps. In the second, a kernel that comes later in the graph can only be one of the first step.
    pub fn add_edges(&mut self, precedence: &mut Precedence<'_>) {
        self.frontier.index();
        self.frontier.restart();
        self.find_strided_crowds();
        self.visit_step(&mut |_, _, _| ());
        self.visit_step(&mut |from, to, buffer| {
            precedence.add(from, to, if from < to { Distance::SAME_STEP } else { Distance::reuse(buffer) });
        });
        self.add_crowded_edges(precedence);
    }

    fn find_strided_crowds(&mut self) {
        self.tallies.fill(Tally::zeroed());
        for access in self.graph.all_accesses() {
            let tally = &mut self.tallies[access.buffer().index()];
            tally.all += 1;
            tally.writes += u32::from(access.is_write());
            tally.strided += u32::from(access.region().pitch().is_some());
        }
        for (allowance, tally) in self.allowances.iter_mut().zip(&*self.tallies) {
            let pairs = u64::from(tally.all) * u64::from(tally.writes.min(tally.strided));
            *allowance = if pairs > MOST_STRIDED_PAIRS { CROWDED } else { 0 };
        }
    }

    fn visit_step(&mut self, on_conflict: &mut dyn FnMut(usize, usize, usize)) {
        let Self { graph, frontier, allowances, .. } = self;
        allowances.iter_mut().filter(|left| **left != CROWDED).for_each(|left| *left = 0);
        for access in graph.all_accesses() {
            let left = &mut allowances[access.buffer().index()];
            *left = left.saturating_add(allowance(graph, access));
        }
        let allowances = core::cell::Cell::from_mut(*allowances).as_slice_of_cells();
        for kernel in graph.kernel_ids() {
            let is_sparse = |buffer: usize| allowances[buffer].get() != CROWDED;
            frontier.visit_by_buffer(kernel, is_sparse, &mut |other, buffer| {
                if other != kernel.index() && is_sparse(buffer) {
                    allowances[buffer].update(|left| left.checked_sub(1).unwrap_or(CROWDED));
                    if is_sparse(buffer) {
                        on_conflict(other, kernel.index(), buffer);
                    }
                }
            });
        }
    }

    fn add_crowded_edges(&mut self, precedence: &mut Precedence<'_>) {
        let (graph, accesses, mut len) = (self.graph, self.graph.all_accesses(), 0);
        for (entry, kernel) in graph.kernels().iter().zip(0..) {
            for at in entry.accesses() {
                let access = &accesses[at];
                if self.allowances[access.buffer().index()] == CROWDED && !access.region().is_empty() {
                    self.uses[len] = Use { access: at as u32, kernel };
                    len += 1;
                }
            }
        }
        let buffer = |used: &Use| accesses[used.access as usize].buffer().index();
        let runs_later = |used: &Use| graph.kernels()[used.kernel as usize].role() != KernelRole::Fetch;
        let uses = &mut self.uses[..len];
        sort_by_key(uses, |used| (buffer(used), runs_later(used), used.access));
        for uses in uses.chunk_by(|a, b| buffer(a) == buffer(b)) {
            precedence.is_exact = false;
            order_groups(accesses, uses, Distance::reuse(buffer(&uses[0])), precedence);
        }
    }
}

/// Whether two runs ascend, or two bands of one matrix's columns do. Either way, so do all in a chain of such pairs.
fn lies_before(a: Region, b: Region) -> bool {
    match (a.pitch(), b.pitch()) {
        (None, None) => a.end() <= b.start(),
        (Some(pitch), Some(other)) if pitch == other => {
            a.start() % pitch + a.bytes() <= b.start() % pitch && b.start() % pitch + b.bytes() <= pitch
        }
        _ => false,
    }
}

/// Cuts one buffer's uses into groups that need no order: reads, or writes that each lie past the one before. A group's
/// last kernel follows the rest of it, and stands for them all to the next group.
fn order_groups(accesses: &[Access], uses: &[Use], reuse: Distance, precedence: &mut Precedence<'_>) {
    let are_independent = |a: &Use, b: &Use| {
        let (a, b) = (&accesses[a.access as usize], &accesses[b.access as usize]);
        a.is_write() == b.is_write() && (!a.is_write() || lies_before(a.region(), b.region()))
    };
    let last_of = |group: &[Use]| group[group.len() - 1].kernel as usize;
    let (mut previous, mut distance) = (last_of(uses), reuse);
    for group in uses.chunk_by(are_independent) {
        for used in group {
            precedence.add(previous, used.kernel as usize, distance);
            precedence.add(used.kernel as usize, last_of(group), Distance::SAME_STEP);
        }
        (previous, distance) = (last_of(group), Distance::SAME_STEP);
    }
}
