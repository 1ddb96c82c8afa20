//! The verifier against brute force, and each fault on a hand-made plan.

use anabranch_core::*;
use fastrand::Rng;

use crate::brute_force;
use crate::fixtures::*;

fn mutate(rng: &mut Rng, plan: &mut OwnedPlan) {
    let insert = |rng: &mut Rng, plan: &mut OwnedPlan, action| {
        let stream = rng.usize(..plan.streams.len());
        let position = rng.usize(..=plan.streams[stream].len());
        plan.streams[stream].insert(position, action);
    };
    let (stream, event) = (rng.usize(..plan.streams.len()), rng.u32(..3));
    let position = rng.usize(..plan.streams[stream].len().max(1));
    match (rng.u8(..5), plan.streams[stream].get(position).copied()) {
        (0, Some(action)) => {
            plan.streams[stream].remove(position);
            insert(rng, plan, action);
        }
        (1, Some(Action::Record(_) | Action::Wait(_))) => _ = plan.streams[stream].remove(position),
        (2, Some(Action::Record(old) | Action::Wait(old))) => {
            for action in plan.streams.iter_mut().flatten() {
                match action {
                    Action::Record(used) | Action::Wait(used) if *used == old => *used = EventId::new(event),
                    _ => (),
                }
            }
        }
        (3, _) => [record(event), wait(event)].into_iter().for_each(|action| insert(rng, plan, action)),
        _ => {
            let buffer = rng.usize(..plan.offsets.len());
            plan.offsets[buffer] = 64 * rng.u64(..8);
        }
    }
}

#[test]
fn agrees_with_every_interleaving_of_small_plans() {
    let mut verdicts = [0; 2];
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let (kernels, streams) = (rng.usize(2..8), rng.usize(2..=3));
        let mut graph = OwnedGraph::random(&mut rng, kernels, streams);
        let mut plan = OwnedPlan::made_by(Planner::new(graph.graph(), streams).unwrap().wait_to_save(0));
        plan.streams.resize(streams, Vec::new());
        plan.arena_bytes += 1024;
        graph = graph.without_pins();
        (0..rng.u8(..3)).for_each(|_| mutate(&mut rng, &mut plan));
        let (faults, is_safe) = (plan.faults(&graph), brute_force::is_safe(&graph, &plan));
        assert_eq!(faults.is_empty(), is_safe, "seed {seed}: {faults:?}\n{plan:?}");
        verdicts[usize::from(is_safe)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 4000), "the sample is lopsided: {verdicts:?}");
}

#[test]
fn each_fault_is_named() {
    let mut graph = OwnedGraph::default();
    let buffer = graph.feature(64);
    let first = graph.kernel(1, on(0), &[], &[buffer]);
    let second = graph.kernel(1, StreamSet::ALL, &[buffer], &[]);
    let (a, b, unknown) = (launch(first), launch(second), KernelId::new(2));
    let (stream, event) = (StreamId::new(1), EventId::new(7));
    let cases: [(&[&[_]], &[_], _); 10] = [
        (&[&[a]], &[0], Fault::NeverLaunched { kernel: second }),
        (&[&[a, b, b]], &[0], Fault::LaunchedTwice { kernel: second }),
        (&[&[a, b, launch(unknown)]], &[0], Fault::UnknownKernel { kernel: unknown }),
        (&[&[], &[a, b]], &[0], Fault::WrongStream { kernel: first, stream }),
        (&[&[b, a]], &[0], Fault::Race { first, second, buffer }),
        (&[&[a], &[wait(7), b]], &[0], Fault::Deadlock { stream, event }),
        (&[&[a, b, record(7)]], &[0], Fault::LeftRaised { event }),
        (&[&[a, b]], &[8], Fault::Misaligned { buffer, offset: 8, alignment: 64 }),
        (&[&[a, b]], &[u64::MAX - 63], Fault::OutsideArena { buffer, end: u64::MAX, arena_bytes: 128 }),
        (&[&[a, b]], &[], Fault::OffsetCount { offsets: 0, buffers: 1 }),
    ];
    for (streams, offsets, fault) in cases {
        assert_eq!(OwnedPlan::new(streams, offsets, 128).faults(&graph), [fault]);
    }
}

#[test]
fn a_races_message_names_both_kernels_and_the_buffer() {
    let race = Fault::Race { first: KernelId::new(1), second: KernelId::new(2), buffer: BufferId::new(3) };
    assert_eq!(
        VerifyError::Unsafe(race).to_string(),
        "race on buffer 3: kernel 1 must finish before kernel 2 starts, and nothing ensures it"
    );
}

#[test]
fn a_read_before_any_write_is_rejected() {
    let mut graph = OwnedGraph::default();
    let buffer = graph.feature(64);
    let kernel = graph.kernel(1, StreamSet::ALL, &[buffer], &[buffer]);
    assert_eq!(graph.plan(1).faults(&graph), [Fault::Unwritten { kernel, buffer }]);
}

/// The first wait does happen before the second record, but stream 2 may get to the first record sooner.
#[test]
fn a_wait_that_can_take_another_streams_record_is_rejected() {
    let streams: [&[Action]; 3] = [&[record(0), wait(1), record(0)], &[wait(0), record(1)], &[wait(0)]];
    let faults = OwnedPlan::new(&streams, &[], 0).faults(&OwnedGraph::default());
    assert!(matches!(faults[0], Fault::ContestedWait { .. } | Fault::Deadlock { .. }), "{faults:?}");
}

#[test]
fn malformed_tables_are_refused() {
    let too_large = [Command::new(wait(u32::MAX))];
    assert_eq!(Plan::new(&too_large, &[1], &[], 0).unwrap_err(), MalformedPlan::Command(0));
    assert_eq!(Plan::new(&too_large, &[2], &[], 0).unwrap_err(), MalformedPlan::StreamEnds);
    assert_eq!(Plan::new(&[], &[0; 65], &[], 0).unwrap_err(), MalformedPlan::TooManyStreams(65));
}
