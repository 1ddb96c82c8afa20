//! Some loops, and planning with the checks that every plan must pass.

use anabranch_core::*;

use super::oracle::simulated_period;
use crate::fixtures::*;

/// What a pipeliner made, once it is proved safe and found to keep the period that it claims.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub period: f64,
    pub claimed_period: u64,
    pub period_lower_bound: u64,
    pub latency: u64,
    pub in_flight: u32,
    pub copies: Vec<u32>,
    pub offsets: Vec<u64>,
    pub arena_bytes: u64,
    pub streams: Vec<Vec<Action>>,
}

pub fn try_pipeline(graph: &OwnedGraph, pipeliner: Pipeliner<'_>) -> Result<Outcome, TuneError> {
    let mut storage = dirty(pipeliner.storage_bytes());
    let made = pipeliner.plan(&mut storage, &mut dirty(pipeliner.scratch_bytes()))?;
    let (plan, verifier) = (made.plan(), Verifier::new(graph.graph(), made.plan()));
    let mut scratch = dirty(verifier.indexed_scratch_bytes());
    assert_eq!(verifier.verify_indexed(&mut scratch, |_| ()).err(), None, "{graph:?} {plan:?}");

    let streams = (0..plan.streams() as u32).map(|stream| plan.actions(StreamId::new(stream)).collect());
    let streams: Vec<_> = streams.collect();
    let (period, claimed) = (simulated_period(graph, &streams), made.period() as f64);
    assert!(
        (period - claimed).abs() <= 1.0 + claimed / 200.0,
        "{period} is not {claimed}: {graph:?} {plan:?}"
    );
    assert!(made.period_lower_bound() <= made.period() && made.lower_bound_bytes() <= plan.arena_bytes());
    assert_eq!(made.counters().events.count(), plan.events());
    Ok(Outcome {
        period,
        claimed_period: made.period(),
        period_lower_bound: made.period_lower_bound(),
        latency: made.latency(),
        in_flight: made.steps_in_flight(),
        copies: (0..graph.buffers.len() as u32).map(|buffer| plan.copies(BufferId::new(buffer))).collect(),
        offsets: plan.offsets().to_vec(),
        arena_bytes: plan.arena_bytes(),
        streams,
    })
}

pub fn pipeline(graph: &OwnedGraph, streams: usize, in_flight: u32) -> Outcome {
    try_pipeline(graph, Pipeliner::new(graph.graph(), streams, in_flight).unwrap()).unwrap()
}

pub fn add_fetch(graph: &mut OwnedGraph, cost: u64, streams: StreamSet, frame: BufferId) {
    let fetch = graph.kernel(cost, streams, &[], &[frame]).index();
    graph.kernels[fetch] = graph.kernels[fetch].with_role(KernelRole::Fetch);
}

/// DMA in, two filters with state on engines of their own, a mix, and DMA out.
pub fn audio() -> OwnedGraph {
    let mut graph = OwnedGraph::default();
    let [frame, low, high, mixed] = [(); 4].map(|()| graph.feature(256));
    add_fetch(&mut graph, 1000, on(3), frame);
    for (band, engine) in [(low, 1), (high, 2)] {
        let history = graph.buffer(BufferKind::Parameter, 16);
        graph.kernel(600, on(engine), &[frame, history], &[band, history]);
    }
    graph.kernel(200, on(0), &[low, high], &[mixed]);
    graph.kernel(1000, on(4), &[mixed], &[]);
    graph
}

/// A fetch and then kernels that each read the one before, with these costs and streams.
pub fn chain(links: impl IntoIterator<Item = (u64, StreamSet)>) -> OwnedGraph {
    let (mut graph, mut previous) = (OwnedGraph::default(), None);
    for (cost, streams) in links {
        let next = graph.feature(64);
        match previous.replace(next) {
            Some(previous) => _ = graph.kernel(cost, streams, &[previous], &[next]),
            None => add_fetch(&mut graph, cost, streams, next),
        }
    }
    graph
}
