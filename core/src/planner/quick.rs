//! Plans in one pass, with no search.

use super::passes::{Scratch, Tables};
use super::{Planned, Planner};
use crate::arena::QuickArena;
use crate::schedule::QuickScheduler;
use crate::storage::{CapacityError, Carver};

/// A [`Planner`] for a plan that is needed at once and may run only a few times. It schedules the kernels in the
/// graph's order and packs the arena once. Firmware that never names it links none of it.
#[derive(Clone, Copy, Debug)]
pub struct QuickPlanner<'g> {
    planner: Planner<'g>,
}

impl<'g> QuickPlanner<'g> {
    /// Takes over the planner's graph and settings.
    pub fn new(planner: Planner<'g>) -> Self {
        Self { planner }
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
    ///
    /// There is none where one pass would take quadratic time: if the usual buffer is written by hundreds of kernels,
    /// or is alive together with hundreds of others. Such a graph needs a [`Tuner`](crate::Tuner).
    pub fn plan<'a>(
        &self,
        storage: &'a mut [u8],
        scratch: &mut [u8],
    ) -> Result<Option<Planned<'a>>, CapacityError> {
        let mut carver = Carver::new(storage);
        let mut tables = Tables::carve(&mut carver, &self.planner);
        carver.check("the plan's bytes")?;
        let mut carver = Carver::new(scratch);
        let (mut scratch, mut scheduler, mut arena) = self.carve(&mut carver);
        carver.check("the quick planner's scratch bytes")?;

        let Scratch { timeline, clocks, .. } = &mut scratch;
        let packing = scheduler
            .schedule(timeline, clocks)
            .and_then(|()| arena.plan(timeline, clocks, self.planner.min_saving_bytes, tables.offsets));
        Ok(packing.map(|packing| scratch.finish(&mut tables, packing)))
    }

    fn carve<'a>(&'a self, carver: &mut Carver<'a>) -> (Scratch<'a>, QuickScheduler<'a>, QuickArena<'a>) {
        let planner = &self.planner;
        (
            Scratch::carve_for_emitting(carver, planner),
            QuickScheduler::carve(carver, planner.constraints()),
            QuickArena::carve(carver, &planner.graph, planner.streams),
        )
    }
}
