//! Planning a loop whose steps overlap.

use anabranch_core::{PipelineError, Pipeliner};

use crate::boundary::{Out, Shared, anb_memory, guard};
use crate::form::EXTENDED;
use crate::graph::anb_graph;
use crate::plan::{Request, anb_plan};
use crate::regions::{LentMap, anb_memory_map};
use crate::status::*;

/// What the planner expects of a pipelined loop, in the unit of the kernels' costs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct anb_timing {
    /// The mean time from one step to the next in a long run, rounded up.
    pub period: u64,
    /// No plan has a shorter period: the larger of the busiest stream's load and the longest cycle through state.
    pub period_lower_bound: u64,
    /// How long a step takes from its first start to its last end.
    pub latency: u64,
}

/// Plans `graph` as a loop of which up to `steps_in_flight` steps overlap, from 1 to 64, for the shortest period.
/// Features rotate through several copies where they must, so the graph needs no `anb_graph_hoist`; one that has takes
/// is `ANB_INVALID`. `map` may be null. Otherwise the plan gives up period to fit it, as `anb_plan_new_in_regions`
/// describes; one region is a plain memory limit. The other arguments are those of `anb_plan_new`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_new_pipelined(
    graph: *const anb_graph,
    streams: usize,
    steps_in_flight: u32,
    map: *const anb_memory_map,
    memory: *mut anb_memory,
    scratch: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (Request { source, graph, mut lender, mut scratch }, out) =
            unsafe { (Request::new(graph, memory, scratch)?, Out::new(plan)?) };
        let pipeliner = Pipeliner::new(graph, streams, steps_in_flight).map_err(|error| match error {
            PipelineError::Plan(_) | PipelineError::Adjust(_) => ANB_BAD_GRAPH,
            _ => ANB_INVALID,
        })?;
        let (vacancy, storage, timing) =
            (lender.object(), lender.bytes(pipeliner.storage_bytes()), lender.room(1));
        // SAFETY: the caller keeps the conventions.
        let map = (!map.is_null()).then(|| unsafe { LentMap::new(map, &graph, &mut lender) }).transpose()?;
        let room = scratch.bytes(if map.is_some() {
            pipeliner.mapped_scratch_bytes()
        } else {
            pipeliner.scratch_bytes()
        });
        lender.check().and(scratch.check())?;
        let (pipelined, regions) = match map {
            Some(map) => {
                let (pipelined, regions) = map.plan(&graph, |map| pipeliner.plan_in(map, storage, room))?;
                (pipelined, Some(regions))
            }
            None => (pipeliner.plan(storage, room)?, None),
        };
        let timing = timing.first_mut().map(|room| {
            &*room.write(anb_timing {
                period: pipelined.period(),
                period_lower_bound: pipelined.period_lower_bound(),
                latency: pipelined.latency(),
            })
        });
        let made = anb_plan::new(graph, pipelined.plan(), &EXTENDED);
        out.give(vacancy.fill(anb_plan { source: Some(source), regions, timing, ..made })?)
    })
}

/// What `anb_plan_new_pipelined` expected of its plan; `ANB_EMPTY` for any other plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_timing(plan: *const anb_plan, timing: *mut anb_timing) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(timing)?) };
        out.give(*plan.timing.ok_or(ANB_EMPTY)?)
    })
}

/// The most steps of the plan that overlap, which may be fewer than were allowed; 1 unless it is pipelined.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_steps_in_flight(plan: *const anb_plan, steps: *mut u32) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(steps)?) };
        out.give(plan.plan().steps_in_flight())
    })
}
