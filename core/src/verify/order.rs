//! Which kernels happen before which. The replay writes this, and the other checks ask it.

use bytemuck::{Pod, Zeroable};

use crate::ids::KernelId;
use crate::plan::Plan;
use crate::storage::{Carver, Grid};

/// A command: its stream, and its place in that stream's list, counting from 1. Ordinal 0 is "none". In a pipelined
/// plan, ordinals and clocks are [times](super::pipeline).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Point {
    pub stream: u32,
    pub ordinal: u32,
}

impl Point {
    pub fn is_known_to(self, clock: &[u32]) -> bool {
        clock.get(self.stream as usize).is_some_and(|&known| self.ordinal <= known)
    }
}

pub(super) struct Order<'a> {
    pub launches: &'a mut [Point],
    /// For each kernel, how many commands of each stream are certainly done when it starts.
    pub clocks: Grid<'a>,
    /// In a loop, the same for its launch in the second step.
    pub next_clocks: Option<Grid<'a>>,
    /// The kernels in the order of one legal run; in a pipelined plan, only in each stream's own order.
    pub sequence: &'a mut [u32],
}

impl<'a> Order<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize, plan: &Plan<'_>) -> Self {
        Self {
            launches: carver.table(kernels),
            clocks: carver.grid(kernels, plan.streams()),
            next_clocks: plan.is_loop().then(|| carver.grid(kernels, plan.streams())),
            sequence: carver.table(kernels),
        }
    }

    /// Whether `first` is before `second` of the same step, or else of the next step, if there is a next.
    pub fn is_before(&self, first: KernelId, second: KernelId, is_next_step: bool) -> bool {
        let clocks = if is_next_step { self.next_clocks.as_ref() } else { Some(&self.clocks) };
        clocks.is_none_or(|clocks| {
            let pair = self.launches.get(first.index()).zip(clocks.get(second.index()));
            pair.is_some_and(|(launch, clock)| launch.is_known_to(clock))
        })
    }
}
