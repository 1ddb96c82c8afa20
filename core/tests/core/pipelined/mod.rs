//! Pipelined plans, made with no planner: proved, held to their unrolling and to every interleaving, and run.
//! `ANABRANCH_CASES` sets how many are compared.

mod interleavings;
mod random;

use std::collections::BTreeMap;
use std::task::Poll;

use anabranch_core::Action::{EndOfSequence, Repeat, Stage};
use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;
use crate::loops::Engines;
use crate::memory::Memory;

fn back(event: u32, passes: u8) -> Action {
    Action::WaitBack { event: EventId::new(event), passes }
}

/// The buffers of which two kernels use the same bytes, one of them writing. Their regions are not strided.
fn conflicts(graph: Graph<'_>, a: usize, b: usize) -> impl Iterator<Item = BufferId> {
    let [a, b] = [a, b].map(|kernel| graph.accesses(KernelId::new(kernel as u32)));
    let meet = |x: Region, y: Region| x.start().max(y.start()) < x.end().min(y.end());
    let conflict = move |x: &Access, y: &Access| {
        x.buffer() == y.buffer() && (x.is_write() || y.is_write()) && meet(x.region(), y.region())
    };
    a.iter().filter(move |x| b.iter().any(|y| conflict(x, y))).map(|access| access.buffer())
}

pub fn random_case(seed: u64) -> (OwnedGraph, OwnedPlan, Rng) {
    let mut rng = Rng::with_seed(seed);
    let graph = random::graph(&mut rng);
    let mut plan = random::plan(&mut rng, &graph);
    (0..rng.usize(..3)).for_each(|_| random::mutate(&mut rng, &mut plan));
    (graph, plan, rng)
}

/// Counts the cases by their verdict: "accepted", or the first fault's name.
fn compare_verdicts(cases: u64) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for seed in 0..cases {
        let (graph, plan, mut rng) = random_case(seed);
        let faults = plan.faults(&graph);
        // These rules are stricter than safety alone asks, and the interleavings take them as given.
        let is_of_form = |fault: &Fault| {
            matches!(
                fault,
                Fault::PipelineForm { .. }
                    | Fault::WrongRepeat { .. }
                    | Fault::StageTooHigh { .. }
                    | Fault::FetchInStage { .. }
                    | Fault::SharedRing { .. }
                    | Fault::OutsideArena { .. }
            )
        };
        if !faults.iter().any(is_of_form) {
            let is_safe = interleavings::is_safe(graph.graph(), &plan, rng.u8(..3));
            assert_eq!(faults.is_empty(), is_safe, "seed {seed}: {faults:?} {plan:?}");
        }
        if faults.is_empty() {
            assert_eq!(plan.unrolled_faults(&graph, rng.u32(..8)), [], "seed {seed}");
        }
        let verdict = faults.iter().find(|fault| is_of_form(fault)).or(faults.first());
        let verdict = verdict.map_or("accepted".into(), |fault| format!("{fault:?}"));
        *counts.entry(verdict.split(' ').next().unwrap().to_owned()).or_default() += 1;
    }
    counts
}

#[test]
fn the_verdict_is_that_of_every_interleaving_and_of_the_unrolling() {
    let counts = compare_verdicts(cases(4_000));
    println!("{counts:#?}");
    for verdict in [
        "accepted",
        "Deadlock",
        "EarlyStage",
        "TooManyInFlight",
        "Race",
        "RaceAcrossSteps",
        "RaceInRing",
        "SharedAcrossSteps",
    ] {
        assert!(counts.get(verdict) > Some(&3), "{counts:?}");
    }
}

#[test]
fn any_timing_any_length_and_any_end_of_data_give_the_graphs_results() {
    let mut rotating = 0;
    for (graph, plan, rng) in
        (0..1_500).map(random_case).filter(|(graph, plan, _)| plan.faults(graph).is_empty())
    {
        let origins: Vec<_> =
            (0..graph.kernels.len() as u32).map(KernelId::new).map(Origin::Kernel).collect();
        let engines =
            |batches| Engines::new(Memory::new(graph.graph(), &origins, Some(&plan)), batches, rng.clone());
        let fetches = graph.kernels.iter().filter(|kernel| kernel.role() == KernelRole::Fetch).count();
        rotating += usize::from(plan.copies.iter().any(|&copies| copies > 1));
        plan.with_verified(&graph, |verified| {
            let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
            let mut executor = PipelinedExecutor::<3>::sized(verified, &mut flags).unwrap();
            // Which of several fetches run in the step that lacks a batch depends on the timing.
            let runs = [(7, 9), (0, 9), (1, 9), (3, 3), (1, 0), (4, 2), (u32::MAX, 5)];
            for (steps, batches) in
                runs.into_iter().filter(|(steps, batches)| steps <= batches || fetches == 1)
            {
                // A launch that is abandoned halfway must leave nothing behind.
                executor.set_steps(steps);
                _ = executor.poll(&mut engines(9));
                executor.restart();

                let mut engines = engines(batches);
                while executor.poll(&mut engines).is_pending() {}
                let (done, expected) = Memory::run_in_order(graph.graph(), steps, batches);
                assert_eq!(
                    (executor.controls().limit(), engines.memory.results()),
                    (done, expected),
                    "{plan:?}"
                );
            }
        });
    }
    assert!(rotating > 200, "{rotating}");
}

/// One engine fetches and, a step behind, sends; another filters in between.
struct Echo {
    graph: OwnedGraph,
    plan: OwnedPlan,
}

const FETCH: KernelId = KernelId::new(0);
const FILTER: KernelId = KernelId::new(1);
const SEND: KernelId = KernelId::new(2);
const X: BufferId = BufferId::new(0);
const Y: BufferId = BufferId::new(1);

impl Echo {
    fn new() -> Self {
        let mut graph = OwnedGraph::default();
        let [x, y] = [8, 8].map(|bytes| graph.feature(bytes));
        graph.fetch(on(0), &[], &[x]);
        graph.kernel(1, on(1), &[x], &[y]);
        graph.kernel(1, on(0), &[y], &[]);
        let dma = [
            Stage(0),
            launch(FETCH),
            EndOfSequence,
            record(0),
            back(1, 1),
            Stage(1),
            launch(SEND),
            Repeat(2),
        ];
        let dsp = [back(0, 0), Stage(0), launch(FILTER), record(1), Repeat(2)];
        let plan = OwnedPlan { copies: vec![2, 2], ..OwnedPlan::new(&[&dma, &dsp], &[0, 128], 200) };
        Self { graph, plan }
    }

    fn faults_after(change: impl FnOnce(&mut OwnedPlan)) -> Vec<Fault> {
        let Self { graph, mut plan } = Self::new();
        change(&mut plan);
        let mut faults = plan.faults(&graph);
        faults.dedup();
        faults
    }
}

#[test]
fn each_fault_is_named() {
    let (dma, dsp, event) = (StreamId::new(0), StreamId::new(1), EventId::new(0));
    let with =
        |stream: usize, at: usize, action| Echo::faults_after(|plan| plan.streams[stream][at] = action);
    assert_eq!(Echo::faults_after(|_| ()), []);
    assert_eq!(
        Echo::faults_after(|plan| plan.copies[0] = 1),
        [Fault::RaceAcrossSteps { first: FILTER, second: FETCH, buffer: X }]
    );
    assert_eq!(
        Echo::faults_after(|plan| plan.arena_bytes = 199),
        [Fault::OutsideArena { buffer: Y, end: 200, arena_bytes: 199 }]
    );
    assert_eq!(Echo::faults_after(|plan| plan.offsets[1] = 64)[0], Fault::SharedRing { ring: X, other: Y });
    assert_eq!(Echo::faults_after(|plan| plan.copies.push(1)), [Fault::CopyCount { entries: 3, buffers: 2 }]);
    for copies in [0, 65] {
        assert_eq!(
            Echo::faults_after(|plan| plan.copies[0] = copies),
            [Fault::WrongCopies { buffer: X, copies: copies.into() }]
        );
    }
    let late = with(0, 4, back(1, 2));
    assert!(late.contains(&Fault::TooManyInFlight { first: FILTER, second: FETCH, steps: 2 }));
    assert!(late.contains(&Fault::RaceInRing { first: FILTER, second: FETCH, buffer: X, copies: 2 }));
    assert!(late.contains(&Fault::Race { first: FILTER, second: SEND, buffer: Y }));
    assert_eq!(with(0, 4, back(7, 1)), [Fault::Deadlock { stream: dma, event: EventId::new(7) }]);
    assert_eq!(with(1, 3, record(0)), [Fault::RecordedTwice { event }]);
    assert_eq!(with(0, 2, record(5)), [Fault::FetchInStage { kernel: FETCH }]);
    assert_eq!(Echo::faults_after(|plan| plan.streams[1].swap(0, 1)), [Fault::EarlyStage { stream: dsp }]);
    for (at, action) in [
        (0, wait(0)),
        (0, EndOfSequence),
        (1, Action::Switch),
        (1, record(5)),
        (3, Repeat(2)),
        (2, record(5)),
    ] {
        assert_eq!(with(1, at, action), [Fault::PipelineForm { stream: dsp }]);
    }
    assert_eq!(with(1, 1, Stage(2)), [Fault::StageTooHigh { stream: dsp, stage: 2, steps: 2 }]);
    assert_eq!(with(0, 7, Repeat(3)), [Fault::WrongRepeat { stream: dma }]);
    assert_eq!(with(0, 7, record(5)), [Fault::WrongRepeat { stream: dma }]);
}

#[test]
fn a_wait_back_past_its_limits_is_refused_with_them() {
    for wait in [back(1 << 21, 0), back(0, 128)] {
        let commands = [Command::new(wait)];
        let refusal = Plan::new(&commands, &[1], &[], 0).unwrap_err();
        assert!(refusal.to_string().ends_with("not below 2097152 and 128"), "{refusal}");
    }
}

#[test]
fn a_ring_with_very_many_writers_gets_the_same_verdict_from_the_index() {
    let mut graph = OwnedGraph::default();
    let ring = graph.feature(100);
    let write = |byte| graph.kernel_with(1, on(0), &[Access::write(ring, Region::new(byte, 1))]);
    let writes: Vec<_> = (0..100).map(write).map(launch).collect();
    let reads: Vec<_> = (0..20).map(|_| launch(graph.kernel(1, on(1), &[ring], &[]))).collect();
    let writer = [&[back(1, 3), Stage(0)], &writes[..], &[record(0), Repeat(3)]].concat();
    let reader = [&[back(0, 0), Stage(0)], &reads[..], &[record(1), Repeat(3)]].concat();
    let faults = |copies| {
        OwnedPlan { copies: vec![copies], ..OwnedPlan::new(&[&writer, &reader], &[0], 384) }.faults(&graph)
    };
    assert_eq!(faults(3), []);
    assert!(matches!(faults(2)[..], [Fault::RaceInRing { copies: 2, .. }, ..]));
}

#[test]
fn firmware_that_lacks_the_proof_or_the_executor_refuses() {
    let Echo { graph, plan } = Echo::new();
    let refusal = |plan: &OwnedPlan| {
        plan.with_plan(|plan| Verifier::new(graph.graph(), plan).verify(&mut [0; 4096]).err())
    };
    assert_eq!(refusal(&plan), Some(VerifyError::Pipelined));
    assert_eq!(refusal(&OwnedPlan { copies: vec![2, 2], ..graph.plan(2) }), Some(VerifyError::Pipelined));
    plan.with_verified(&graph, |verified| {
        let refusal = Executor::new(verified, &mut [Flag::new(), Flag::new()]).unwrap_err();
        assert!(refusal.to_string().contains("PipelinedExecutor"), "{refusal}");
    });
}

#[test]
fn steps_take_their_copies_in_turn_and_a_stream_goes_back_and_forth() {
    struct Log(u32, Vec<(KernelId, u32)>);
    impl Driver for Log {
        type Error = ();
        fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), ()> {
            self.1.extend((stream.index() == 0).then_some((kernel, self.0)));
            Ok(())
        }
        fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), ()> {
            self.0 = if stream.index() == 0 { step } else { self.0 };
            Ok(())
        }
    }
    let Echo { graph, plan } = Echo::new();
    plan.with_verified(&graph, |verified| {
        let (mut flags, mut log) = ([Flag::new(), Flag::new()], Log(0, Vec::new()));
        let mut executor = PipelinedExecutor::<2>::sized(verified, &mut flags).unwrap();
        executor.set_steps(3);
        assert_eq!(executor.poll(&mut log), Poll::Ready(Ok(())));
        assert_eq!(log.1, [(FETCH, 0), (FETCH, 1), (SEND, 0), (FETCH, 2), (SEND, 1), (SEND, 2)]);

        assert_eq!([0, 1, 2].map(|step| verified.offset(Y, step)), [128, 192, 128].map(Some));
        let mut memory = [0; 300];
        let mut arena = Arena::new(verified, &mut memory).unwrap();
        assert_eq!(arena.buffers([X]), None);
        arena.buffers_in_step(1, [X]).unwrap()[0].fill(7);
        assert_eq!([2, 3].map(|step| arena.buffers_in_step(step, [X]).unwrap()[0][0]), [0, 7]);
    });
}

#[test]
fn an_unrolling_has_each_steps_kernels_and_each_copy() {
    let Echo { graph, plan } = Echo::new();
    plan.with_verified(&graph, |verified| {
        let unroller = Unroller::new(verified, 3).unwrap();
        let mut storage = dirty(unroller.storage_bytes());
        assert!(matches!(unroller.unroll(&mut storage[1..]), Err(GraphError::Full(_))));
        let unrolled = unroller.unroll(&mut storage).unwrap();
        let (long, plan) = (unrolled.graph(), unrolled.plan());
        assert_eq!((plan.is_loop(), plan.offsets()), (false, &[0, 64, 128, 192][..]));
        let launches = plan.actions(StreamId::new(0)).filter(|action| matches!(action, Action::Launch(_)));
        assert!(launches.eq([0, 3, 2, 6, 5, 8].map(KernelId::new).map(launch)));
        let sent = |kernel| unrolled.buffer_origin(long.accesses(KernelId::new(kernel))[0].buffer());
        assert_eq!([2, 5, 8].map(sent), [(Y, 0), (Y, 1), (Y, 0)]);
        assert!(Unroller::new(verified, u32::MAX).is_err());
    });
}
