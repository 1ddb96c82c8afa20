//! Plans within the capacities of several memories.

use super::passes::Tables;
use super::tuner::Attempt;
use super::{Planned, TuneError, Tuner};
use crate::arena::ArenaGoal;
use crate::memory_map::{MemoryMap, Partition};
use crate::pack::{MemoryPacker, Overflow};
use crate::storage::Carver;

impl Tuner<'_> {
    /// The size of the scratch that [`plan_in`](Self::plan_in) works in, at any address.
    pub fn mapped_scratch_bytes(&self) -> usize {
        Carver::measure(|carver| (self.carve(carver), MemoryPacker::carve(carver, &self.planner.graph)))
    }

    /// As [`plan`](Self::plan), with one arena for each memory of `map`. A buffer lies in the first of its memories that
    /// has room. The plan gives up concurrency to fit the capacities, but not to meet a preference. A
    /// [memory limit](Self::memory_limit) is on the sum of the arenas.
    pub fn plan_in<'a>(
        &self,
        map: &MemoryMap<'_>,
        storage: &'a mut [u8],
        scratch: &mut [u8],
    ) -> Result<(Planned<'a>, Partition), TuneError> {
        map.check_preferences(&self.planner.graph).map_err(TuneError::MemoryMap)?;
        let mut carver = Carver::new(storage);
        let mut tables = Tables::carve(&mut carver, &self.planner);
        carver.check("the plan's bytes").map_err(TuneError::Capacity)?;
        let mut carver = Carver::new(scratch);
        let (mut scratch, mut scheduler, mut arena) = self.carve(&mut carver);
        let mut packer = MemoryPacker::carve(&mut carver, &self.planner.graph);
        carver.check("the tuner's scratch bytes").map_err(TuneError::Capacity)?;
        packer.load(map);
        arena.find_leaders().map_err(|buffer| TuneError::NotAdjacent { buffer })?;
        arena.groups.agree_on_memories(&mut packer).map_err(|buffer| TuneError::NoCommonMemory { buffer })?;

        // The scheduler's budgets leave out the fetched bytes.
        let fetched = arena.fetched_bytes(tables.offsets);
        let capacity = map.capacities().iter().copied().fold(0, u64::saturating_add);
        let room = self.limit.min(capacity).saturating_sub(fetched);
        let (mut latest, mut closest) = (None, None);
        let outcome = self.fit(&mut scratch, &mut scheduler, room, &mut |timeline, clocks, arena_goal| {
            let arena_goal = match arena_goal {
                ArenaGoal::Within(_) => ArenaGoal::Within(self.limit),
                other => other,
            };
            let (packing, partition) =
                arena.plan_in(&mut packer, timeline, clocks, arena_goal, tables.offsets);
            let excess_bytes =
                packer.excess_bytes(partition.arena_bytes()) + packing.arena_bytes.saturating_sub(self.limit);
            if closest.is_none_or(|(least, _)| excess_bytes < least) {
                let worst = packer.overflows(partition.arena_bytes()).max_by_key(Overflow::excess_bytes);
                closest = Some((excess_bytes, worst));
            }
            latest = Some(partition);
            Attempt { packing, peak_bytes: arena.peak_bytes - fetched, excess_bytes }
        });
        match (outcome, latest, closest) {
            (Ok(packing), Some(partition), _) => Ok((scratch.finish(&mut tables, packing), partition)),
            (_, _, Some((_, Some(overflow)))) => Err(overflow.into()),
            (Ok(packing) | Err(packing), ..) => Err(self.past_limit(packing)),
        }
    }
}

impl From<Overflow> for TuneError {
    fn from(Overflow { memory, needed_bytes, capacity_bytes }: Overflow) -> Self {
        Self::MemoryFull { memory, needed_bytes, capacity_bytes }
    }
}
