//! Improves a packing: first-fit in several orders, and then searches with restarts for ever smaller capacities.

use core::cmp::Reverse;

use super::bound::heaviest_clique;
use super::items::{Item, Items};
use super::search::{Outcome, Search, Tables};
use super::{Conflicts, FirstFit, Packing};
use crate::sort::{scramble, sort_indices};
use crate::storage::Carver;

/// The item with the greatest key goes first.
type Order = fn(&Item) -> [u64; 3];

/// By size with three ways to break ties, by the busiest moment, by area, and by birth.
const FIRST_FIT_ORDERS: [Order; 6] = [
    |item| [item.bytes, item.width(), 0],
    |item| [item.bytes, (!item.start).into(), 0],
    |item| [item.heaviest, item.bytes, item.width()],
    |item| [item.area(), item.bytes, 0],
    |item| [item.bytes, item.end.into(), 0],
    |item| [(!item.start).into(), item.bytes, 0],
];

/// MiniMalloc's three.
const SEARCH_ORDERS: [Order; 3] = [
    |item| [item.width(), item.area(), item.heaviest],
    |item| [item.heaviest, item.area(), item.width()],
    |item| [item.heaviest, item.width(), item.area()],
];

/// The work of first-fit for each pair of buffers that overlap.
pub(super) const PAIR_WORK: u64 = 32;

/// A search that never fails does about this much work for each pair of items.
const DESCENT_WORK: u64 = 6;

/// The failures that the shortest runs are allowed.
const PATIENCE: u64 = 32;

#[derive(Clone, Copy)]
pub(crate) struct Goal {
    /// Any packing within this will do.
    pub capacity: u64,
    pub effort: u64,
}

pub(crate) struct Solver<'a> {
    items: Items<'a>,
    turns: &'a mut [u32],
    trial: &'a mut [u64],
    search: Tables<'a>,
}

/// What one call has so far.
struct Attempt<'c, D> {
    conflicts: &'c D,
    packing: Packing,
    offsets: &'c mut [u64],
    goal: Goal,
    work: u64,
    runs: u64,
    progress: &'c mut dyn FnMut(u64, Packing),
}

impl<D> Attempt<'_, D> {
    fn is_satisfied(&self) -> bool {
        self.packing.arena_bytes <= self.goal.capacity.max(self.packing.lower_bound_bytes)
    }

    fn effort_left(&self) -> u64 {
        self.goal.effort.saturating_sub(self.work)
    }

    fn spend(&mut self, work: u64) {
        self.work = self.work.saturating_add(work);
        (self.progress)(self.work.min(self.goal.effort), self.packing);
    }
}

fn descent_work(items: usize) -> u64 {
    (items as u64).pow(2).saturating_mul(DESCENT_WORK)
}

impl<'a> Solver<'a> {
    /// There is room to search only among as many buffers as `effort` could place.
    pub fn carve(carver: &mut Carver<'a>, buffers: usize, effort: u64) -> Self {
        let searched = buffers.min((effort / DESCENT_WORK).isqrt().try_into().unwrap_or(usize::MAX));
        let (items, search) = (Items::carve(carver, buffers), Tables::carve(carver, searched));
        Self { items, turns: carver.table(buffers), trial: carver.table(buffers), search }
    }

    /// `offsets` are those of `packing`, and stay so. An arena of `u64::MAX` stands for no packing yet. `progress` hears
    /// of the work done, and of the best packing.
    pub fn improve<D: Conflicts>(
        &mut self,
        first_fit: &mut FirstFit<'_>,
        conflicts: &D,
        goal: Goal,
        (packing, offsets): (Packing, &mut [u64]),
        progress: &mut dyn FnMut(u64, Packing),
    ) -> Packing {
        let mut attempt = Attempt { conflicts, packing, offsets, goal, work: 0, runs: 0, progress };
        if attempt.is_satisfied() && packing.arena_bytes < u64::MAX {
            return packing;
        }
        self.items.gather(conflicts);
        first_fit.index.sort_slots(|buffer| conflicts.lives()[buffer].birth.into());
        let is_searched = self.items.all().len() <= self.search.low.len();
        if is_searched && !self.items.is_timeline() {
            self.raise_bound(&mut attempt);
        }
        let work = (self.items.pairs() + self.items.all().len() as u64).saturating_mul(PAIR_WORK);
        for order in FIRST_FIT_ORDERS {
            if attempt.packing.arena_bytes == u64::MAX
                || (!attempt.is_satisfied() && work <= attempt.effort_left())
            {
                self.fit(first_fit, order, &mut attempt);
                attempt.spend(work);
            }
        }
        if is_searched {
            self.narrow_down(&mut attempt);
        }
        attempt.packing
    }

    fn take_turns(&mut self, key: impl Fn(usize, &Item) -> [u64; 3]) -> &[u32] {
        let (items, turns) = (self.items.all(), &mut self.turns[..self.items.all().len()]);
        sort_indices(turns, |at| Reverse(key(at, &items[at])));
        turns
    }

    fn raise_bound(&mut self, attempt: &mut Attempt<'_, impl Conflicts>) {
        self.take_turns(|_, item| [item.bytes, item.end.into(), 0]);
        let (scratch, known) = (
            (&self.turns[..self.items.all().len()], &mut *self.search.rank),
            attempt.packing.lower_bound_bytes,
        );
        let (bound, work) =
            heaviest_clique(&self.items, attempt.conflicts, scratch, known, attempt.effort_left() / 4);
        attempt.packing.lower_bound_bytes = bound;
        attempt.spend(work);
    }

    /// It stops as soon as it is no better than the best.
    fn fit(&mut self, first_fit: &mut FirstFit<'_>, order: Order, attempt: &mut Attempt<'_, impl Conflicts>) {
        self.take_turns(|_, item| order(item));
        first_fit.begin(self.trial);
        let mut top = 0;
        for &turn in &self.turns[..self.items.all().len()] {
            top = first_fit.place(
                self.items.all()[turn as usize].buffer as usize,
                attempt.conflicts,
                self.trial,
                top,
            );
            if top >= attempt.packing.arena_bytes {
                return;
            }
        }
        attempt.offsets.copy_from_slice(self.trial);
        attempt.packing.arena_bytes = top.max(attempt.packing.lower_bound_bytes);
    }

    /// Tries the goal, or else the bound, which is often easier than a looser capacity; and then halves the gap.
    fn narrow_down(&mut self, attempt: &mut Attempt<'_, impl Conflicts>) {
        let (items, descent) = (self.items.all(), descent_work(self.items.all().len()));
        // Every top is a multiple of this.
        let alignments = items
            .iter()
            .map(|item| attempt.conflicts.aligned(item.buffer as usize, 1))
            .filter(|&alignment| alignment > 1);
        let grain =
            alignments.chain(items.iter().map(|item| item.bytes)).fold(0, greatest_common_divisor).max(1);
        self.search.blame.fill(1);
        let mut capacity = attempt.goal.capacity.max(attempt.packing.lower_bound_bytes);
        let mut share = if attempt.goal.capacity >= attempt.packing.lower_bound_bytes { 7 } else { 3 };
        // Below this, searches have given up.
        let mut lowest_untried = 0;
        while !attempt.is_satisfied() && descent <= attempt.effort_left() {
            match self.search_for(capacity, (attempt.effort_left() / 8 * share).max(2 * descent), attempt) {
                Outcome::Found => (),
                Outcome::Impossible => {
                    attempt.packing.lower_bound_bytes =
                        (capacity + 1).next_multiple_of(grain).min(attempt.packing.arena_bytes)
                }
                Outcome::GaveUp => lowest_untried = capacity + 1,
            }
            let Packing { arena_bytes, lower_bound_bytes } = attempt.packing;
            let highest = arena_bytes.saturating_sub(1) / grain * grain;
            lowest_untried = if lowest_untried > highest {
                lower_bound_bytes
            } else {
                lowest_untried.max(lower_bound_bytes)
            };
            (capacity, share) = ((lowest_untried.midpoint(highest) / grain * grain).max(lowest_untried), 2);
        }
    }

    /// Short runs in varied orders find what one long run would not, and ever longer ones keep the search complete.
    fn search_for(&mut self, capacity: u64, work: u64, attempt: &mut Attempt<'_, impl Conflicts>) -> Outcome {
        let (end, len) = (attempt.work.saturating_add(work).min(attempt.goal.effort), self.items.all().len());
        for run in 0..u64::MAX {
            let (order, seed) = (SEARCH_ORDERS[(run % 3) as usize], attempt.runs);
            self.take_turns(|at, item| {
                order(&shaken(item, if seed < 3 { 0 } else { seed * len as u64 + at as u64 }))
            });
            self.turns[..len]
                .iter()
                .zip(0..)
                .for_each(|(&item, rank)| self.search.rank[item as usize] = rank);
            let mut search = Search::new(&mut self.search, &self.items, attempt.conflicts, capacity);
            let outcome =
                search.run(run % 4 != 0, PATIENCE.max(len as u64 / 16) * luby(run + 1), end - attempt.work);
            let work = search.work + PAIR_WORK * len as u64;
            if let Outcome::Found = outcome {
                let placed = self.items.all().iter().zip(&*self.search.low);
                placed.clone().for_each(|(item, &offset)| attempt.offsets[item.buffer as usize] = offset);
                attempt.packing.arena_bytes = placed
                    .map(|(item, offset)| offset + item.bytes)
                    .fold(attempt.packing.lower_bound_bytes, u64::max);
            }
            attempt.runs += 1;
            attempt.spend(work);
            if !matches!(outcome, Outcome::GaveUp) || attempt.work >= end {
                return outcome;
            }
        }
        Outcome::GaveUp
    }
}

/// The item made up to three tenths wider, by an amount that only `seed` decides.
fn shaken(item: &Item, seed: u64) -> Item {
    let percent = 100 + scramble(seed) % 31;
    Item { start: 0, end: (item.width() * percent).try_into().unwrap_or(u32::MAX), ..*item }
}

/// 1, 1, 2, 1, 1, 2, 4, 1, …, which is within a logarithm of the best fixed length of run, whatever that is.
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}

fn greatest_common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
