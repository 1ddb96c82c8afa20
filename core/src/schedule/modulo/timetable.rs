//! The predicted run of a finished schedule, as one pass.

use super::Problem;
use super::precedence::Distance;
use super::schedule::Schedule;
use crate::schedule::timeline::Placement;
use crate::sort::sort_by_key;
use crate::storage::Carver;

/// A kernel's place in the pass is its *position*. Counting on through later passes, each launch of step 0 has a *turn*,
/// and the same launch of the next step comes as many turns later as there are kernels.
pub(crate) struct Timetable<'a> {
    /// The times of step 0 in ticks, by position: that is, by when in the period they start.
    pub placements: &'a mut [Placement],
    pub(super) position_of: &'a mut [u32],
    /// For each buffer, how many copies rotate.
    pub copies: &'a mut [u8],
    pub in_flight: u32,
    pub period: u64,
    pub wait_cost: u64,
}

impl<'a> Timetable<'a> {
    pub(super) fn carve(carver: &mut Carver<'a>, kernels: usize, buffers: usize) -> Self {
        Self {
            placements: carver.table(kernels),
            position_of: carver.table(kernels),
            copies: carver.table(buffers),
            in_flight: 1,
            period: 1,
            wait_cost: 0,
        }
    }

    /// The schedule's kernels start early.
    pub(super) fn fill(&mut self, problem: &Problem<'_>, schedule: &Schedule<'_>) {
        self.period = schedule.period as u64;
        self.wait_cost = problem.costs.wait as u64;
        self.in_flight = schedule.distance(Distance::IN_FLIGHT).into();
        self.copies.copy_from_slice(schedule.copies());
        for ((placed, slot), kernel) in self.placements.iter_mut().zip(&*schedule.slots).zip(0..) {
            let finish = slot.start + problem.costs.of(kernel as usize);
            *placed =
                Placement { start: slot.start as u64, finish: finish as u64, kernel, stream: slot.stream };
        }
        sort_by_key(self.placements, |placed| (placed.start % self.period, placed.kernel));
        for (placed, position) in self.placements.iter().zip(0..) {
            self.position_of[placed.kernel().index()] = position;
        }
    }

    /// How many passes after the first of its step the kernel at `position` runs.
    pub fn stage(&self, position: usize) -> u32 {
        (self.placements[position].start / self.period) as u32
    }

    pub fn turn(&self, position: usize) -> u32 {
        self.stage(position) * self.placements.len() as u32 + position as u32
    }

    /// The first position that starts at or after `phase` in the period.
    pub fn first_from(&self, phase: u64) -> u32 {
        self.placements.partition_point(|placed| placed.start % self.period < phase) as u32
    }

    /// One more than the highest stream in use; at least 1.
    pub fn streams(&self) -> usize {
        self.placements.iter().map(Placement::stream).max().unwrap_or(0) + 1
    }
}
