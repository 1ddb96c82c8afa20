//! Saves memory within one step, by holding its kernels close to an order that keeps few bytes alive.

use super::heaps::{Heap, Heaps};
use super::precedence::{Distance, Precedence};
use crate::graph::{Dependencies, Graph};
use crate::schedule::memory::Ledger;
use crate::schedule::order::Orderer;
use crate::storage::Carver;

pub(super) struct Throttle<'a> {
    orderer: Orderer<'a>,
    ledger: Ledger<'a>,
    heaps: Heaps<'a>,
    order: &'a mut [u32],
    /// For each kernel, its position in the lean order, and its predecessors that are not yet in this one.
    lean_positions: &'a mut [u32],
    unvisited: &'a mut [u32],
}

impl<'a> Throttle<'a> {
    pub fn edge_limit(graph: &Graph<'_>) -> usize {
        2 * graph.kernels().len()
    }

    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        let kernels = graph.kernels().len();
        Self {
            orderer: Orderer::carve(carver, graph),
            ledger: Ledger::carve(carver, graph),
            heaps: Heaps::carve(carver, kernels),
            order: carver.table(kernels),
            lean_positions: carver.table(kernels),
            unvisited: carver.table(kernels),
        }
    }

    /// This comes first. The lean order knows only the conflicts, so it is bent to the loop's own edges.
    pub fn choose_order(&mut self, frontier: &mut impl Dependencies, precedence: &Precedence<'_>) {
        if precedence.is_exact {
            self.orderer.choose(frontier, &mut self.ledger, usize::MAX, [self.order, self.lean_positions]);
        } else {
            // The frontier may take quadratic time, so the graph's order must do.
            self.order.iter_mut().zip(0..).for_each(|(turn, kernel)| *turn = kernel);
        }
        self.order
            .iter()
            .zip(0..)
            .for_each(|(&kernel, position)| self.lean_positions[kernel as usize] = position);
        let (mut ready, key) = (Heap::EMPTY, |kernel: usize| [self.lean_positions[kernel].into(), 0]);
        for (kernel, unvisited) in self.unvisited.iter_mut().enumerate() {
            let edges = precedence.incoming(kernel).iter();
            *unvisited = edges.filter(|edge| edge.distance == Distance::SAME_STEP).count() as u32;
            if *unvisited == 0 {
                self.heaps.push(&mut ready, kernel, key(kernel));
            }
        }
        for turn in &mut *self.order {
            let Some(kernel) = self.heaps.pop(&mut ready) else { break };
            *turn = kernel as u32;
            for edge in precedence.outgoing(kernel).filter(|edge| edge.distance == Distance::SAME_STEP) {
                self.unvisited[edge.to()] -= 1;
                if self.unvisited[edge.to()] == 0 {
                    self.heaps.push(&mut ready, edge.to(), key(edge.to()));
                }
            }
        }
    }

    /// Lets at most `width` kernels run at once. With two lengths of edge, none gets far ahead of the others.
    pub fn narrow(&self, width: usize, precedence: &mut Precedence<'_>) {
        precedence.remove(Distance::THROTTLE);
        for length in [width, width + 1] {
            for (&from, &to) in self.order.iter().zip(self.order.iter().skip(length)) {
                precedence.add(from as usize, to as usize, Distance::THROTTLE);
            }
        }
        precedence.index();
    }
}
