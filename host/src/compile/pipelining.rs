//! Overlaps the steps of a loop, where that pays and the loop's user cannot tell but by its speed.

use anabranch_core::{KernelId, KernelRole, StreamId, StreamSet};

use super::planning::{Planning, may_run_ahead};
use super::step_order::keeps_step_order;
use crate::error::Result;
use crate::lower::{KernelOp, LoweredKernel, copy_cost};
use crate::plan::{Effort, Plan, PlanOptions};
use crate::targets::Lowered;

/// A launch must be predicted to take at most this share of its time. Costs are rough, and copies crowd the cache.
const WORTHWHILE_SHARE: f64 = 0.9;

/// The streams that a loop may use.
#[derive(Clone, Copy)]
pub(super) struct Streams {
    pub computing: usize,
    /// Whether the fetches get the one after those.
    pub has_fetch_stream: bool,
}

impl Streams {
    pub fn total(self) -> usize {
        self.computing + usize::from(self.has_fetch_stream)
    }
}

impl Planning<'_> {
    /// A plan whose steps overlap and that beats `serial`, with the program's kernels in their own order. This pins them.
    pub(super) fn pipeline(
        self,
        program: &mut Lowered,
        streams: Streams,
        serial: &Plan,
    ) -> Result<Option<Plan>> {
        if self.in_flight_limit.min(self.steps) < 2 || streams.computing < 2 || !may_overlap(program) {
            return Ok(None);
        }
        let goal = WORTHWHILE_SHARE * self.launch_time(serial);
        let is_out_of_reach = |period: u64| period as f64 * f64::from(self.steps) > goal;
        let stages = streams.computing.min(self.in_flight_limit as usize);
        if pin_fetches(program, streams).is_none() || is_out_of_reach(pin_stages(program, stages)) {
            return Ok(None);
        }
        let mut graph = program.graph().with_steps_in_flight(self.in_flight_limit)?;
        graph.pad_features(|bytes| self.target.padded(bytes));
        if graph.period_lower_bound(streams.total())?.is_none_or(is_out_of_reach) {
            return Ok(None);
        }
        let (kernels, mut spans) = (Vec::from_iter(program.kernels.iter().map(Some)), Vec::new());
        let options = self.options(&graph, &kernels, &mut spans)?;
        // With every kernel pinned, a longer search could gain only by taking steps out of order.
        let options = PlanOptions {
            streams: streams.total(),
            effort: Effort::Quick,
            keeps_streams_apart: true,
            ..options
        };
        let plan = match graph.plan_with(options) {
            Err(error) if error.smallest_arena_bytes().is_some() => return Ok(None),
            plan => plan?,
        };
        let is_collector =
            |kernel: KernelId| is_collector(&program.kernels[kernel.index()], program.closures.len());
        let pays = plan.period() < plan.latency() && self.launch_time(&plan) <= goal;
        Ok((pays && keeps_step_order(&plan, is_collector)).then_some(plan))
    }

    /// The predicted time of a launch of a loop.
    fn launch_time(self, plan: &Plan) -> f64 {
        let [latency, period] =
            [plan.latency(), plan.period()].map(|time| time.expect("a planner made it") as f64);
        latency + period * f64::from(self.steps - 1)
    }
}

/// A sink's closures follow the program's own.
fn is_of_sink<K>(kernel: &LoweredKernel<K>, own_closures: usize) -> bool {
    matches!(kernel.op, KernelOp::Closure(number) if number >= own_closures)
}

fn is_collector<K>(kernel: &LoweredKernel<K>, own_closures: usize) -> bool {
    kernel.role == KernelRole::Step && is_of_sink(kernel, own_closures)
}

/// Ranks must stop in the same step. A batch that is fetched ahead of a failed step must serve the next launch, as one from
/// a sink's queue always does.
fn may_overlap(program: &Lowered) -> bool {
    let mut fetches = program.kernels.iter().filter(|kernel| kernel.role == KernelRole::Fetch);
    !program.kernels.iter().any(|kernel| kernel.is_collective)
        && (may_run_ahead(program) || fetches.all(|fetch| is_of_sink(fetch, program.closures.len())))
}

fn only(stream: usize) -> StreamSet {
    StreamSet::NONE.with(StreamId::new(stream as u32))
}

/// Puts the fetches on one stream, since they share the launch's end of data. Fails if they are pinned apart.
fn pin_fetches(program: &mut Lowered, streams: Streams) -> Option<()> {
    let mut fetches =
        Vec::from_iter(program.kernels.iter_mut().filter(|kernel| kernel.role == KernelRole::Fetch));
    let suits_all =
        |&stream: &usize| fetches.iter().all(|fetch| fetch.streams.contains(StreamId::new(stream as u32)));
    let stream = (streams.computing..streams.total()).chain(0..streams.computing).find(suits_all)?;
    for fetch in &mut fetches {
        // It also keeps a copy of its batch.
        let writes = fetch.accesses.iter().filter(|access| access.is_write());
        let bytes = writes.map(|write| (write.region().end() - write.region().start()) as usize).sum();
        (fetch.streams, fetch.cost) = (only(stream), fetch.cost.saturating_add(copy_cost(bytes)));
    }
    Some(())
}

/// Cuts the kernels that may run anywhere into runs of about equal cost, one for each of the first streams. Data then flows
/// one way between those, so each can take the steps in order. Returns the mean cost of a run.
///
/// The collectors all go on the last stream, which orders them across steps. Bookkeeping, such as a loop's counter and its
/// condition, goes on the first, since the next step needs it.
fn pin_stages(program: &mut Lowered, stages: usize) -> u64 {
    let is_free = |kernel: &&mut LoweredKernel<_>| kernel.streams == StreamSet::ALL;
    let free = Vec::from_iter(program.kernels.iter_mut().filter(is_free));
    let share = free.iter().map(|kernel| kernel.cost).fold(0, u64::saturating_add).div_ceil(stages as u64);
    let (mut start, mut depths) = (0u64, vec![Depths::default(); program.buffers.len()]);
    for kernel in free {
        let is_bookkeeping = depth(kernel, &mut depths) <= program.wait_cost;
        kernel.streams = only(match (start.saturating_add(kernel.cost / 2) / share.max(1)) as usize {
            _ if is_collector(kernel, program.closures.len()) => stages - 1,
            _ if is_bookkeeping => 0,
            run => run.min(stages - 1),
        });
        start = start.saturating_add(kernel.cost);
    }
    share
}

/// The greatest [`depth`] of a buffer's writers so far, and of all its users.
#[derive(Clone, Copy, Default)]
struct Depths {
    written: u64,
    used: u64,
}

/// The cost of the longest chain that ends with `kernel`, which is added to the `depths` of its buffers.
fn depth<K>(kernel: &LoweredKernel<K>, depths: &mut [Depths]) -> u64 {
    let ready = kernel.accesses.iter().map(|access| {
        let Depths { written, used } = depths[access.buffer().index()];
        if access.is_write() { used } else { written }
    });
    let depth = ready.max().unwrap_or(0).saturating_add(kernel.cost);
    for access in &kernel.accesses {
        let Depths { written, used } = &mut depths[access.buffer().index()];
        *used = depth.max(*used);
        if access.is_write() {
            *written = depth;
        }
    }
    depth
}
