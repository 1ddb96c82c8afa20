//! Pipelines within the capacities of several memories.

use super::passes::{Passes, SCRATCH, Tables};
use super::{Pipelined, Pipeliner};
use crate::memory_map::{MemoryMap, Partition};
use crate::pack::{MemoryPacker, Overflow, Packing};
use crate::planner::TuneError;
use crate::schedule::Footprint;
use crate::storage::Carver;

impl Pipeliner<'_> {
    /// The size of the scratch that [`plan_in`](Self::plan_in) works in, at any address.
    pub fn mapped_scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve_in(carver))
    }

    /// As [`plan`](Self::plan), with one arena for each memory of `map`. A buffer lies, with all its copies, in the first
    /// of its memories that has room. The plan gives up period to fit the capacities, but not to meet a preference. A
    /// [memory limit](Self::memory_limit) is on the sum of the arenas.
    pub fn plan_in<'a>(
        &self,
        map: &MemoryMap<'_>,
        storage: &'a mut [u8],
        scratch: &mut [u8],
    ) -> Result<(Pipelined<'a>, Partition), TuneError> {
        map.check_preferences(&self.graph).map_err(TuneError::MemoryMap)?;
        let tables = Tables::lent(storage, self)?;
        let mut carver = Carver::new(scratch);
        let (mut passes, mut packer) = self.carve_in(&mut carver);
        carver.check(SCRATCH).map_err(TuneError::Capacity)?;
        packer.load(map);
        let period_lower_bound = passes.schedule(self)?;
        let Passes { scheduler, descent, arena, .. } = &mut passes;
        arena.groups.agree_on_memories(&mut packer).map_err(|buffer| TuneError::NoCommonMemory { buffer })?;

        let (footprint, (packing, partition)) = descent.fit(scheduler, &mut |timetable| {
            let (packing @ Packing { arena_bytes, .. }, partition) =
                arena.pack_in(&mut packer, timetable, tables.offsets);
            let excess_bytes =
                packer.excess_bytes(partition.arena_bytes()) + arena_bytes.saturating_sub(self.limit);
            (Footprint { arena_bytes, excess_bytes }, (packing, partition))
        });
        if let Some(overflow) = packer.overflows(partition.arena_bytes()).max_by_key(Overflow::excess_bytes) {
            return Err(overflow.into());
        }
        self.check_limit(footprint)?;
        Ok((passes.finish(tables, packing, period_lower_bound), partition))
    }

    fn carve_in<'a>(&'a self, carver: &mut Carver<'a>) -> (Passes<'a>, MemoryPacker<'a>) {
        (Passes::carve(carver, self), MemoryPacker::carve(carver, &self.graph))
    }
}
