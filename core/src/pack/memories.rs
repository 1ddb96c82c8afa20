//! Chooses a memory for each buffer, and packs each memory.
//!
//! If every buffer's first choice can be met, it is. Otherwise first-fit takes the buffers with the fewest choices first,
//! and gives each the best memory that has a gap for it. One that finds none goes earlier in the next round.

use core::cell::Cell;
use core::cmp::Reverse;

use super::first_fit::ORDERS;
use super::solver::PAIR_WORK;
use super::subsets::{Neighbours, Residents};
use super::{Conflicts, FirstFit, Goal, Life, Packing, Solver, peak_bytes};
use crate::graph::Graph;
use crate::ids::MemoryId;
use crate::memory_map::{ByMemory, MemoryMap, Partition, Preference};
use crate::sort::{scramble, sort_indices};
use crate::storage::Carver;

const MOST_ROUNDS: usize = 64;

/// An arena that is past its memory's capacity.
#[derive(Clone, Copy)]
pub(crate) struct Overflow {
    pub memory: MemoryId,
    pub needed_bytes: u64,
    pub capacity_bytes: u64,
}

impl Overflow {
    pub fn excess_bytes(&self) -> u64 {
        self.needed_bytes - self.capacity_bytes
    }
}

/// The buffers to pack, and the packers of one arena.
pub(crate) struct Job<'j, 'f, 's, C> {
    pub conflicts: &'j C,
    pub first_fit: &'j mut FirstFit<'f>,
    pub solver: &'j mut Solver<'s>,
    pub effort: u64,
}

pub(crate) struct MemoryPacker<'a> {
    capacities: &'a [u64],
    alignment: u64,
    /// At first the map's. A buffer that stands for several has what those agree on.
    pub preferences: &'a mut [Preference],
    /// Each buffer's memory in the best round so far, and in this one.
    homes: &'a mut [u8],
    trial_homes: &'a mut [u8],
    trial_offsets: &'a mut [u64],
    /// For each buffer, the rounds in which it found no gap.
    misses: &'a mut [u8],
    /// The lives of one memory's buffers.
    residents: &'a mut [Life],
}

impl<'a> MemoryPacker<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &Graph<'_>) -> Self {
        let buffers = graph.buffers().len();
        Self {
            capacities: &[],
            alignment: graph.alignment(),
            preferences: carver.table(buffers),
            homes: carver.table(buffers),
            trial_homes: carver.table(buffers),
            trial_offsets: carver.table(buffers),
            misses: carver.table(buffers),
            residents: carver.table(buffers),
        }
    }

    /// This comes first. The map is that of the graph.
    pub fn load(&mut self, map: &'a MemoryMap<'_>) {
        self.capacities = map.capacities();
        self.preferences.copy_from_slice(map.preferences());
    }

    pub fn memories(&self) -> usize {
        self.capacities.len()
    }

    /// The arenas, among those of these sizes, that are past their capacities.
    pub fn overflows<'s>(&'s self, arena_bytes: &'s [u64]) -> impl Iterator<Item = Overflow> + 's {
        let arenas = arena_bytes.iter().zip(self.capacities).zip(0..);
        arenas.filter(|((needed, capacity), _)| needed > capacity).map(
            |((&needed_bytes, &capacity_bytes), memory)| Overflow {
                memory: MemoryId(memory),
                needed_bytes,
                capacity_bytes,
            },
        )
    }

    pub fn excess_bytes(&self, arena_bytes: &[u64]) -> u64 {
        self.overflows(arena_bytes).map(|overflow| overflow.excess_bytes()).sum()
    }

    /// Fills `offsets`, and returns their arenas. If no packing fits, this is the one that came closest.
    pub fn pack(&mut self, job: &mut Job<'_, '_, '_, impl Conflicts>, offsets: &mut [u64]) -> Partition {
        let mut tops = match self.pack_first_choices(job, offsets) {
            Some(tops) => tops,
            None => self.pack_in_rounds(job, offsets),
        };
        let lives = job.conflicts.lives();
        for (memory, &capacity) in self.capacities.iter().enumerate() {
            if tops[memory] > capacity {
                tops[memory] = self.shrink(job, memory, [tops[memory], capacity], offsets);
            }
            // A memory that has turned a buffer away is as full as it should be.
            if tops[memory] <= capacity && !self.has_turned_away(memory, lives) {
                tops[memory] = self.shrink(job, memory, [tops[memory], 0], offsets);
            }
        }
        // The sizes are padded, so each arena starts where the one before it ends.
        for ((offset, &home), life) in offsets.iter_mut().zip(&*self.homes).zip(lives) {
            *offset = if life.bytes > 0 { *offset + tops[..home.into()].iter().sum::<u64>() } else { 0 };
        }
        Partition::of(tops, self.memories(), self.alignment)
    }

    fn choices(&self, buffer: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        self.preferences[buffer].memories(self.memories()).map(MemoryId::index)
    }

    /// The memories that `buffer` would rather lie in than in `home`.
    fn better_than(&self, buffer: usize, home: u8) -> impl Iterator<Item = usize> + use<> {
        self.choices(buffer).take_while(move |&memory| memory != home.into())
    }

    fn has_turned_away(&self, memory: usize, lives: &[Life]) -> bool {
        let mut buffers = (0..lives.len()).filter(|&buffer| lives[buffer].bytes > 0);
        buffers.any(|buffer| self.better_than(buffer, self.homes[buffer]).any(|better| better == memory))
    }

    /// Returns the arenas' sizes if they fit, or if no buffer has a second choice.
    fn pack_first_choices(
        &mut self,
        job: &mut Job<'_, '_, '_, impl Conflicts>,
        offsets: &mut [u64],
    ) -> Option<ByMemory> {
        let mut is_forced = true;
        for (buffer, life) in job.conflicts.lives().iter().enumerate() {
            let mut choices = self.choices(buffer);
            self.homes[buffer] = choices.next().unwrap_or(0) as u8;
            is_forced &= life.bytes == 0 || choices.next().is_none();
        }
        let capacities = self.capacities.iter().copied().enumerate();
        if !is_forced && capacities.clone().any(|(memory, capacity)| self.lower_bound(job, memory) > capacity)
        {
            return None;
        }
        let mut tops = ByMemory::default();
        for (memory, capacity) in capacities {
            tops[memory] = self.shrink(job, memory, [u64::MAX, capacity], offsets);
        }
        (is_forced || self.excess_bytes(&tops) == 0).then_some(tops)
    }

    /// Keeps the round that overflows least, and then the one that moves the fewest bytes down their preferences.
    fn pack_in_rounds(&mut self, job: &mut Job<'_, '_, '_, impl Conflicts>, offsets: &mut [u64]) -> ByMemory {
        let lives = job.conflicts.lives();
        job.first_fit.index.sort_slots(|buffer| lives[buffer].birth.into());
        self.misses.fill(0);
        let (mut best_score, mut best_tops, pairs) = (None, ByMemory::default(), Cell::new(0));
        for round in 0..MOST_ROUNDS {
            self.take_turns(round, lives, job.first_fit.index.turns);
            let tops = self.first_fit(job, &pairs);
            let demotions = lives.iter().enumerate().map(|(buffer, life)| {
                u128::from(life.bytes) * self.better_than(buffer, self.trial_homes[buffer]).count() as u128
            });
            let score = (self.excess_bytes(&tops), demotions.sum::<u128>());
            if best_score.is_none_or(|best| score < best) {
                (best_score, best_tops) = (Some(score), tops);
                self.homes.copy_from_slice(self.trial_homes);
                offsets.copy_from_slice(self.trial_offsets);
            }
            pairs.set(pairs.get() + lives.len() as u64);
            let is_settled = round + 1 >= ORDERS.len() && self.excess_bytes(&best_tops) == 0;
            if is_settled || pairs.get().saturating_mul(PAIR_WORK) >= job.effort {
                break;
            }
        }
        best_tops
    }

    /// After the plain orders, sizes are shaken by up to a half, and every other round forgets who has the fewest choices.
    fn take_turns(&self, round: usize, lives: &[Life], turns: &mut [u32]) {
        sort_indices(turns, |buffer| {
            let (life, choices) = (&lives[buffer], self.choices(buffer).count());
            if let Some(order) = ORDERS.get(round) {
                return (choices, Reverse(order(life)));
            }
            let shake = life.bytes / 64 * (scramble((round * lives.len() + buffer) as u64) % 32);
            let choices = if round % 2 == 1 { choices } else { choices.min(2) };
            (choices, Reverse((self.misses[buffer].into(), life.bytes - shake)))
        });
    }

    /// One round. A buffer for which no memory has a gap overflows its last choice, so that a refusal asks for all the
    /// missing bytes in one memory.
    fn first_fit(&mut self, job: &mut Job<'_, '_, '_, impl Conflicts>, pairs: &Cell<u64>) -> ByMemory {
        let (lives, mut tops) = (job.conflicts.lives(), ByMemory::default());
        job.first_fit.begin(self.trial_offsets);
        for turn in 0..lives.len() {
            let buffer = job.first_fit.index.turns[turn] as usize;
            let life = &lives[buffer];
            if life.bytes == 0 {
                continue;
            }
            let (mut home, mut offset, mut fits) = (0, 0, false);
            for memory in self.choices(buffer) {
                let neighbours = Neighbours { all: job.conflicts, homes: self.trial_homes, memory, pairs };
                let gap = job.first_fit.lowest_gap(buffer, &neighbours, self.trial_offsets);
                (home, offset) = (memory, gap.unwrap_or(tops[memory]));
                fits = offset + life.bytes <= self.capacities[memory];
                if fits {
                    break;
                }
            }
            (self.trial_homes[buffer], self.trial_offsets[buffer]) = (home as u8, offset);
            self.misses[buffer] += u8::from(!fits);
            tops[home] = tops[home].max(offset + life.bytes);
            job.first_fit.occupy(buffer, life);
        }
        tops
    }

    /// The most bytes that are alive at once in `memory`.
    fn lower_bound(&mut self, job: &mut Job<'_, '_, '_, impl Conflicts>, memory: usize) -> u64 {
        self.select(memory, job.conflicts.lives());
        for (buffer, life) in self.residents.iter_mut().enumerate().filter(|(_, life)| life.is_used()) {
            // In a pipeline, a buffer may hold no position for certain. Then only its own size counts.
            *life = match job.conflicts.held_until(buffer) {
                release if release > life.birth => Life { release, ..*life },
                _ => Life { bytes: life.bytes, ..Life::UNUSED },
            };
        }
        peak_bytes(self.residents, &mut job.first_fit.index)
    }

    fn select(&mut self, memory: usize, lives: &[Life]) {
        for ((resident, life), &home) in self.residents.iter_mut().zip(lives).zip(&*self.homes) {
            *resident = if life.bytes > 0 && memory == home.into() { *life } else { Life::UNUSED };
        }
    }

    /// Packs one memory's buffers again, to get from `arena_bytes` to `capacity` if it can. Returns the new size.
    fn shrink(
        &mut self,
        job: &mut Job<'_, '_, '_, impl Conflicts>,
        memory: usize,
        [arena_bytes, capacity]: [u64; 2],
        offsets: &mut [u64],
    ) -> u64 {
        let start = Packing { arena_bytes, lower_bound_bytes: self.lower_bound(job, memory) };
        self.select(memory, job.conflicts.lives());
        self.trial_offsets.copy_from_slice(offsets);
        let packing = job.solver.improve(
            job.first_fit,
            &Residents { all: job.conflicts, lives: self.residents },
            Goal { capacity, effort: job.effort },
            (start, self.trial_offsets),
            &mut |_, _| (),
        );
        for buffer in (0..offsets.len()).filter(|&buffer| self.residents[buffer].bytes > 0) {
            offsets[buffer] = self.trial_offsets[buffer];
        }
        packing.arena_bytes
    }
}
