//! Looks for an order of the kernels that keeps few bytes alive.
//!
//! A kernel that allocates more than it frees is put off until just before something needs it, and one that frees more
//! is brought forward to just after what it needs.

use super::memory::Ledger;
use crate::graph::{Dependencies, Graph, KernelRole};
use crate::ids::KernelId;
use crate::sort::sort_by_key;
use crate::storage::Carver;

const MOST_ROUNDS: usize = 3;

/// The graph's own order is likely to suit the caches, so another must save one part in this many.
const WORTHWHILE_SAVING: u64 = 100;

pub(super) struct Orderer<'a> {
    graph: &'a Graph<'a>,
    /// For each kernel, how many more bytes are alive after it than before.
    growth: &'a mut [i64],
    /// For each kernel, the position that it moves next to and its own.
    keys: &'a mut [[u32; 2]],
    /// For each buffer, the greatest key among its users so far.
    last_user: &'a mut [u32],
}

impl<'a> Orderer<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>) -> Self {
        let kernels = graph.kernels().len();
        Self {
            graph,
            growth: carver.table(kernels),
            keys: carver.table(kernels),
            last_user: carver.table(graph.buffers().len()),
        }
    }

    /// Leaves the order in `best`, and returns the most bytes that it has alive.
    pub fn choose(
        &mut self,
        frontier: &mut impl Dependencies,
        ledger: &mut Ledger<'_>,
        rounds: usize,
        [best, trial]: [&mut [u32]; 2],
    ) -> u64 {
        best.iter_mut().zip(0..).for_each(|(turn, kernel)| *turn = kernel);
        trial.copy_from_slice(best);
        let mut least = self.measure_growth(ledger, trial);
        let mut idle_passes = 0;
        for puts_off in [false, true].into_iter().cycle().take(2 * rounds.clamp(1, MOST_ROUNDS)) {
            trial.iter().zip(0..).for_each(|(&kernel, position)| self.keys[kernel as usize] = [position; 2]);
            frontier.restart();
            if puts_off {
                self.put_off(frontier, trial)
            } else {
                self.bring_forward(frontier, trial)
            }
            sort_by_key(trial, |&kernel| self.keys[kernel as usize]);
            // Once neither kind of pass moves a kernel, no later one will.
            let has_moved =
                trial.iter().zip(0..).any(|(&kernel, position)| self.keys[kernel as usize][1] != position);
            idle_passes = if has_moved { 0 } else { idle_passes + 1 };
            if idle_passes == 2 {
                break;
            }
            let peak = self.measure_growth(ledger, trial);
            if peak < least - least / WORTHWHILE_SAVING {
                best.copy_from_slice(trial);
                least = peak;
            }
        }
        least
    }

    /// Fills `growth`, and returns the peak.
    fn measure_growth(&mut self, ledger: &mut Ledger<'_>, turns: &[u32]) -> u64 {
        ledger.begin(0);
        let (mut alive, mut peak) = (0, 0);
        for &kernel in turns {
            let before = alive;
            alive += ledger.enter(KernelId(kernel));
            peak = peak.max(alive);
            ledger.leave(KernelId(kernel), 0, |_, bytes, _| alive -= bytes);
            self.growth[kernel as usize] = alive as i64 - before as i64;
        }
        peak
    }

    fn is_movable(&self, kernel: usize) -> bool {
        self.graph.kernels()[kernel].role() == KernelRole::Step
    }

    fn put_off(&mut self, frontier: &mut impl Dependencies, turns: &[u32]) {
        for &kernel in turns.iter().rev() {
            let (mut first_need, at) = (u32::MAX, kernel as usize);
            frontier.visit(KernelId(kernel), &mut |successor| {
                first_need = first_need.min(self.keys[successor][0])
            });
            if self.growth[at] > 0 && first_need != u32::MAX && self.is_movable(at) {
                self.keys[at][0] = first_need;
            }
            frontier.weigh(KernelId(kernel), 0, (!self.keys[at][0]).into());
        }
    }

    fn bring_forward(&mut self, frontier: &mut impl Dependencies, turns: &[u32]) {
        self.last_user.fill(0);
        let first_step =
            turns.iter().take_while(|&&kernel| !self.is_movable(kernel as usize)).count().saturating_sub(1);
        for &kernel in turns {
            // It frees a buffer only if it stays behind the others that use it.
            let (id, at) = (KernelId(kernel), kernel as usize);
            let mut last_need = self
                .graph
                .features_used(id)
                .map(|buffer| self.last_user[buffer])
                .fold(first_step as u32, u32::max);
            frontier.visit(id, &mut |predecessor| last_need = last_need.max(self.keys[predecessor][0]));
            if self.growth[at] <= 0 && self.graph.features_used(id).next().is_some() && self.is_movable(at) {
                self.keys[at][0] = last_need;
            }
            frontier.weigh(id, 0, self.keys[at][0].into());
            self.graph
                .features_used(id)
                .for_each(|buffer| self.last_user[buffer] = self.last_user[buffer].max(self.keys[at][0]));
        }
    }
}
