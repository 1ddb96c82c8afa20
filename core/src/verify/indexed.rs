//! Checks that conflicting accesses run in the graph's order, in buffers with too many writes to compare each pair.
//!
//! The kernels are taken in the graph's order. Of each stream, a kernel's clock says how many commands are done, so an
//! earlier kernel's access is a danger only if its launch is past that. The reads of one buffer on one stream form a
//! binary tree, as do the writes, and a subtree is passed over if all its launches are done or its hull is elsewhere.
//! In a loop the kernels are then taken again, against all the accesses of the step before.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::order::Order;
use super::pairwise::WRITE_LIMIT;
use super::pipeline::PASS;
use super::{Fault, Found, Report};
use crate::graph::{Access, Graph, Region};
use crate::ids::{BufferId, KernelId};
use crate::plan::Plan;
use crate::sort::sort_by;
use crate::storage::{Carver, fill};

/// The search ends after so many races, since a plan can have one for each pair of accesses.
const RACE_LIMIT: u32 = 1000;

const NONE: u32 = u32::MAX;

/// An access, as the root of the subtree of which it is the middle node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Node {
    access: u32,
    kernel: u32,
    buffer: u32,
    is_write: u32,
    stream: u32,
    /// The ordinal of its launch, and the latest one in its subtree. Kernels that are not yet taken count as 0.
    ordinal: u32,
    latest_ordinal: u32,
    /// One past the last node of its whole tree.
    tree_end: u32,
}

impl Node {
    fn tree(&self) -> (u32, u32, u32) {
        (self.buffer, self.is_write, self.stream)
    }
}

/// An access for which races are sought.
struct Query<'q> {
    kernel: KernelId,
    access: &'q Access,
    is_next_step: bool,
}

pub(super) struct IndexedChecker<'a> {
    graph: &'a Graph<'a>,
    plan: &'a Plan<'a>,
    /// For each buffer, how many writes have bytes of it.
    writes: &'a mut [u32],
    /// The accesses that have bytes of a buffer with many writes, tree by tree.
    nodes: &'a mut [Node],
    hulls: &'a mut [Access],
    /// For each buffer, the longest stride that is used in it.
    pitches: &'a mut [u64],
    /// For each buffer, its first node; for each access, its own.
    first_nodes: &'a mut [u32],
    node_of: &'a mut [u32],
    races: u32,
}

impl<'a> IndexedChecker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, plan: &'a Plan<'a>) -> Self {
        let (buffers, accesses) = (graph.buffers().len(), graph.all_accesses().len());
        Self {
            graph,
            plan,
            writes: carver.table(buffers),
            nodes: carver.table(accesses),
            hulls: carver.table(accesses),
            pitches: carver.table(buffers),
            first_nodes: carver.table(buffers),
            node_of: carver.table(accesses),
            races: 0,
        }
    }

    pub fn check(&mut self, order: &Order<'_>, report: Report<'_>) -> Found {
        self.count_writes()?;
        self.sort_nodes(order)?;
        self.build_trees()?;
        for kernel in self.graph.kernel_ids() {
            self.check_kernel(kernel, order.clocks.get(kernel.index())?, false, report)?;
            self.take(kernel, order.launches.get(kernel.index())?.ordinal)?;
        }
        if let Some(clocks) = &order.next_clocks {
            for kernel in self.graph.kernel_ids() {
                self.check_kernel(kernel, clocks.get(kernel.index())?, true, report)?;
            }
        }
        Some(())
    }

    fn count_writes(&mut self) -> Found {
        fill(self.writes, 0);
        for access in self.graph.all_accesses() {
            *self.writes.get_mut(access.buffer().index())? +=
                u32::from(access.is_write() && !access.region().is_empty());
        }
        Some(())
    }

    fn sort_nodes(&mut self, order: &Order<'_>) -> Found {
        let (accesses, mut len) = (self.graph.all_accesses(), 0);
        self.pitches.fill(0);
        for ((entry, launch), kernel) in self.graph.kernels().iter().zip(&*order.launches).zip(0..) {
            for at in entry.accesses() {
                let access = accesses.get(at)?;
                if !access.region().is_empty() && *self.writes.get(access.buffer().index())? > WRITE_LIMIT {
                    *self.nodes.get_mut(len)? = Node {
                        access: at as u32,
                        kernel,
                        buffer: access.buffer().0,
                        is_write: access.is_write().into(),
                        stream: launch.stream,
                        ..Node::zeroed()
                    };
                    len += 1;
                    let pitch = self.pitches.get_mut(access.buffer().index())?;
                    *pitch = access.region().pitch().unwrap_or(0).max(*pitch);
                }
            }
        }
        self.nodes = core::mem::take(&mut self.nodes).get_mut(..len)?;
        let place = |node: &Node| (accesses.get(node.access as usize).map(|at| at.locality()), node.access);
        sort_by(self.nodes, |a, b| a.tree().cmp(&b.tree()).then_with(|| place(a).cmp(&place(b))));
        Some(())
    }

    fn build_trees(&mut self) -> Found {
        fill(self.first_nodes, NONE);
        fill(self.node_of, NONE);
        let mut end = self.nodes.len();
        for at in (0..self.nodes.len()).rev() {
            let node = self.nodes.get_mut(at)?;
            node.tree_end = end as u32;
            *self.first_nodes.get_mut(node.buffer as usize)? = at as u32;
            *self.node_of.get_mut(node.access as usize)? = at as u32;
            let tree = node.tree();
            if self.nodes.get(at.wrapping_sub(1)).is_none_or(|before| before.tree() != tree) {
                self.find_hulls(at..end)?;
                end = at;
            }
        }
        Some(())
    }

    /// Returns the hull of a subtree that has nodes. The planner makes hulls too, so each is checked here.
    fn find_hulls(&mut self, nodes: Range<usize>) -> Found<Access> {
        let root = nodes.start.midpoint(nodes.end);
        let mut hull = *self.graph.all_accesses().get(self.nodes.get(root)?.access as usize)?;
        for subtree in [nodes.start..root, root + 1..nodes.end] {
            if !subtree.is_empty() {
                let (so_far, below) = (hull, self.find_hulls(subtree)?);
                hull = so_far.hull(below, *self.pitches.get(hull.buffer().index())?);
                [so_far, below].iter().all(|part| holds(hull.region(), part.region())).then_some(())?;
            }
        }
        *self.hulls.get_mut(root)? = hull;
        Some(hull)
    }

    /// The tree that starts at the node `first`, if that is one of `buffer`.
    fn tree_at(&self, first: usize, buffer: BufferId) -> Option<(Node, Range<usize>)> {
        let node = self.nodes.get(first).filter(|node| node.buffer == buffer.0)?;
        Some((*node, first..node.tree_end as usize))
    }

    fn check_kernel(
        &mut self,
        kernel: KernelId,
        clock: &[u32],
        is_next_step: bool,
        report: Report<'_>,
    ) -> Found {
        for access in self.graph.accesses(kernel) {
            // A ring's copy is not used again in the next step, but only after the others.
            let rest = if is_next_step { (self.plan.copies(access.buffer()) - 1) * PASS } else { 0 };
            let mut next = *self.first_nodes.get(access.buffer().index())? as usize;
            while let Some((first, tree)) = self.tree_at(next, access.buffer()) {
                next = tree.end;
                if access.is_write() || first.is_write == 1 {
                    let done = clock.get(first.stream as usize)? + rest;
                    self.search(tree, done, &Query { kernel, access, is_next_step }, report)?;
                }
            }
        }
        Some(())
    }

    /// Reports the accesses of a subtree that overlap the query's, and are launched after the ordinal that is `done`.
    fn search(&mut self, nodes: Range<usize>, done: u32, query: &Query<'_>, report: Report<'_>) -> Found {
        if nodes.is_empty() || self.races == RACE_LIMIT {
            return Some(());
        }
        let root = nodes.start.midpoint(nodes.end);
        let node = *self.nodes.get(root)?;
        if node.latest_ordinal <= done || !query.access.overlaps(self.hulls.get(root)?) {
            return Some(());
        }
        if node.ordinal > done && query.access.overlaps(self.graph.all_accesses().get(node.access as usize)?)
        {
            let (first, second, buffer) = (KernelId(node.kernel), query.kernel, query.access.buffer());
            report(match query.is_next_step {
                false => Fault::Race { first, second, buffer },
                true => Fault::RaceAcrossSteps { first, second, buffer },
            });
            self.races += 1;
        }
        self.search(nodes.start..root, done, query, report)?;
        self.search(root + 1..nodes.end, done, query, report)
    }

    /// Makes the accesses of `kernel`, which is launched at `ordinal`, count against those that follow.
    fn take(&mut self, kernel: KernelId, ordinal: u32) -> Found {
        for at in self.graph.kernels().get(kernel.index())?.accesses() {
            let own = *self.node_of.get(at)? as usize;
            let Some(node) = self.nodes.get_mut(own) else { continue };
            node.ordinal = ordinal;
            let mut nodes = *self.first_nodes.get(node.buffer as usize)? as usize..node.tree_end as usize;
            while let end = self.nodes.get(nodes.start)?.tree_end as usize
                && end != nodes.end
            {
                nodes.start = end;
            }
            while nodes.contains(&own) {
                let root = nodes.start.midpoint(nodes.end);
                let latest = &mut self.nodes.get_mut(root)?.latest_ordinal;
                *latest = ordinal.max(*latest);
                nodes = if own < root { nodes.start..root } else { root + 1..nodes.end };
            }
        }
        Some(())
    }
}

/// True only if `hull` has every byte of `part`.
fn holds(hull: Region, part: Region) -> bool {
    let Some(lead) = part.start().checked_sub(hull.start()) else { return false };
    let is_in_rows = || {
        let column = lead.checked_rem(hull.stride());
        (part.count() == 1 || part.stride() == hull.stride())
            && column.is_some_and(|column| column + part.bytes() <= hull.bytes())
    };
    part.end() <= hull.end() && (hull.count() == 1 || is_in_rows())
}
