//! Plans with search, and within a memory limit.

use core::fmt;

use super::passes::{Scratch, Tables};
use super::{Planned, Planner};
use crate::arena::{ArenaGoal, ThoroughArena};
use crate::ids::{BufferId, MemoryId, Names, Numbered};
use crate::memory_map::MemoryMapError;
use crate::pack::Packing;
use crate::schedule::{Clocks, ThoroughScheduler, Timeline};
use crate::storage::{CapacityError, Carver};

/// By default a search may do this much work for each pair of buffers, which is a few dozen descents, up to a ceiling.
const EFFORT_PER_PAIR: u64 = 256;
const MOST_EFFORT: u64 = 1 << 25;

/// How often the budget is lowered because a schedule within it could not be packed within the limit.
const RETRIES: usize = 8;

/// Why a [`Tuner`] made no plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum TuneError {
    /// The storage or the scratch is too small.
    Capacity(CapacityError),
    /// No arena within `limit_bytes` was found, and the best has `smallest_bytes`.
    DoesNotFit { limit_bytes: u64, smallest_bytes: u64 },
    /// `buffer` is to lie beside others, but is no feature, is fetched, or is listed twice.
    NotAdjacent { buffer: BufferId },
    /// The memory map is not that of the graph.
    MemoryMap(MemoryMapError),
    /// No packing was found within the `capacity_bytes` of `memory`, and the closest has `needed_bytes` there.
    MemoryFull { memory: MemoryId, needed_bytes: u64, capacity_bytes: u64 },
    /// `buffer` is to lie beside others, but allows no memory that they all do.
    NoCommonMemory { buffer: BufferId },
}

impl TuneError {
    /// The message, with buffers and memories called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Capacity(error) => write!(f, "{error}"),
            Self::DoesNotFit { limit_bytes: limit, smallest_bytes: smallest } => {
                write!(
                    f,
                    "no arena fits the memory limit of {limit} bytes; the smallest that was found has {smallest}"
                )
            }
            Self::NotAdjacent { buffer } => {
                write!(
                    f,
                    "{} cannot be adjacent to others, as it is no feature, is fetched, or is listed twice",
                    names.buffer(buffer)
                )
            }
            Self::MemoryMap(error) => write!(f, "{}", error.named(names)),
            Self::MemoryFull { memory, needed_bytes, capacity_bytes } => write!(
                f,
                "{} needs {needed_bytes} bytes in the closest plan that was found, and its capacity is {capacity_bytes}",
                names.memory(memory)
            ),
            Self::NoCommonMemory { buffer } => {
                write!(f, "{} shares no memory region with the buffers adjacent to it", names.buffer(buffer))
            }
        })
    }
}

impl fmt::Display for TuneError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for TuneError {}

/// A [`Planner`] that also chooses the kernels' order for memory, improves the schedule, and searches for the smallest
/// arena. The same request always gives the same plan. Firmware that never names it links none of it.
#[derive(Clone, Copy, Debug)]
pub struct Tuner<'g> {
    pub(super) planner: Planner<'g>,
    pub(super) limit: u64,
    effort: u64,
    adjacent: &'g [&'g [BufferId]],
}

impl<'g> Tuner<'g> {
    /// Takes over the planner's graph and settings.
    pub fn new(planner: Planner<'g>) -> Self {
        let features = planner.graph.buffers().iter().filter(|buffer| buffer.is_feature()).count() as u64;
        Self {
            planner,
            limit: u64::MAX,
            effort: features.pow(2).saturating_mul(EFFORT_PER_PAIR).min(MOST_EFFORT),
            adjacent: &[],
        }
    }

    /// Gives up concurrency, as little as it can, until the arena fits. Any limit that the same graph meets on one
    /// stream is met.
    #[must_use]
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// Limits the work of each search, for a schedule or a packing, as [`Packer::effort`](crate::Packer::effort) does. The default
    /// grows with the graph, up to some tens of milliseconds.
    #[must_use]
    pub fn effort(self, effort: u64) -> Self {
        Self { effort, ..self }
    }

    /// Lays the features of each group one after another, each padded to the alignment, as a collective needs its
    /// operands. A group takes its bytes from the first use of any of them to the last.
    #[must_use]
    pub fn adjacent(self, groups: &'g [&'g [BufferId]]) -> Self {
        Self { adjacent: groups, ..self }
    }

    /// The size of the storage in which [`plan`](Self::plan) leaves its result, at any address.
    pub fn storage_bytes(&self) -> usize {
        self.planner.storage_bytes()
    }

    /// The size of the scratch that [`plan`](Self::plan) works in, at any address.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve(carver))
    }

    /// Makes the plan. It borrows `storage`; `scratch` is free again on return.
    pub fn plan<'a>(&self, storage: &'a mut [u8], scratch: &mut [u8]) -> Result<Planned<'a>, TuneError> {
        let mut carver = Carver::new(storage);
        let mut tables = Tables::carve(&mut carver, &self.planner);
        carver.check("the plan's bytes").map_err(TuneError::Capacity)?;
        let mut carver = Carver::new(scratch);
        let (mut scratch, mut scheduler, mut arena) = self.carve(&mut carver);
        carver.check("the tuner's scratch bytes").map_err(TuneError::Capacity)?;
        arena.find_leaders().map_err(|buffer| TuneError::NotAdjacent { buffer })?;

        let room = self.limit.saturating_sub(arena.fetched_bytes(tables.offsets));
        let packing = self.fit(&mut scratch, &mut scheduler, room, &mut |timeline, clocks, arena_goal| {
            let packing = arena.plan(timeline, clocks, arena_goal, tables.offsets);
            let excess_bytes = packing.arena_bytes.saturating_sub(self.limit);
            Attempt { packing, peak_bytes: arena.peak_bytes, excess_bytes }
        });
        let packing = packing.map_err(|closest| self.past_limit(closest))?;
        Ok(scratch.finish(&mut tables, packing))
    }

    pub(super) fn past_limit(&self, closest: Packing) -> TuneError {
        TuneError::DoesNotFit { limit_bytes: self.limit, smallest_bytes: closest.arena_bytes }
    }

    pub(super) fn carve<'a>(
        &'a self,
        carver: &mut Carver<'a>,
    ) -> (Scratch<'a>, ThoroughScheduler<'a>, ThoroughArena<'a>) {
        let Planner { graph, streams, .. } = &self.planner;
        let scheduler = ThoroughScheduler::carve(carver, self.planner.constraints(), self.effort);
        (
            Scratch::carve_for_emitting(carver, &self.planner),
            scheduler,
            ThoroughArena::carve(carver, graph, *streams, self.effort, self.adjacent),
        )
    }

    /// Tries the fastest schedule, then the fastest within ever smaller budgets from `room` down, and last the leanest.
    /// The packing that fits is the last that `pack` made. The error is the one that came closest.
    pub(super) fn fit(
        &self,
        Scratch { timeline, clocks, .. }: &mut Scratch<'_>,
        scheduler: &mut ThoroughScheduler<'_>,
        room: u64,
        pack: &mut dyn FnMut(&Timeline<'_>, &mut Clocks<'_>, ArenaGoal) -> Attempt,
    ) -> Result<Packing, Packing> {
        // Waits that only hand bytes over may stall, so the times are worked out again once they are known.
        let mut place = |timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>, arena_goal| {
            let attempt = pack(timeline, clocks, arena_goal);
            timeline.follow(clocks, self.planner.graph.wait_cost());
            attempt
        };
        scheduler.fastest(timeline, clocks);
        let mut attempt =
            place(timeline, clocks, ArenaGoal::Small { min_saving_bytes: self.planner.min_saving_bytes });
        if attempt.fits() {
            return Ok(attempt.packing);
        }
        let is_serial = timeline.streams() == 1;
        let (mut budget, mut closest, mut fitting) = (room, attempt, None);
        for retry in 0..RETRIES {
            if budget < scheduler.lean_bytes || is_serial {
                break;
            }
            let keeps_pace = retry == 0 && attempt.peak_bytes <= room;
            let schedule = move |scheduler: &mut ThoroughScheduler<'_>,
                                 timeline: &mut Timeline<'_>,
                                 clocks: &mut Clocks<'_>| {
                if keeps_pace {
                    scheduler.fastest(timeline, clocks)
                } else {
                    scheduler.within(budget, timeline, clocks)
                }
            };
            schedule(scheduler, timeline, clocks);
            attempt = place(timeline, clocks, ArenaGoal::Within(room));
            if attempt.fits() {
                if scheduler.beats_one_stream(timeline) {
                    return Ok(attempt.packing);
                }
                fitting = Some(schedule);
                break;
            }
            closest = closest.closer(attempt);
            let step = (budget - scheduler.lean_bytes).div_ceil((RETRIES - retry) as u64).max(1);
            budget = budget.min(attempt.peak_bytes).saturating_sub(step.min(attempt.excess_bytes));
        }
        scheduler.leanest(timeline, clocks);
        attempt = place(timeline, clocks, ArenaGoal::Smallest);
        match fitting {
            _ if attempt.fits() => Ok(attempt.packing),
            Some(schedule) => {
                schedule(scheduler, timeline, clocks);
                Ok(place(timeline, clocks, ArenaGoal::Within(room)).packing)
            }
            None => Err(closest.closer(attempt).packing),
        }
    }
}

/// The packing of one schedule.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub packing: Packing,
    /// The most packed bytes that are alive at once.
    pub peak_bytes: u64,
    /// By how much it is past the limits.
    pub excess_bytes: u64,
}

impl Attempt {
    fn fits(&self) -> bool {
        self.excess_bytes == 0
    }

    fn closer(self, other: Self) -> Self {
        if other.excess_bytes < self.excess_bytes { other } else { self }
    }
}
