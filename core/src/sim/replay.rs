//! The simulator as a plan's [`Driver`].

use core::task::Poll;

use super::{Buffer, Event, SimError, Simulator, Stream, Turn, Use};
use crate::graph::{Access, Region};
use crate::ids::{EventId, KernelId, StreamId};
use crate::list::{List, Storage};
use crate::plan::Action;
use crate::resources::Handle;
use crate::run::{Driver, Executor, Flag};
use crate::storage::CapacityError;
use crate::verify::Verified;

type Outcome<T = ()> = Result<T, SimError<Action>>;

impl<S: Storage> Simulator<Action, S> {
    /// Runs a plan on streams, events and buffers of its own, which are gone afterwards, and passes each
    /// kernel to `run` in its turn. A loop runs `steps` steps. `flags` has one for each event. The arena is one buffer, so the
    /// simulator's own search for races also covers the sharing of its bytes.
    pub fn replay(
        &mut self,
        verified: Verified<'_>,
        steps: u32,
        flags: &mut [Flag],
        mut run: impl FnMut(KernelId),
    ) -> Outcome {
        let mut executor = Executor::new(verified, flags)?;
        executor.set_steps(steps);
        let mut launch = |turn: Turn<Action>| {
            if let Action::Launch(kernel) = turn.label {
                run(kernel);
            }
        };
        let mut loaded =
            Loaded { sim: self, verified, streams: List::EMPTY, events: List::EMPTY, buffers: List::EMPTY };
        let issued = loaded.create().and_then(|()| match executor.poll(&mut loaded) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("a verified plan never blocks a driver that is always ready"),
        });
        issued.and(loaded.destroy(&mut launch))
    }
}

struct Loaded<'a, S: Storage> {
    sim: &'a mut Simulator<Action, S>,
    verified: Verified<'a>,
    streams: S::List<Handle<Stream>>,
    events: S::List<Handle<Event>>,
    /// The arena, then one for each of the graph's buffers.
    buffers: S::List<Handle<Buffer>>,
}

/// A list is as long as the simulator's own table, which would have been full first.
fn keep<T>(list: &mut impl List<T>, handle: T) -> Outcome {
    let (needed, available) = (list.len() as u64 + 1, list.len() as u64);
    list.try_push(handle).map_err(|_| CapacityError { what: "handles", needed, available }.into())
}

impl<S: Storage> Loaded<'_, S> {
    fn create(&mut self) -> Outcome {
        let (graph, plan) = (self.verified.graph(), self.verified.plan());
        (0..plan.streams()).try_for_each(|_| keep(&mut self.streams, self.sim.create_stream()?))?;
        (0..plan.events()).try_for_each(|_| keep(&mut self.events, self.sim.create_event()?))?;
        let mut sizes =
            [plan.arena_bytes()].into_iter().chain(graph.buffers().iter().map(|buffer| buffer.bytes()));
        sizes.try_for_each(|bytes| keep(&mut self.buffers, self.sim.allocate(bytes)?))
    }

    /// Runs what was queued. It goes on after a failure, and returns the first.
    fn destroy(self, run: &mut impl FnMut(Turn<Action>)) -> Outcome {
        let mut outcome = Ok(());
        for &stream in self.streams.iter() {
            outcome = outcome.and(self.sim.destroy_stream(stream, &mut *run));
        }
        for &event in self.events.iter() {
            outcome = outcome.and(self.sim.destroy_event(event));
        }
        for &buffer in self.buffers.iter() {
            outcome = outcome.and(self.sim.free(buffer));
        }
        outcome
    }
}

impl<S: Storage> Driver for Loaded<'_, S> {
    type Error = SimError<Action>;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Outcome {
        let (graph, offsets) = (self.verified.graph(), self.verified.plan().offsets());
        let buffers = &*self.buffers;
        let locate = |access: &Access| {
            let (number, region) = (access.buffer().index(), access.region());
            let (buffer, offset) = match graph.buffers()[number].is_feature() {
                true => (buffers[0], offsets[number]),
                false => (buffers[number + 1], 0),
            };
            let region =
                Region::strided(offset + region.start(), region.bytes(), region.stride(), region.count());
            Use { buffer, region, is_write: access.is_write() }
        };
        let (cost, uses) =
            (graph.kernels()[kernel.index()].cost(), graph.accesses(kernel).iter().map(locate));
        self.sim.launch(self.streams[stream.index()], Action::Launch(kernel), cost, uses)
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Outcome {
        self.sim.record(self.streams[stream.index()], Action::Record(event), self.events[event.index()])
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Outcome {
        self.sim.wait(self.streams[stream.index()], Action::Wait(event), self.events[event.index()])
    }
}
