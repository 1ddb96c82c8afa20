//! Puts kernels on streams, and orders the streams with as few waits and events as it can.

mod assign;
mod clocks;
mod commands;
mod events;
mod memory;
mod order;
mod thorough;
mod timeline;

use assign::Assigner;
pub(crate) use clocks::{Clocks, raise};
pub(crate) use commands::Emitter;
pub(crate) use thorough::Thorough;
pub(crate) use timeline::Timeline;

use crate::graph::{Frontier, Graph};
use crate::ids::StreamId;
use crate::storage::Carver;

pub(crate) struct Scheduler<'a> {
    frontier: Frontier<'a>,
    assigner: Assigner<'a>,
    position_of: &'a mut [u32],
}

impl<'a> Scheduler<'a> {
    /// `reserved` is the stream that is kept for the fetches.
    pub fn carve(
        carver: &mut Carver<'a>,
        graph: &'a Graph<'a>,
        streams: usize,
        reserved: Option<StreamId>,
    ) -> Self {
        Self {
            frontier: Frontier::carve(carver, graph),
            assigner: Assigner::carve(carver, graph, streams, reserved),
            position_of: carver.table(graph.kernels().len()),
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
        });
    }
}
