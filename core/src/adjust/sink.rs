//! Wraps the commands of one step in the loop.
//!
//! ```text
//! fetch stream  wait carried(taken); switch; fetch; end of sequence; record(ready); increment; activate
//! stream 0      wait(ready); wait carried(each done); switch; record(each go); takes; record(taken);
//!               the step; increment; activate
//! each other    wait(go); switch; the step; record(done); increment; activate
//! ```
//!
//! With no fetch stream, stream 0 fetches just after its switch. Steps follow each other whole, as separate runs
//! would, so whatever holds within one step holds for the loop. Only the fetches reach across, and their
//! buffers share no memory.

use super::TracePoints;
use crate::graph::{Graph, KernelRole};
use crate::ids::{EventId, KernelId, StreamId, StreamSet};
use crate::plan::{Action, Command, Plan};
use crate::resources::Counters;

/// Whether a plan repeats its step, and where it fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoopMode {
    Once,
    Loop,
    /// A loop whose fetches have this stream, or a lower one that the step leaves free.
    Prefetch(StreamId),
}

impl LoopMode {
    /// The most commands that are added to a step on at most `streams` streams.
    pub fn added_commands(self, graph: &Graph<'_>, streams: usize) -> usize {
        if self == Self::Once { 0 } else { 7 * streams + graph.with_role(KernelRole::Fetch).count() }
    }
}

/// The events between stream 0 and another: it is told to go, and says that it is done.
#[derive(Clone, Copy)]
struct Handshake {
    forward: EventId,
    back: EventId,
}

pub(crate) struct Assembler<'a, 'g> {
    pub graph: &'a Graph<'g>,
    pub points: &'a TracePoints<'g>,
    pub commands: &'a mut [Command],
    pub stream_ends: &'a mut [u32],
    pub len: usize,
    /// They have numbered the step's streams and events.
    pub counters: &'a mut Counters,
}

impl Assembler<'_, '_> {
    /// Fills the tables with the commands of `step` in `mode`.
    pub fn assemble(&mut self, step: &Plan<'_>, mode: LoopMode) {
        let fetch_stream = if let LoopMode::Prefetch(reserved) = mode {
            Some(self.lowest_free(step, reserved))
        } else {
            None
        };
        let streams = fetch_stream.map_or(0, |stream| stream.index() + 1).max(step.streams());
        self.counters.streams.take((streams - step.streams()) as u32);
        let handshakes = if mode == LoopMode::Once { 0 } else { streams as u32 - 1 };
        let EventId(first) = self.counters.events.take(2 * handshakes);
        let handshake = |stream: StreamId| {
            let forward = first + 2 * (stream.0 - 1);
            Handshake { forward: EventId(forward), back: EventId(forward + 1) }
        };

        for stream in StreamSet::first(streams).iter() {
            match stream {
                _ if mode == LoopMode::Once => self.body(step, stream, None),
                StreamId(0) => {
                    let others = || {
                        StreamSet::first(streams).iter().skip(1).filter(|&other| Some(other) != fetch_stream)
                    };
                    self.leader(step, fetch_stream.map(handshake), || others().map(handshake));
                }
                _ if Some(stream) == fetch_stream => self.fetcher(handshake(stream)),
                _ => self.follower(step, stream, handshake(stream)),
            }
            if mode != LoopMode::Once {
                self.push(Action::Increment);
                self.push(Action::Activate);
            }
            self.stream_ends[stream.index()] = self.len as u32;
        }
    }

    fn lowest_free(&self, step: &Plan<'_>, reserved: StreamId) -> StreamId {
        let next = StreamId(step.streams() as u32);
        let is_allowed = |fetch: KernelId| self.graph.kernels()[fetch.index()].streams().contains(next);
        if self.graph.with_role(KernelRole::Fetch).all(is_allowed) { next.min(reserved) } else { reserved }
    }

    fn fetcher(&mut self, Handshake { forward: ready, back: taken }: Handshake) {
        self.push(Action::WaitCarried(taken));
        self.push(Action::Switch);
        self.fetches();
        self.push(Action::Record(ready));
    }

    fn leader<I: Iterator<Item = Handshake>>(
        &mut self,
        step: &Plan<'_>,
        fetcher: Option<Handshake>,
        followers: impl Fn() -> I,
    ) {
        if let Some(batch) = fetcher {
            self.push(Action::Wait(batch.forward));
        }
        followers().for_each(|follower| self.push(Action::WaitCarried(follower.back)));
        self.push(Action::Switch);
        if fetcher.is_none() {
            self.fetches();
        }
        followers().for_each(|follower| self.push(Action::Record(follower.forward)));
        self.body(step, StreamId(0), fetcher.map(|batch| batch.back));
    }

    fn follower(
        &mut self,
        step: &Plan<'_>,
        stream: StreamId,
        Handshake { forward: go, back: done }: Handshake,
    ) {
        self.push(Action::Wait(go));
        self.push(Action::Switch);
        self.body(step, stream, None);
        self.push(Action::Record(done));
    }

    fn fetches(&mut self) {
        for fetch in self.graph.with_role(KernelRole::Fetch) {
            self.launch(fetch);
            self.push(Action::EndOfSequence);
        }
    }

    /// The stream's own commands but for the fetches, with a record of `taken` after the last take.
    fn body(&mut self, step: &Plan<'_>, stream: StreamId, taken: Option<EventId>) {
        let mut takes_left = self.graph.with_role(KernelRole::Take).count();
        for &command in step.commands(stream) {
            let Some(kernel) = command.launched() else {
                self.push_packed(command);
                continue;
            };
            match self.graph.kernels()[kernel.index()].role() {
                KernelRole::Fetch => (),
                KernelRole::Step => self.launch(kernel),
                KernelRole::Take => {
                    self.launch(kernel);
                    takes_left -= 1;
                    if let Some(taken) = taken.filter(|_| takes_left == 0) {
                        self.push(Action::Record(taken));
                    }
                }
            }
        }
    }

    fn launch(&mut self, kernel: KernelId) {
        let points = self.points;
        points.before(kernel).for_each(|point| self.push(Action::Trace(point)));
        self.push(Action::Launch(kernel));
        points.after(kernel).for_each(|point| self.push(Action::Trace(point)));
    }

    /// Inlined, so that each action is packed where its kind is known.
    #[inline(always)]
    fn push(&mut self, action: Action) {
        self.push_packed(Command::new(action));
    }

    fn push_packed(&mut self, command: Command) {
        self.commands[self.len] = command;
        self.len += 1;
    }
}
