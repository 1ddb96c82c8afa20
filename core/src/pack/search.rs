//! A complete search for a packing within a capacity.
//!
//! Any packing can be pushed down until each buffer rests on another, so the search builds one from the floor up and
//! never chooses an address. It takes an item that rests lowest. Either that lies below all its unplaced neighbours,
//! and is placed; or one of them lies below it, and it is *blocked* until one is placed.
//!
//! A branch fails when some section cannot hold what is left above its lowest item. The failure names the stretch of
//! sections that it rests on, and decisions that changed nothing there are undone untried, so that parts which have
//! come apart are never searched together.

use bytemuck::{Pod, Zeroable};

use super::Conflicts;
use super::items::{Item, Items};
use super::trail::{Change, Trail};
use crate::storage::Carver;

/// The trail's entries for each item.
const MEMORY: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stretch {
    start: u32,
    end: u32,
}

impl Stretch {
    fn of(item: &Item) -> Self {
        Self { start: item.start, end: item.end }
    }

    fn at(section: u32) -> Self {
        Self { start: section, end: section + 1 }
    }

    fn with(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    fn meets(self, item: &Item) -> bool {
        item.start < self.end && self.start < item.end
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Decision {
    trail_len: u64,
    item: u32,
    is_block: u32,
    /// What it has drawn conclusions from, and what any failure of its first branch rested on.
    grounds: Stretch,
}

pub(super) enum Outcome {
    Found,
    Impossible,
    GaveUp,
}

pub(super) struct Tables<'a> {
    /// For each item, its offset, or the lowest that it can still have.
    pub low: &'a mut [u64],
    /// For each item, its place in the order of trying.
    pub rank: &'a mut [u32],
    /// For each section, one more than the failures there. It outlasts a run, and draws the next to what is hard.
    pub blame: &'a mut [u32],
    /// For a blocked item, the top that it would have had; otherwise 0.
    hole: &'a mut [u64],
    /// An unplaced item's end; otherwise 0, so that it overlaps nothing.
    open_until: &'a mut [u32],
    /// For each section, the unplaced bytes that hold it, and the item that last showed that they can fit.
    unplaced: &'a mut [u64],
    witness: &'a mut [u32],
    /// For each section, how many more of the lowest items hold it than hold the one before.
    steps: &'a mut [i32],
    decisions: &'a mut [Decision],
    trail: Trail<'a>,
}

impl<'a> Tables<'a> {
    pub fn carve(carver: &mut Carver<'a>, items: usize) -> Self {
        let memory = items * MEMORY.min(items.saturating_mul(items));
        Self {
            low: carver.table(items),
            rank: carver.table(items),
            blame: carver.table(items),
            hole: carver.table(items),
            open_until: carver.table(items),
            unplaced: carver.table(items),
            witness: carver.table(items),
            steps: carver.table(items + 1),
            decisions: carver.table(memory / 8 + 2 * items),
            trail: Trail::carve(carver, memory),
        }
    }
}

/// One run, from an empty arena.
pub(super) struct Search<'s, 'a, D> {
    tables: &'s mut Tables<'a>,
    items: &'s [Item],
    sections: u32,
    conflicts: &'s D,
    is_timeline: bool,
    capacity: u64,
    depth: usize,
    /// About the number of table entries that it has looked at.
    pub work: u64,
}

impl<'s, 'a, D: Conflicts> Search<'s, 'a, D> {
    /// No section's load is over the `capacity`.
    pub fn new(tables: &'s mut Tables<'a>, items: &'s Items<'_>, conflicts: &'s D, capacity: u64) -> Self {
        let (is_timeline, loads, items) = (items.is_timeline(), items.loads(), items.all());
        tables
            .low
            .iter_mut()
            .zip(items)
            .for_each(|(low, item)| *low = conflicts.aligned(item.buffer as usize, 0));
        tables.hole.fill(0);
        tables.witness.fill(0);
        tables.trail.clear();
        tables.unplaced[..loads.len()].copy_from_slice(loads);
        tables.open_until.iter_mut().zip(items).for_each(|(until, item)| *until = item.end);
        Self {
            tables,
            items,
            sections: loads.len() as u32,
            conflicts,
            is_timeline,
            capacity,
            depth: 0,
            work: 0,
        }
    }

    /// Gives up after so many failures or so much work. If it `is_narrow`, it branches where there is least choice.
    pub fn run(&mut self, is_narrow: bool, mut failures: u64, work: u64) -> Outcome {
        while self.work < work && self.depth < self.tables.decisions.len() {
            let mut step = match self.choose(is_narrow) {
                Some(item) => self.place(item),
                None if self.overlapping(self.everywhere()).next().is_none() => return Outcome::Found,
                // They are all blocked, each by another.
                None => Err(self.everywhere()),
            };
            while let Err(grounds) = step {
                match self.retreat(grounds) {
                    Ok(_) if failures == 0 || self.work >= work => return Outcome::GaveUp,
                    Ok(decision) => step = self.block(decision),
                    Err(outcome) => return outcome,
                }
                failures -= 1;
            }
        }
        Outcome::GaveUp
    }

    fn everywhere(&self) -> Stretch {
        Stretch { start: 0, end: self.sections }
    }

    fn starting_before(&self, section: u32) -> usize {
        self.items.partition_point(|item| item.start < section)
    }

    /// The unplaced items that meet the stretch.
    fn overlapping(&self, stretch: Stretch) -> impl Iterator<Item = usize> + use<'_, 's, 'a, D> {
        let ends = self.tables.open_until[..self.starting_before(stretch.end)].iter().enumerate();
        ends.filter(move |&(_, &end)| end > stretch.start).map(|(item, _)| item)
    }

    /// Of two that overlap.
    fn are_neighbours(&self, a: usize, b: usize) -> bool {
        a != b
            && (self.is_timeline
                || self.conflicts.conflict(self.items[a].buffer as usize, self.items[b].buffer as usize))
    }

    fn holders(&self, section: u32) -> impl Iterator<Item = usize> + use<'_, 's, 'a, D> {
        self.overlapping(Stretch::at(section)).filter(move |&item| self.items[item].held > section)
    }

    /// The free item among these that rests lowest, and then ranks first.
    fn lowest(&self, items: impl Iterator<Item = usize>) -> Option<usize> {
        let Tables { low, rank, hole, .. } = &*self.tables;
        items.filter(|&item| hole[item] == 0).min_by_key(|&item| (low[item], rank[item]))
    }

    fn choose(&mut self, is_narrow: bool) -> Option<usize> {
        self.work += 2 * self.items.len() as u64;
        let first = self.lowest(self.overlapping(self.everywhere()))?;
        if !is_narrow {
            return Some(first);
        }
        self.work += 2 * (self.items.len() as u64 + u64::from(self.sections));
        let Tables { low, hole, open_until, steps, blame, .. } = &mut *self.tables;
        let steps = &mut steps[..=self.sections as usize];
        steps.fill(0);
        for (at, item) in self.items.iter().enumerate() {
            if low[at] == low[first] && open_until[at] > 0 && hole[at] == 0 {
                steps[item.start as usize] += 1;
                steps[item.held as usize] -= 1;
            }
        }
        // The section with the fewest candidates for its blame.
        let (mut candidates, mut best) = (0, (1, 0, 0));
        for ((step, &blame), section) in steps.iter().zip(&**blame).zip(0..self.sections) {
            candidates += step;
            if candidates > 0 && candidates as u64 * best.1 < best.0 * u64::from(blame) {
                best = (candidates as u64, blame.into(), section);
            }
        }
        // The lowest items may hold no section at all.
        if best.1 == 0 { Some(first) } else { self.lowest(self.holders(best.2)) }
    }

    fn set(&mut self, item: usize, low: u64, hole: u64) {
        let tables = &mut *self.tables;
        tables.trail.push(Change { item: item as u64, low: tables.low[item], hole: tables.hole[item] });
        (tables.low[item], tables.hole[item]) = (low, hole);
    }

    /// Raises an item to `floor` or above. Fails if it then overflows.
    fn lift(&mut self, item: usize, floor: u64, hole: u64) -> Result<(), Stretch> {
        let Item { bytes, buffer, start, .. } = self.items[item];
        let low = self.conflicts.aligned(buffer as usize, floor).max(self.tables.low[item]);
        self.set(item, low, hole);
        if low + bytes <= self.capacity { Ok(()) } else { Err(Stretch::at(start)) }
    }

    fn decide(&mut self, decision: Decision) {
        self.tables.decisions[self.depth] = decision;
        self.depth += 1;
    }

    fn place(&mut self, at: usize) -> Result<(), Stretch> {
        let (item, mut changed) = (self.items[at], Stretch::of(&self.items[at]));
        self.decide(Decision {
            trail_len: self.tables.trail.len,
            item: at as u32,
            is_block: 0,
            grounds: changed,
        });
        self.tables.open_until[at] = 0;
        self.tables.unplaced[item.holds()].iter_mut().for_each(|bytes| *bytes -= item.bytes);
        let (top, others) = (self.tables.low[at] + item.bytes, self.starting_before(item.end));
        self.work += others as u64;
        for other in 0..others {
            let Tables { open_until, low, hole, .. } = &*self.tables;
            if open_until[other] > item.start
                && (low[other] < top || hole[other] > 0)
                && self.are_neighbours(at, other)
            {
                self.work += 8;
                self.lift(other, top, 0)?;
                changed = changed.with(Stretch::of(&self.items[other]));
            }
        }
        self.propagate(changed)
    }

    /// Takes the other branch of a decision that has been undone. The item's twins would fail as it has.
    fn block(&mut self, decision: Decision) -> Result<(), Stretch> {
        let (at, item) = (decision.item as usize, self.items[decision.item as usize]);
        self.decide(Decision { is_block: 1, ..decision });
        let (low, alignment) =
            (self.tables.low[at], |item: &Item| self.conflicts.aligned(item.buffer as usize, 1));
        let likeness = |item: &Item| (item.bytes, item.end, alignment(item));
        let twins = if self.is_timeline {
            self.starting_before(item.start)..self.starting_before(item.start + 1)
        } else {
            at..at + 1
        };
        for twin in twins {
            let tables = &mut *self.tables;
            if tables.open_until[twin] > 0
                && (tables.low[twin], tables.hole[twin]) == (low, 0)
                && likeness(&self.items[twin]) == likeness(&item)
            {
                tables.trail.push(Change { item: twin as u64, low, hole: 0 });
                tables.hole[twin] = low + item.bytes;
            }
        }
        self.propagate(Stretch::of(&item))
    }

    /// Draws the consequences of changes to items within the stretch.
    fn propagate(&mut self, cause: Stretch) -> Result<(), Stretch> {
        let (mut changed, others) = (cause, self.starting_before(cause.end));
        self.work += others as u64;
        for at in 0..others {
            if self.tables.hole[at] > 0
                && self.tables.open_until[at] > cause.start
                && self.lift_blocked(at)?
            {
                changed = changed.with(Stretch::of(&self.items[at]));
            }
        }
        self.work += 2 * u64::from(changed.end - changed.start);
        (changed.start..changed.end).try_for_each(|section| self.check(section))
    }

    /// A blocked item will lie on one of its neighbours. Returns whether that raises it.
    fn lift_blocked(&mut self, at: usize) -> Result<bool, Stretch> {
        let (own, Tables { low, hole, .. }) = (Stretch::of(&self.items[at]), &*self.tables);
        let (mut bottom, mut top) = (u64::MAX, u64::MAX);
        for other in self.overlapping(own).filter(|&other| self.are_neighbours(at, other)) {
            (bottom, top) = (bottom.min(low[other]), top.min(low[other] + self.items[other].bytes));
        }
        let (hole, rises) = (hole[at], top > low[at]);
        self.work += 2 * self.starting_before(own.end) as u64;
        // If nothing can fill the hole that it left, it might as well be there, which has failed.
        if bottom >= hole {
            return Err(own);
        }
        if rises {
            let grounds = &mut self.tables.decisions[self.depth - 1].grounds;
            *grounds = grounds.with(own);
            self.lift(at, top, hole)?;
        }
        Ok(rises)
    }

    /// What is left of a section needs an item that is low enough to be the first.
    fn check(&mut self, section: u32) -> Result<(), Stretch> {
        let Tables { unplaced, witness, open_until, low, .. } = &*self.tables;
        let (ceiling, known) =
            (self.capacity - unplaced[section as usize], witness[section as usize] as usize);
        let is_witness = |item: usize| {
            open_until[item] > 0
                && low[item] <= ceiling
                && self.items[item].holds().contains(&(section as usize))
        };
        if ceiling == self.capacity || is_witness(known) {
            return Ok(());
        }
        let beside = section
            .checked_sub(1)
            .map(|before| witness[before as usize] as usize)
            .filter(|&item| is_witness(item));
        let found = beside.or_else(|| {
            self.holders(section).min_by_key(|&item| low[item]).filter(|&item| low[item] <= ceiling)
        });
        self.work += if beside.is_some() { 4 } else { 2 * self.starting_before(section + 1) as u64 };
        match found {
            Some(item) => self.tables.witness[section as usize] = item as u32,
            None => {
                self.tables.blame[section as usize] = self.tables.blame[section as usize].saturating_add(1)
            }
        }
        found.map(drop).ok_or(Stretch::at(section))
    }

    /// Undoes decisions up to the latest placement that the failure rests on, and returns that.
    fn retreat(&mut self, mut grounds: Stretch) -> Result<Decision, Outcome> {
        loop {
            self.depth = self.depth.checked_sub(1).ok_or(Outcome::Impossible)?;
            let (tables, items) = (&mut *self.tables, self.items);
            let decision = tables.decisions[self.depth];
            if !tables.trail.remembers(decision.trail_len) {
                return Err(Outcome::GaveUp);
            }
            let item = &items[decision.item as usize];
            let mut matters = grounds.meets(item);
            self.work += 4 * (tables.trail.len - decision.trail_len) + item.width();
            while let Some(Change { item, low, hole }) = tables.trail.pop_down_to(decision.trail_len) {
                (tables.low[item as usize], tables.hole[item as usize]) = (low, hole);
                matters |= grounds.meets(&items[item as usize]);
            }
            if decision.is_block == 0 {
                tables.open_until[decision.item as usize] = item.end;
                tables.unplaced[item.holds()].iter_mut().for_each(|bytes| *bytes += item.bytes);
            }
            if matters {
                grounds = grounds.with(decision.grounds);
                if decision.is_block == 0 {
                    return Ok(Decision { grounds, ..decision });
                }
            }
        }
    }
}
