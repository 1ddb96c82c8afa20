//! Makes one step of a plan a CUDA graph, by replaying it on streams that capture. Its waits become edges.

use std::task::Poll;

use anabranch_core::{Driver, EventId, Executor, Flag, KernelId, StreamId};

use super::engine::Engine;
use super::feed::Feed;
use crate::device::Routine;
use crate::device::cuda::driver::{Event, Graph, GraphExec, Stream};
use crate::error::{Error, Result};

struct Recorder<'a> {
    engine: &'a Engine,
    feed: Option<&'a Feed>,
    /// These are not the plan's own, which another thread may wait for at any time. That would spoil a capture.
    streams: &'a [Stream],
    events: Vec<Event>,
}

/// The graph of a step on the buffers that are bound, perhaps inside a WHILE node.
pub(super) fn capture(engine: &Engine, feed: Option<&Feed>, repeats: bool) -> Result<GraphExec> {
    let (gpu, plan) = (&engine.gpu, &engine.plan);
    let streams = engine.streams().map(|_| Stream::new(gpu, 0)).collect::<Result<Vec<_>>>()?;
    let events = (0..plan.events()).map(|_| Event::new(gpu)).collect::<Result<_>>()?;
    let (origin, others, link) = (&streams[0], &streams[1..], Event::new(gpu)?);
    let mut recorder = Recorder { engine, feed, streams: &streams, events };
    let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
    let mut executor = Executor::new(plan.verified(), &mut flags).expect("there is a flag for each event");

    let mut graph = Graph::new(gpu)?;
    let condition = repeats.then(|| graph.repeat()).transpose()?;
    graph.capture(origin, || {
        origin.record(&link)?;
        others.iter().try_for_each(|other| other.wait(&link))?;
        let Poll::Ready(issued) = executor.poll(&mut recorder) else {
            unreachable!("a proved plan cannot block")
        };
        // The streams are joined even after a failure, or the capture could not end.
        let joined = others.iter().map(|other| other.record(&link).and_then(|()| origin.wait(&link)));
        joined.fold(issued, Result::and)?;
        feed.map_or(Ok(()), |feed| feed.end_step(origin, condition))
    })?;
    graph.instantiate()
}

impl Driver for Recorder<'_> {
    type Error = Error;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<()> {
        let target = &self.streams[stream.index()];
        match (&self.engine.code.routines[kernel.index()], self.feed) {
            (Routine::Blocking(_), Some(feed)) => feed.exchange(target, kernel),
            _ => self.engine.issue(target, stream, kernel),
        }
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.streams[stream.index()].record(&self.events[event.index()])
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<()> {
        self.streams[stream.index()].wait(&self.events[event.index()])
    }
}
