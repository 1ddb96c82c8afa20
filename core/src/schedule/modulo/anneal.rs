//! Shortens a schedule's period by simulated annealing. Only a change to the critical cycle can help, so each move takes
//! one of its kernels: past the one before it on its stream, or to another time or stream.

use super::Problem;
use super::schedule::Schedule;
use super::timer::{Critical, Timer};
use crate::graph::Graph;
use crate::sort::scramble;
use crate::storage::Carver;

/// The temperature starts at the mean cost of a kernel over this, and falls to 0.
const COOLNESS: i64 = 8;

/// Numbers that look random, and are the same in every run.
#[derive(Default)]
pub(super) struct Dice(u64);

impl Dice {
    /// A number from 0 up to but excluding `end`, or 0.
    pub fn below(&mut self, end: i64) -> i64 {
        self.0 += 1;
        ((i128::from(end.max(0)) * i128::from(scramble(self.0))) >> 32) as i64
    }

    fn choose<T>(&mut self, mut items: impl Iterator<Item = T> + Clone) -> Option<T> {
        items.nth(self.below(items.clone().count() as i64) as usize)
    }

    /// Roughly exponential, with a mean of 1.5 times `scale`.
    fn exponential(&mut self, scale: i64) -> i64 {
        scale * i64::from((self.below(1 << 16) | 1 << 16).trailing_zeros()) + self.below(scale)
    }
}

pub(super) struct Annealer<'a> {
    current: Schedule<'a>,
    trial: Schedule<'a>,
    /// The critical cycle of `current`.
    cycle: &'a mut [Critical],
    cycle_len: usize,
    pub dice: Dice,
}

impl<'a> Annealer<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &Graph<'_>) -> Self {
        Self {
            current: Schedule::carve(carver, graph),
            trial: Schedule::carve(carver, graph),
            cycle: carver.table(graph.kernels().len()),
            cycle_len: 0,
            dice: Dice::default(),
        }
    }

    /// Improves `best`, which is timed, until its period is `goal` or the effort is spent.
    pub fn improve(
        &mut self,
        problem: &Problem<'_>,
        timer: &mut Timer<'_>,
        goal: i64,
        effort: u64,
        best: &mut Schedule<'a>,
    ) {
        let (end, hottest) = (timer.work.saturating_add(effort), problem.costs.mean() / COOLNESS);
        self.trial.copy_from(best);
        let mut ceiling = best.period;
        while best.period > goal && timer.work < end {
            if timer.time(problem, &mut self.trial, goal..=ceiling) {
                self.accept(timer.critical_cycle());
                if self.current.period < best.period {
                    best.copy_from(&self.current);
                }
            }
            let temperature =
                i128::from(hottest) * i128::from(end.saturating_sub(timer.work)) / i128::from(effort);
            ceiling = self.current.period + self.dice.exponential(temperature as i64);
            self.trial.copy_from(&self.current);
            self.make_move(problem);
        }
    }

    fn accept(&mut self, cycle: &[Critical]) {
        core::mem::swap(&mut self.current, &mut self.trial);
        self.cycle_len = cycle.len();
        self.cycle[..cycle.len()].copy_from_slice(cycle);
    }

    fn make_move(&mut self, problem: &Problem<'_>) {
        let cycle = self.cycle[..self.cycle_len].iter();
        let overtaker = self.dice.choose(cycle.clone().filter(|member| member.can_overtake == 1));
        let Some(member) = self.dice.choose(cycle) else { return };
        match overtaker {
            Some(overtaker) if self.dice.below(2) == 0 => self.trial.overtake(overtaker.kernel as usize),
            _ => self.relocate(problem, member.kernel as usize),
        }
    }

    /// If `kernel` changes streams, another may come back in exchange, which evens out their loads.
    fn relocate(&mut self, problem: &Problem<'_>, kernel: usize) {
        let (home, allowed) = (self.trial.slots[kernel].stream, problem.costs.allowed(kernel));
        let choice = self.dice.below(allowed.0.count_ones().into());
        let stream = allowed.iter().nth(choice as usize).map_or(home, |stream| stream.0);
        if stream != home && self.dice.below(2) == 0 {
            let may_come_back = |&other: &usize| {
                self.trial.slots[other].stream == stream && problem.costs.allowed(other).contains(home.into())
            };
            if let Some(other) = self.dice.choose((0..problem.costs.kernels()).filter(may_come_back)) {
                self.place(problem, other, home);
            }
        }
        self.place(problem, kernel, stream);
    }

    /// Any start between those of its predecessors and those of its successors is free of deadlock.
    fn place(&mut self, problem: &Problem<'_>, kernel: usize, stream: u32) {
        let (trial, precedence) = (&self.trial, &problem.precedence);
        let start = |other: usize, steps: i32| trial.slots[other].start + i64::from(steps) * trial.period;
        let predecessors =
            precedence.incoming(kernel).iter().map(|edge| start(edge.from(), -trial.steps(edge)));
        let successors = precedence.outgoing(kernel).map(|edge| start(edge.to(), trial.steps(edge)));
        let after = predecessors.fold(start(kernel, -1), i64::max);
        let before = successors.fold(start(kernel, 1), i64::min);
        let start = after + 1 + self.dice.below(before - after - 1);
        self.trial.relocate(kernel, stream, start);
    }
}
