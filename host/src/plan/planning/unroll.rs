//! Writes some steps of a loop out as a plan with no loop.

use anabranch_core::{BufferId, KernelId, Unrolled, Unroller};

use super::Estimates;
use crate::allocate::zeroed;
use crate::error::{Result, ensure, invalid};
use crate::plan::proof::Tables;
use crate::plan::timing::Timing;
use crate::plan::{KernelGraph, Plan};

impl Plan {
    /// So many `steps` of this loop as an ordinary plan, which is verified afresh. Kernel `mix` of step 2 is `mix@2`. A
    /// buffer that becomes several is numbered likewise, by the first step that uses each.
    pub fn unrolled(&self, steps: u32) -> Result<Self> {
        ensure!(
            self.is_loop(),
            "there is no loop to unroll, as the graph has no fetch and no steps in flight"
        );
        ensure!(steps > 0, "a loop is unrolled for 1 step or more, not 0");
        let unroller = Unroller::new(self.verified(), steps)
            .map_err(|error| invalid!("cannot unroll {steps} steps: {error}"))?;
        let mut storage = zeroed(unroller.storage_bytes())?;
        let unrolled = unroller
            .unroll(&mut storage)
            .map_err(|error| invalid!("cannot unroll {steps} steps: {error}"))?;
        let tables = Tables::copy_of(unrolled.plan()).with_partition(self.partition().copied());
        let plan = Self::from_tables(self.graph().unrolled(&unrolled), tables)?;
        let makespan = Timing::of(&plan, 1).makespan();
        let estimates = self.estimates.map(|looped| Estimates {
            makespan,
            period: None,
            period_lower_bound: None,
            ..looped
        });
        Ok(Self { estimates, ..plan })
    }
}

impl KernelGraph {
    /// The graph of `unrolled`, with this one's names and memory regions.
    fn unrolled(&self, unrolled: &Unrolled<'_>) -> Self {
        let graph = unrolled.graph();
        let mut new = Self::new(graph.alignment(), graph.wait_cost());
        new.is_handwritten = self.is_handwritten;
        let origins: Vec<_> = (0..graph.buffers().len() as u32)
            .map(|buffer| unrolled.buffer_origin(BufferId::new(buffer)))
            .collect();
        for (number, (&buffer, &(origin, step))) in graph.buffers().iter().zip(&origins).enumerate() {
            let name = &self.buffer_names()[origin.index()];
            let is_alone = step == 0 && origins.get(number + 1).is_none_or(|&(next, _)| next != origin);
            new.add_buffer(&if is_alone { name.clone() } else { format!("{name}@{step}") }, buffer);
        }
        new.regions = self.regions.clone();
        new.regions.preferences = origins
            .iter()
            .filter_map(|(origin, _)| self.regions.preferences.get(origin.index()))
            .copied()
            .collect();
        let names = self.kernel_names();
        for (number, kernel) in graph.kernels().iter().enumerate() {
            let name = format!("{}@{}", names[number % names.len()], number / names.len());
            let accesses = graph.accesses(KernelId::new(number as u32)).iter().copied();
            new.add_kernel(&name, kernel.cost(), kernel.streams(), accesses);
        }
        new
    }
}
