//! A plan on a simulator's streams, events and buffers. Each command runs as soon as it is issued, so nothing queues up.

use super::{Buffer, Event, SimError, Simulator, Stream, Use};
use crate::graph::{Access, Region};
use crate::ids::{EventId, KernelId, StreamId};
use crate::list::{List, Storage};
use crate::plan::Action;
use crate::resources::{Handle, HandleTable};
use crate::storage::CapacityError;
use crate::verify::Verified;

pub(super) type Outcome<T = ()> = Result<T, SimError<Action>>;

struct Lane {
    handle: Handle<Stream>,
    /// How far the stream's records and waits have got: the pass over its list, and the next command there.
    pass: u64,
    next: usize,
}

/// A record that some wait has yet to take. A pipelined plan has several of one event at a time.
struct Record {
    event: EventId,
    pass: u64,
    waits_left: usize,
    handle: Handle<Event>,
}

pub(super) struct Loaded<'s, 'p, S: Storage> {
    pub sim: &'s mut Simulator<Action, S>,
    verified: Verified<'p>,
    lanes: S::List<Lane>,
    records: HandleTable<Record, S>,
    /// The arena, then one for each of the graph's buffers.
    buffers: S::List<Handle<Buffer>>,
}

/// A list is as long as the simulator's own table, which would have been full first.
fn keep<T>(list: &mut impl List<T>, handle: T) -> Outcome {
    let (needed, available) = (list.len() as u64 + 1, list.len() as u64);
    list.try_push(handle).map_err(|_| CapacityError { what: "handles", needed, available }.into())
}

impl<'s, 'p, S: Storage> Loaded<'s, 'p, S> {
    pub fn new(sim: &'s mut Simulator<Action, S>, verified: Verified<'p>) -> Self {
        Self { sim, verified, lanes: List::EMPTY, records: HandleTable::new("events"), buffers: List::EMPTY }
    }

    pub fn create(&mut self) -> Outcome {
        let (graph, plan) = (self.verified.graph(), self.verified.plan());
        for _ in 0..plan.streams() {
            keep(&mut self.lanes, Lane { handle: self.sim.create_stream()?, pass: 0, next: 0 })?;
        }
        let mut sizes =
            [plan.arena_bytes()].into_iter().chain(graph.buffers().iter().map(|buffer| buffer.bytes()));
        sizes.try_for_each(|bytes| keep(&mut self.buffers, self.sim.allocate(bytes)?))
    }

    /// It goes on after a failure, and returns the first.
    pub fn destroy(self) -> Outcome {
        let mut outcome = Ok(());
        for lane in self.lanes.iter() {
            outcome = outcome.and(self.sim.destroy_stream(lane.handle, |_| ()));
        }
        for (_, record) in self.records.iter() {
            outcome = outcome.and(self.sim.destroy_event(record.handle));
        }
        for &buffer in self.buffers.iter() {
            outcome = outcome.and(self.sim.free(buffer));
        }
        outcome
    }

    /// Returns when the kernel starts and ends.
    pub fn launch(&mut self, stream: StreamId, kernel: KernelId, step: u32) -> Outcome<(u64, u64)> {
        let (verified, graph, buffers) = (self.verified, self.verified.graph(), &*self.buffers);
        let locate = |access: &Access| {
            let (buffer, offset) = match verified.offset(access.buffer(), step) {
                Some(offset) => (buffers[0], offset),
                None => (buffers[access.buffer().index() + 1], 0),
            };
            let region = access.region();
            let region =
                Region::strided(offset + region.start(), region.bytes(), region.stride(), region.count());
            Use { buffer, region, is_write: access.is_write() }
        };
        let (handle, cost) = (self.lanes[stream.index()].handle, graph.kernels()[kernel.index()].cost());
        self.sim.launch(handle, Action::Launch(kernel), cost, graph.accesses(kernel).iter().map(locate))?;
        let mut times = (0, 0);
        self.sim.give_turn(handle, &mut |turn| times = (turn.start, turn.finish))?;
        Ok(times)
    }

    pub fn record(&mut self, stream: StreamId, event: EventId) -> Outcome {
        let (pass, waits_left) = (self.pass_of_next_signal(stream), self.waits_for(event));
        if waits_left == 0 {
            return Ok(());
        }
        let (stream, handle) = (self.lanes[stream.index()].handle, self.sim.create_event()?);
        self.records.insert(Record { event, pass, waits_left, handle }).map_err(CapacityError::from)?;
        self.sim.record(stream, Action::Record(event), handle)?;
        self.sim.give_turn(stream, &mut |_| ())
    }

    pub fn wait(&mut self, stream: StreamId, event: EventId) -> Outcome {
        let pass = self.pass_of_next_signal(stream);
        let taken = self.records.iter().find(|(_, record)| (record.event, record.pass) == (event, pass));
        let (entry, &Record { handle, .. }) = taken.ok_or(SimError::Unrecorded)?;
        let stream = self.lanes[stream.index()].handle;
        self.sim.wait(stream, Action::Wait(event), handle)?;
        self.sim.give_turn(stream, &mut |_| ())?;

        let record = self.records.get_mut(entry)?;
        record.waits_left -= 1;
        if record.waits_left == 0 {
            self.records.remove(entry)?;
            self.sim.destroy_event(handle)?;
        }
        Ok(())
    }

    /// How many waits take each record of `event`.
    fn waits_for(&self, event: EventId) -> usize {
        let plan = self.verified.plan();
        if !plan.is_pipelined() {
            return 1;
        }
        let actions = plan.all_commands().iter().map(|command| command.action());
        actions
            .filter(|action| matches!(*action, Action::WaitBack { event: own, .. } if own == event))
            .count()
    }

    /// Moves past the record or wait that `stream` is issuing, and returns the pass of the record that it makes or
    /// takes. Only a pipelined plan tells its records apart.
    fn pass_of_next_signal(&mut self, stream: StreamId) -> u64 {
        let (plan, lane) = (self.verified.plan(), &mut self.lanes[stream.index()]);
        if !plan.is_pipelined() {
            return 0;
        }
        loop {
            lane.next += 1;
            match plan.commands(stream)[lane.next - 1].action() {
                Action::Record(_) => return lane.pass,
                Action::WaitBack { passes, .. } if lane.pass >= passes.into() => {
                    return lane.pass - u64::from(passes);
                }
                Action::Repeat(_) => (lane.pass, lane.next) = (lane.pass + 1, 0),
                _ => (),
            }
        }
    }
}
