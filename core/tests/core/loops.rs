//! Sunk loops: adjusted, planned, verified against their unrolling, and run on engines that finish at random.

use std::task::Poll;

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;
use crate::memory::Memory;

impl OwnedGraph {
    fn sunk(&self, streams: usize) -> OwnedPlan {
        OwnedPlan::made_in_some_way(
            Planner::new(self.graph(), streams).unwrap().wait_to_save(0).sunk(),
            self.kernels.len() as u64,
        )
    }
}

#[test]
fn the_loop_has_the_documented_form() {
    let mut graph = OwnedGraph::default();
    let (batch, weights) = (graph.feature(64), graph.buffer(BufferKind::Parameter, 64));
    graph.fetch(StreamSet::ALL, &[], &[batch]);
    graph.kernel(9, StreamSet::ALL, &[batch, weights], &[weights]);
    let (adjusted, origins) = graph.adjusted();
    let [fetch, take, step] = [0, 1, 2].map(KernelId::new);
    assert_eq!(origins, [Origin::Kernel(fetch), Origin::Take(batch), Origin::Kernel(KernelId::new(1))]);

    use Action::{Activate, EndOfSequence, Increment, Switch, WaitCarried};
    let plan = adjusted.sunk(4);
    assert_eq!(
        plan.streams[0],
        [wait(0), Switch, launch(take), record(1), launch(step), Increment, Activate]
    );
    assert_eq!(
        plan.streams[1],
        [WaitCarried(EventId::new(1)), Switch, launch(fetch), EndOfSequence, record(0), Increment, Activate]
    );
    assert_eq!((plan.streams.len(), plan.arena_bytes, plan.faults(&adjusted)), (2, 128, vec![]));
    assert_eq!(
        graph.sunk(1).streams,
        [[Switch, launch(fetch), EndOfSequence, launch(take), Increment, Activate]]
    );
    assert_eq!(adjusted.adjusted().0.kernels, adjusted.kernels, "a second pass changes nothing");
}

#[test]
fn a_loop_is_needed_for_several_steps_or_for_data_that_can_end() {
    let mut graph = OwnedGraph::default();
    assert_eq!([1, 2].map(|steps| graph.graph().needs_loop(steps)), [false, true]);
    assert_eq!(graph.sunk(2).faults(&graph), []);
    graph.fetch(StreamSet::ALL, &[], &[]);
    assert!(graph.graph().needs_loop(1));
}

#[test]
fn every_fetch_is_hoisted_and_staged() {
    let mut graph = OwnedGraph::default();
    let [a, b, t] = [(); 3].map(|()| graph.feature(8));
    let early = graph.kernel(1, StreamSet::ALL, &[], &[t]);
    let first = graph.fetch(StreamSet::ALL, &[], &[a]);
    let middle = graph.kernel(1, StreamSet::ALL, &[a], &[t]);
    let second = graph.fetch(StreamSet::ALL, &[], &[b]);
    let kernel = Origin::Kernel;
    assert_eq!(
        graph.adjusted().1,
        [kernel(first), kernel(second), Origin::Take(a), Origin::Take(b), kernel(early), kernel(middle)]
    );

    let late = graph.fetch(StreamSet::ALL, &[t], &[]);
    assert_eq!(
        Adjuster::new(graph.graph()).err(),
        Some(AdjustError::NotFirst { fetch: late, kernel: early, buffer: t })
    );
}

#[test]
fn each_of_many_fetches_has_its_end_of_sequence() {
    use Action::{Activate, EndOfSequence, Increment, Switch};
    let mut graph = OwnedGraph::default();
    let fetches: Vec<_> =
        (0..20).flat_map(|_| [launch(graph.fetch(on(0), &[], &[])), EndOfSequence]).collect();
    assert_eq!(graph.plan(1).streams, [[&[Switch][..], &fetches, &[Increment, Activate]].concat()]);
}

#[test]
fn a_fetch_runs_ahead_only_where_that_is_safe_and_pays() {
    let staged = |wait_cost, shares_state: bool| {
        let mut graph = OwnedGraph { wait_cost, ..OwnedGraph::default() };
        let (batch, state) = (graph.feature(8), graph.buffer(BufferKind::Parameter, 8));
        graph.fetch(StreamSet::ALL, &[state][..usize::from(shares_state)], &[batch]);
        graph.kernel(1, StreamSet::ALL, &[batch], &[state]);
        assert_eq!(graph.adjusted().0.sunk(2).faults(&graph.adjusted().0), []);
        Adjuster::new(graph.graph()).unwrap().staged().len()
    };
    assert_eq!([staged(24, false), staged(25, false), staged(0, true)], [1, 0, 0]);
}

#[test]
fn streams_that_use_separate_bytes_of_one_feature_need_no_order_between_steps() {
    use Action::{Activate, Increment, Switch};
    let mut graph = OwnedGraph::default();
    let feature = graph.feature(128);
    let streams = [0, 64].map(|start| {
        let kernel = graph.kernel_with(1, StreamSet::ALL, &[Access::write(feature, Region::new(start, 64))]);
        [Switch, launch(kernel), Increment, Activate]
    });
    assert_eq!(OwnedPlan::new(&[&streams[0], &streams[1]], &[0], 128).faults(&graph), []);
}

#[test]
fn a_pinned_fetch_keeps_its_engine() {
    let mut graph = OwnedGraph::default();
    let batch = graph.feature(8);
    let fetch = graph.fetch(on(1), &[], &[batch]);
    graph.kernel(1, on(2), &[batch], &[]);
    let (adjusted, _) = graph.adjusted();
    let plan = adjusted.sunk(3);
    assert!(plan.streams[1].contains(&launch(fetch)) && plan.faults(&adjusted).is_empty());

    graph.kernel(1, on(1), &[batch], &[]);
    assert_eq!(
        Planner::new(graph.adjusted().0.graph(), 3).err(),
        Some(PlanError::NoFetchStream { kernel: fetch })
    );
}

/// They finish their kernels at random times.
pub struct Engines<'a> {
    pub memory: Memory<'a>,
    running: [Option<KernelId>; 4],
    steps: [u32; 4],
    batches: u32,
    rng: Rng,
}

impl<'a> Engines<'a> {
    pub fn new(memory: Memory<'a>, batches: u32, rng: Rng) -> Self {
        Self { memory, running: [None; 4], steps: [0; 4], batches, rng }
    }
}

impl Driver for Engines<'_> {
    type Error = ();

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), ()> {
        self.running[stream.index()] = Some(kernel);
        Ok(())
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), ()>> {
        if let Some(kernel) = self.running[stream.index()].take_if(|_| self.rng.u8(..4) == 0) {
            self.memory.compute(self.steps[stream.index()], kernel);
        }
        if self.running[stream.index()].is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), ()> {
        self.steps[stream.index()] = step;
        Ok(())
    }

    fn has_ended(&mut self, stream: StreamId) -> Result<bool, ()> {
        Ok(self.steps[stream.index()] >= self.batches)
    }
}

#[test]
fn any_timing_any_length_and_any_end_of_data_give_the_graphs_results() {
    let mut prefetching = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let graph = OwnedGraph::random_loop(&mut rng, 20, 3);
        let (adjusted, origins) = graph.adjusted();
        let plan = adjusted.sunk(4);
        prefetching += usize::from(
            plan.streams.last().unwrap()[0] != Action::Switch && origins.len() > graph.kernels.len(),
        );
        let engines = |batches| {
            Engines::new(Memory::new(adjusted.graph(), &origins, Some(&plan)), batches, Rng::with_seed(seed))
        };
        plan.with_verified(&adjusted, |verified| {
            let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
            let mut executor = Executor::new(verified, &mut flags).unwrap();
            for (epoch, (steps, batches)) in
                [(3, 9), (0, 9), (4, 2), (1, 0), (3, 3), (5, 4)].into_iter().enumerate()
            {
                // A launch that is abandoned halfway must leave nothing behind.
                executor.set_steps(steps);
                _ = executor.poll(&mut engines(9));
                executor.restart();

                let mut engines = engines(batches);
                while executor.poll(&mut engines).is_pending() {}
                let (done, expected) = Memory::run_in_order(graph.graph(), steps, batches);
                assert_eq!(
                    (executor.controls().limit(), executor.controls().epoch()),
                    (done, 2 * epoch as u32 + 1)
                );
                assert_eq!(engines.memory.results(), expected, "seed {seed}");
            }
        });
    }
    assert!(prefetching > 150, "{prefetching}");
}

/// The plan with no loop that runs `steps` steps, over as many copies of the graph's kernels and features.
fn unrolled(graph: &OwnedGraph, plan: &OwnedPlan, steps: u32) -> (OwnedGraph, OwnedPlan) {
    let (kernels, buffers) = (graph.kernels.len() as u32, graph.buffers.len() as u32);
    let mut long = OwnedGraph { buffers: graph.buffers.repeat(steps as usize), ..OwnedGraph::default() };
    let is_alone = |buffer: usize| {
        let range =
            |buffer: usize| plan.offsets[buffer]..plan.offsets[buffer] + graph.buffers[buffer].bytes();
        let mut others = (0..graph.buffers.len())
            .filter(|&other| other != buffer && graph.buffers[other].kind() == BufferKind::Feature);
        graph.buffers[buffer].kind() != BufferKind::Feature
            || others.all(|other| {
                range(other).end <= range(buffer).start || range(buffer).end <= range(other).start
            })
    };
    for (step, kernel) in
        (0..steps).flat_map(|step| (0..kernels).map(move |kernel| (step, KernelId::new(kernel))))
    {
        let copy = |access: &Access| {
            let number = access.buffer().index();
            let buffer = BufferId::new(number as u32 + if is_alone(number) { 0 } else { step * buffers });
            (if access.is_write() { Access::write } else { Access::read })(buffer, access.region())
        };
        long.kernel_with(
            1,
            StreamSet::ALL,
            &graph.graph().accesses(kernel).iter().map(copy).collect::<Vec<_>>(),
        );
    }
    let unroll = |actions: &Vec<Action>| {
        let pass = |step: u32| {
            actions.iter().filter_map(move |&action| match action {
                Action::Launch(kernel) => {
                    (step < steps).then(|| launch(KernelId::new(kernel.index() as u32 + step * kernels)))
                }
                Action::WaitCarried(event) => (step > 0).then_some(Action::Wait(event)),
                Action::Record(_) | Action::Wait(_) => Some(action),
                _ => None,
            })
        };
        (0..=steps).flat_map(pass).collect()
    };
    let streams = plan.streams.iter().map(unroll).collect();
    (long, OwnedPlan { streams, offsets: plan.offsets.repeat(steps as usize), ..plan.clone() })
}

#[test]
fn a_loop_is_accepted_only_if_its_unrolling_is() {
    let (mut accepted, mut across) = (0, 0);
    for seed in 0..6_000 {
        let mut rng = Rng::with_seed(seed);
        let (graph, _) = OwnedGraph::random_loop(&mut rng, 6, 2).adjusted();
        let mut plan = graph.sunk(3);
        let stream = rng.usize(..plan.streams.len());
        let (actions, at) = (&mut plan.streams[stream], rng.usize(..));
        let signals: Vec<_> =
            (0..actions.len()).filter(|&at| !matches!(actions[at], Action::Launch(_))).collect();
        if rng.bool() {
            let moved = actions.remove(signals[at % signals.len()]);
            actions.insert(rng.usize(..actions.len()), moved);
        } else {
            let buffers = plan.offsets.len();
            plan.offsets[at % buffers] = plan.offsets[rng.usize(..buffers)];
            plan.arena_bytes += 320;
        }

        let (long, long_plan) = unrolled(&graph, &plan, 3);
        let mut unrolled_faults = long_plan.faults(&long);
        unrolled_faults.retain(|fault| !matches!(fault, Fault::LeftRaised { .. }));
        let faults = plan.faults(&graph);
        if faults.is_empty() {
            assert_eq!(unrolled_faults, [], "seed {seed}");
            assert_eq!(plan.unrolled_faults(&graph, seed as u32 % 5), [], "seed {seed}");
            accepted += 1;
        } else if faults.iter().all(|fault| matches!(fault, Fault::RaceAcrossSteps { .. })) {
            assert_ne!(unrolled_faults, [], "seed {seed}: {faults:?}");
            across += 1;
        }
    }
    assert!(accepted > 1_000 && across > 100, "{accepted} accepted, {across} only across steps");
}

#[test]
fn each_break_of_the_form_is_named() {
    use Action::{Activate, EndOfSequence, Increment, Switch, WaitCarried};
    let mut graph = OwnedGraph::default();
    let batch = graph.feature(64);
    let fetch = graph.fetch(StreamSet::ALL, &[], &[batch]);
    let step = graph.kernel(1, StreamSet::ALL, &[batch], &[]);
    let (stream, event) = (StreamId::new(0), EventId::new(1));
    let fetcher = [WaitCarried(event), Switch, launch(fetch), EndOfSequence, record(0), Increment, Activate];
    let faults = |compute: &[Action]| OwnedPlan::new(&[compute, &fetcher], &[0], 64).faults(&graph);

    assert_eq!(faults(&[wait(0), Switch, launch(step), record(1), Increment, Activate]), []);
    assert_eq!(
        faults(&[wait(0), Switch, record(1), launch(step), Increment, Activate]),
        [Fault::RaceAcrossSteps { first: step, second: fetch, buffer: batch }]
    );
    assert_eq!(
        faults(&[Switch, wait(0), launch(step), record(1), Increment, Activate]),
        [Fault::EarlySwitch { stream }]
    );
    assert_eq!(faults(&[wait(0), Switch, launch(step), Increment, Activate]), [Fault::NotCarried { event }]);
    for broken in [
        &[wait(0), launch(step), Switch, record(1), Increment, Activate][..],
        &[wait(0), Switch, launch(step), record(1), Activate],
        &[wait(0), Switch, launch(step), Switch, record(1), Increment, Activate],
        &[wait(0), Switch, launch(step), Activate, record(1), Increment, Activate],
        &[wait(0), Switch, launch(step), Increment, Activate, record(1)],
        &[wait(0), Switch, launch(step), EndOfSequence, record(1), Increment, Activate],
        &[wait(0), launch(step), record(1)],
    ] {
        assert_eq!(faults(broken), [Fault::LoopForm { stream }]);
    }
    for unchecked in [
        &[launch(fetch), launch(step)][..],
        &[Switch, launch(step), launch(fetch), EndOfSequence, Increment, Activate],
    ] {
        assert_eq!(
            OwnedPlan::new(&[unchecked], &[0], 64).faults(&graph),
            [Fault::MisplacedFetch { kernel: fetch }]
        );
    }
}

#[test]
fn trace_points_surround_their_kernels_and_never_collide() {
    use TracePoint::*;
    let mut graph = OwnedGraph::default();
    let [a, b, c] = [0, 1, 0].map(|stream| graph.kernel(1, on(stream), &[], &[]));
    let planner = Planner::new(graph.graph(), 2).unwrap();
    let plan =
        OwnedPlan::made_by(planner.traced(TracePoints::new().backward_end(b).around(&[[a, b]])).unwrap());
    let trace = Action::Trace;
    assert_eq!(
        plan.streams[0],
        [trace(ForwardStart), trace(Before(0)), launch(a), launch(c), trace(StepEnd)]
    );
    assert_eq!(
        (&plan.streams[1][..], plan.faults(&graph)),
        (&[launch(b), trace(After(0)), trace(BackwardEnd)][..], vec![])
    );

    let plan = OwnedPlan::made_by(planner.traced(TracePoints::new().around(&[[c, c]; 300])).unwrap());
    let points = plan.streams[0]
        .iter()
        .filter_map(|action| if let Action::Trace(point) = action { Some(point) } else { None });
    assert_eq!(points.collect::<std::collections::HashSet<_>>().len(), 603);
    let kernel = KernelId::new(3);
    assert_eq!(
        planner.traced(TracePoints::new().step_end(kernel)).err(),
        Some(PlanError::UnknownTracePoint { kernel })
    );
}
