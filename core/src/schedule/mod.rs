//! Puts kernels on streams, and orders the streams with as few waits and events as it can.

mod assign;
mod clocks;
mod commands;
mod constraints;
mod events;
mod memory;
mod modulo;
mod order;
mod quick;
mod thorough;
mod timeline;

use assign::Assigner;
pub(crate) use clocks::{Clocks, raise};
pub(crate) use commands::Emitter;
pub(crate) use constraints::Constraints;
pub(crate) use modulo::{Descent, Footprint, ModuloScheduler, NEVER, PassWriter, Timetable, Waits, inherit};
pub(crate) use quick::QuickScheduler;
pub(crate) use thorough::ThoroughScheduler;
pub(crate) use timeline::Timeline;

use crate::graph::Dependencies;
use crate::storage::Carver;

pub(crate) struct Scheduler<'a, D> {
    frontier: D,
    assigner: Assigner<'a>,
    position_of: &'a mut [u32],
}

impl<'a, D: Dependencies> Scheduler<'a, D> {
    pub fn carve(frontier: D, carver: &mut Carver<'a>, constraints: Constraints<'a>) -> Self {
        Self {
            frontier,
            assigner: Assigner::carve(carver, constraints),
            position_of: carver.table(constraints.graph.kernels().len()),
        }
    }

    /// Fills `timeline`, and sets `clocks` so that every dependency holds.
    pub fn schedule(&mut self, timeline: &mut Timeline<'_>, clocks: &mut Clocks<'_>) {
        self.frontier.index();
        self.assigner.assign(&mut self.frontier, timeline);
        self.synchronise(timeline, clocks);
    }

    /// The timeline is sorted.
    fn synchronise(&mut self, timeline: &Timeline<'_>, clocks: &mut Clocks<'_>) {
        for (position, placed) in timeline.placements.iter().enumerate() {
            self.position_of[placed.kernel().index()] = position as u32;
        }
        self.frontier.restart();
        clocks.clear();
        clocks.tighten(timeline, &mut |kernel, needs| {
            self.frontier.visit(kernel, &mut |predecessor| {
                let position = self.position_of[predecessor];
                let need = &mut needs[timeline.placements[position as usize].stream()];
                *need = (position + 1).max(*need);
            });
            let position = self.position_of[kernel.index()];
            self.frontier.weigh(kernel, timeline.placements[position as usize].stream(), position.into());
        });
    }
}
