//! Writes some steps of a loop out, as an ordinary graph and a plan with no loop.

use bytemuck::{Pod, Zeroable};

use super::{Action, Command, Plan};
use crate::graph::{Graph, GraphBuilder, GraphError};
use crate::ids::{BufferId, EventId, KernelId, StreamId};
use crate::sort::{sort_by_key, sort_indices};
use crate::storage::{CapacityError, Carver};
use crate::verify::Verified;

/// Unrolls a loop, pipelined or not. Like any plan, the result runs only once it is verified.
///
/// Kernel `k` of step `s` becomes kernel `s * kernels + k`, and fetches become ordinary kernels. A feature becomes one
/// buffer for each step if it shares its bytes with another, and otherwise one for each copy. Offsets stay as they are.
#[derive(Clone, Copy, Debug)]
pub struct Unroller<'g> {
    verified: Verified<'g>,
    graph: Graph<'g>,
    plan: Plan<'g>,
    steps: u32,
    /// The passes over each list that launch anything.
    passes: u32,
    /// The most buffers, kernels, accesses and commands that the result can have.
    slots: [usize; 4],
}

/// What an [`Unroller`] makes.
#[derive(Clone, Copy, Debug)]
pub struct Unrolled<'a> {
    graph: Graph<'a>,
    plan: Plan<'a>,
    instances: &'a [Instances],
}

/// The consecutive buffers that one of the loop's becomes. Steps use them in turn.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Instances {
    first: u32,
    count: u32,
}

/// A [`Action::WaitBack`]. Each of its passes gets an event of its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Waiter {
    event: u32,
    /// Among all the commands.
    position: u32,
    passes: u32,
}

struct Tables<'a> {
    builder: GraphBuilder<'a>,
    offsets: &'a mut [u64],
    instances: &'a mut [Instances],
    by_offset: &'a mut [u32],
    commands: &'a mut [Command],
    stream_ends: &'a mut [u32],
    /// By event, and then by position.
    waiters: &'a mut [Waiter],
}

impl<'a> Unrolled<'a> {
    /// The graph of all the steps.
    pub fn graph(&self) -> Graph<'a> {
        self.graph
    }

    /// Its plan.
    pub fn plan(&self) -> Plan<'a> {
        self.plan
    }

    /// The loop's buffer from which `buffer` was made, and the first step that uses this instance of it.
    pub fn buffer_origin(&self, buffer: BufferId) -> (BufferId, u32) {
        let origin =
            self.instances.partition_point(|instances| instances.first + instances.count <= buffer.0);
        let first = self.instances.get(origin).map_or(buffer.0, |instances| instances.first);
        (BufferId(origin as u32), buffer.0 - first)
    }
}

impl<'g> Unroller<'g> {
    /// An unroller of `steps` steps. It fails if they would be past the limits of a graph or a plan. A plan with no
    /// loop has one step.
    pub fn new(verified: Verified<'g>, steps: u32) -> Result<Self, CapacityError> {
        let (graph, plan) = (verified.graph(), verified.plan());
        let steps = if plan.is_loop() { steps } else { 1 };
        let stage = |command: &Command| if let Action::Stage(stage) = command.action() { stage } else { 0 };
        let passes = u64::from(steps) + u64::from(plan.commands.iter().map(stage).max().unwrap_or(0));
        let count = |what, each: usize, times: u64, limit| {
            let total = (each.max(1) as u64).saturating_mul(times.max(1));
            CapacityError::check(what, total, limit).map(|()| total as usize)
        };
        let entries = |what, each| count(what, each, steps.into(), Graph::ENTRY_LIMIT);
        let commands = plan.commands.len() + plan.waits();
        let slots = [
            entries("the unrolled buffers", graph.buffers().len())?,
            entries("the unrolled kernels", graph.kernels().len())?,
            entries("the unrolled accesses", graph.all_accesses().len())?,
            count("the unrolled commands", commands, passes, Command::NUMBER_LIMIT as usize)?,
        ];
        Ok(Self { verified, graph, plan, steps, passes: passes as u32, slots })
    }

    /// The size of the storage that holds the result, at any address.
    pub fn storage_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve(carver))
    }

    /// Writes the steps out.
    pub fn unroll<'a>(&self, storage: &'a mut [u8]) -> Result<Unrolled<'a>, GraphError> {
        let mut carver = Carver::new(storage);
        let Tables { mut builder, offsets, instances, by_offset, commands, stream_ends, waiters } =
            self.carve(&mut carver);
        carver.check("the unrolled plan's bytes")?;
        self.count_instances(instances, by_offset);
        self.add_buffers(&mut builder, instances, offsets)?;
        self.add_kernels(&mut builder, instances)?;
        let graph = builder.finish_with(self.graph.alignment(), self.graph.wait_cost())?;

        let waiters = self.list_waiters(waiters);
        let mut len = 0;
        for (stream, end) in self.plan.stream_ids().zip(&mut *stream_ends) {
            self.unroll_stream(stream, waiters, &mut |action| {
                commands[len] = Command::new(action);
                len += 1;
            });
            *end = len as u32;
        }
        let offsets = &offsets[..graph.buffers().len()];
        let plan = Plan::well_formed(&commands[..len], stream_ends, offsets, self.plan.arena_bytes);
        Ok(Unrolled { graph, plan, instances })
    }

    fn carve<'a>(&self, carver: &mut Carver<'a>) -> Tables<'a> {
        let [buffers, kernels, accesses, commands] = self.slots;
        Tables {
            builder: GraphBuilder::new(carver.table(buffers), carver.table(kernels), carver.table(accesses)),
            offsets: carver.table(buffers),
            instances: carver.table(self.graph.buffers().len()),
            by_offset: carver.table(self.graph.buffers().len()),
            commands: carver.table(commands),
            stream_ends: carver.table(self.plan.streams()),
            waiters: carver.table(self.plan.waits()),
        }
    }

    /// Leaves the count at 0 for all but the features that are used.
    fn count_instances(&self, instances: &mut [Instances], by_offset: &mut [u32]) {
        instances.fill(Instances::zeroed());
        for buffer in self.graph.kernel_ids().flat_map(|kernel| self.graph.features_used(kernel)) {
            instances[buffer].count = self.plan.copies(BufferId(buffer as u32)).min(self.steps);
        }
        sort_indices(by_offset, |buffer| self.plan.offsets[buffer]);
        let (mut furthest_end, mut furthest) = (0, 0);
        for &mut number in by_offset {
            let (buffer, offset) = (BufferId(number), self.plan.offsets[number as usize]);
            if instances[buffer.index()].count == 0 {
                continue;
            }
            if offset < furthest_end {
                instances[furthest].count = self.steps;
                instances[buffer.index()].count = self.steps;
            }
            let end = offset + self.graph.ring_bytes(buffer, self.plan.copies(buffer));
            if end > furthest_end {
                (furthest_end, furthest) = (end, buffer.index());
            }
        }
    }

    fn add_buffers(
        &self,
        builder: &mut GraphBuilder<'_>,
        instances: &mut [Instances],
        offsets: &mut [u64],
    ) -> Result<(), CapacityError> {
        let mut first = 0;
        for ((&entry, instances), number) in self.graph.buffers().iter().zip(instances).zip(0..) {
            *instances = Instances { first, count: instances.count.max(1) };
            first += instances.count;
            for step in 0..instances.count {
                offsets[builder.buffer(entry)?.index()] =
                    self.verified.offset(BufferId(number), step).unwrap_or(0);
            }
        }
        Ok(())
    }

    fn add_kernels(
        &self,
        builder: &mut GraphBuilder<'_>,
        instances: &[Instances],
    ) -> Result<(), CapacityError> {
        for step in 0..self.steps {
            for (entry, kernel) in self.graph.kernels().iter().zip(self.graph.kernel_ids()) {
                builder.kernel(entry.cost(), entry.streams(), self.graph.accesses(kernel))?;
                for access in builder.last_accesses() {
                    let Instances { first, count } = instances[access.buffer().index()];
                    *access = access.moved_to(BufferId(first + step % count));
                }
            }
        }
        Ok(())
    }

    fn list_waiters<'w>(&self, waiters: &'w mut [Waiter]) -> &'w [Waiter] {
        let mut len = 0;
        for (command, position) in self.plan.commands.iter().zip(0..) {
            if let Action::WaitBack { event, passes } = command.action() {
                waiters[len] = Waiter { event: event.0, position, passes: passes.into() };
                len += 1;
            }
        }
        sort_by_key(&mut waiters[..len], |waiter| (waiter.event, waiter.position));
        &waiters[..len]
    }

    fn unroll_stream(&self, stream: StreamId, waiters: &[Waiter], emit: &mut dyn FnMut(Action)) {
        let start = self.plan.stream_ends[stream.index()] - self.plan.commands(stream).len() as u32;
        let waiter_at = |place| waiters.partition_point(|waiter| (waiter.event, waiter.position) < place);
        let event_of = |waiter: usize, pass: u32| EventId(pass * waiters.len() as u32 + waiter as u32);
        for pass in 0..self.passes {
            let mut step = Some(pass).filter(|&step| step < self.steps);
            for (action, position) in self.plan.actions(stream).zip(start..) {
                match (action, step) {
                    (Action::Stage(stage), _) => {
                        step = pass.checked_sub(stage).filter(|&step| step < self.steps)
                    }
                    (Action::Launch(kernel), Some(step)) => {
                        emit(Action::Launch(KernelId(step * self.graph.kernels().len() as u32 + kernel.0)));
                    }
                    (Action::Record(event), _) if self.plan.is_pipelined() => {
                        (waiter_at((event.0, 0))..waiter_at((event.0 + 1, 0)))
                            .filter(|&waiter| pass + waiters[waiter].passes < self.passes)
                            .for_each(|waiter| emit(Action::Record(event_of(waiter, pass))));
                    }
                    (Action::WaitBack { event, passes }, _) if pass >= passes.into() => {
                        emit(Action::Wait(event_of(
                            waiter_at((event.0, position)),
                            pass - u32::from(passes),
                        )));
                    }
                    (Action::WaitCarried(event), _) if pass > 0 => emit(Action::Wait(event)),
                    (Action::Record(_) | Action::Wait(_), _) | (Action::Trace(_), Some(_)) => emit(action),
                    _ => (),
                }
            }
        }
        // The last step leaves each carried event raised.
        for action in self.plan.actions(stream).filter(|_| self.passes > 0) {
            if let Action::WaitCarried(event) = action {
                emit(Action::Wait(event));
            }
        }
    }
}
