//! Finds the waits that nothing else implies, with vector clocks that reach back through earlier passes.
//!
//! Every pass is alike, so a clock holds *ages*: for each stream, how many [turns](Timetable) ago the latest kernel
//! started there that must have ended.

use super::{Problem, Schedule, Timetable};
use crate::ids::StreamSet;
use crate::storage::{Carver, Grid};

/// The age where nothing need have ended.
pub(crate) const NEVER: u32 = u32::MAX;

pub(crate) struct Waits<'a> {
    /// A clock for each position.
    ages: Grid<'a>,
    /// For each position, the age of the kernel before it on its stream.
    previous: &'a mut [u32],
}

/// A wait for the kernel at position `from`, so many `passes` ago.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub from: usize,
    pub passes: u8,
}

/// Lowers each of `ages` to its counterpart in the clock of a kernel that is `age` old.
pub(crate) fn inherit(ages: &mut [u32], clock: &[u32], age: u32) {
    ages.iter_mut().zip(clock).for_each(|(own, other)| *own = other.saturating_add(age).min(*own));
}

impl<'a> Waits<'a> {
    pub(super) fn carve(carver: &mut Carver<'a>, kernels: usize, streams: usize) -> Self {
        Self { ages: carver.grid(kernels, streams), previous: carver.table(kernels) }
    }

    /// The clock of the kernel at `position`, to which needs may be added until the waits are [settled](Self::settle).
    pub fn clock_mut(&mut self, position: usize) -> &mut [u32] {
        self.ages.row_mut(position)
    }

    /// Starts from the edges, and the order of each stream.
    pub(super) fn require(
        &mut self,
        problem: &Problem<'_>,
        schedule: &Schedule<'_>,
        timetable: &Timetable<'_>,
    ) {
        self.ages.fill(NEVER);
        let position = |kernel: usize| timetable.position_of[kernel] as usize;
        let age = |from: usize, to: usize, steps: i32| {
            let turns = timetable.turn(position(to)).wrapping_sub(timetable.turn(position(from)));
            turns.wrapping_add_signed(steps * timetable.placements.len() as i32)
        };
        for edge in problem.precedence.all() {
            let need = self.ages.cell_mut(position(edge.to()), schedule.slots[edge.from()].stream as usize);
            *need = age(edge.from(), edge.to(), schedule.steps(edge)).min(*need);
        }
        for (kernel, slot) in schedule.slots.iter().enumerate() {
            self.previous[position(kernel)] = age(slot.previous(), kernel, slot.steps);
        }
    }

    /// Completes the clocks with all that they imply. No shortest chain of waits comes to a stream twice, so this takes
    /// about as many rounds as there are streams, at most.
    pub(super) fn settle(&mut self, timetable: &Timetable<'_>) {
        let mut has_changed = true;
        while core::mem::take(&mut has_changed) {
            for position in 0..self.previous.len() {
                let known = self.each_wait(timetable, position, &mut |_| ());
                let clock = self.ages.row_mut(position);
                has_changed |= known[..clock.len()] != *clock;
                clock.copy_from_slice(&known[..clock.len()]);
            }
        }
    }

    /// Visits the waits of the kernel at `position`, and returns its clock after them.
    pub(super) fn each_wait(
        &self,
        timetable: &Timetable<'_>,
        position: usize,
        on_wait: &mut dyn FnMut(Wait),
    ) -> [u32; StreamSet::LIMIT] {
        let (needs, kernels) = (self.ages.row(position), self.previous.len() as u32);
        let mut known = [NEVER; StreamSet::LIMIT];
        let learn = |known: &mut [u32], age: u32| {
            let passes = age.saturating_sub(position as u32).div_ceil(kernels);
            let from = (position as u32 + passes * kernels - age) as usize;
            inherit(known, self.ages.row(from), age);
            known[timetable.placements[from].stream()] = age;
            Wait { from, passes: passes as u8 }
        };
        learn(&mut known, self.previous[position]);
        // The latest need goes first: waiting for it may bring the earlier ones, never the reverse.
        while let Some((&age, _)) = needs.iter().zip(&known).filter(|(need, known)| need < known).min() {
            on_wait(learn(&mut known, age));
        }
        known
    }
}
