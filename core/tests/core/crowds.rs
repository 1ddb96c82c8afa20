//! Buffers that very many kernels use, which the tuner and the indexed verifier search as trees.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

/// Hundreds of kernels on cells, rows, columns, tiles and stranger parts of one matrix.
fn crowded(rng: &mut Rng) -> OwnedGraph {
    const SIDE: u64 = 200;
    let mut graph = OwnedGraph { wait_cost: rng.choice([0, 3]).unwrap(), ..OwnedGraph::default() };
    let matrix = graph.buffer(BufferKind::Parameter, 3 * SIDE * SIDE);
    let region = |rng: &mut Rng| match (rng.u64(..SIDE * SIDE), rng.u8(..40)) {
        (_, 0) => Region::new(0, rng.u64(..SIDE * SIDE)),
        (start, 1..10) => Region::new(start, rng.u64(..SIDE)),
        (start, 10..15) => Region::strided(start, 1, rng.u64(1..2 * SIDE), rng.u64(..SIDE)),
        (start, _) => Region::strided(start, rng.u64(1..4), SIDE, rng.u64(..SIDE)),
    };
    for _ in 0..rng.usize(200..300) {
        let kinds = [Access::read, Access::read, Access::write, Access::write];
        let accesses: Vec<_> = kinds[rng.usize(..4)..].iter().map(|kind| kind(matrix, region(rng))).collect();
        graph.kernel_with(rng.u64(..20), StreamSet::ALL, &accesses);
    }
    graph
}

/// The planner finds dependencies by its frontier alone, and `faults` verifies in both ways.
#[test]
fn the_tuner_finds_the_dependencies_in_a_crowd_and_no_others() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (graph, streams) = (crowded(&mut rng), rng.usize(2..6));
        let planner = Planner::new(graph.graph(), streams).unwrap();
        let planner = if seed % 2 == 0 { planner.sunk() } else { planner };
        let (plain, tuned) = (OwnedPlan::made_by(planner), OwnedPlan::squeezed(planner, u64::MAX));
        assert_eq!(tuned.faults(&graph), [], "seed {seed}");
        assert!(tuned.makespan <= plain.makespan + plain.makespan / 50, "seed {seed}");
    }
}

#[test]
fn both_checks_find_a_race_when_any_wait_in_a_crowd_is_taken_away() {
    for seed in 0..6 {
        let graph = crowded(&mut Rng::with_seed(seed));
        let mut plan = OwnedPlan::squeezed(Planner::new(graph.graph(), 3).unwrap(), u64::MAX);
        let pairs = plan.pairs();
        assert!(pairs.len() > 20);
        for (&[recorder, waiter], event) in pairs.iter().zip(0..) {
            plan.streams[recorder.0][recorder.1] = record(event);
            plan.streams[waiter.0][waiter.1] = wait(event);
        }
        for pair in pairs {
            let mut broken = plan.clone();
            pair.iter().for_each(|&(stream, at)| _ = broken.streams[stream].remove(at));
            let faults = broken.faults(&graph);
            assert!(
                faults.iter().any(|fault| matches!(fault, Fault::Race { .. })),
                "seed {seed}: {faults:?}"
            );
        }
    }
}

/// Buffers with few writes are checked pair by pair, and the others in trees.
#[test]
fn a_race_is_found_however_many_writes_its_buffer_has() {
    for writes in 60..70 {
        let mut graph = OwnedGraph::default();
        let buffer = graph.buffer(BufferKind::Parameter, writes);
        let mut byte = |declare: fn(_, _) -> _, at| {
            graph.kernel_with(1, StreamSet::ALL, &[declare(buffer, Region::new(at, 1))])
        };
        let writers: Vec<_> = (0..writes).map(|at| byte(Access::write, at)).collect();
        let second = byte(Access::read, writes - 1);
        let launches: Vec<_> = writers.iter().copied().map(launch).collect();
        let faults = OwnedPlan::new(&[&launches, &[launch(second)]], &[0], 0).faults(&graph);
        assert_eq!(faults, [Fault::Race { first: writers[writes as usize - 1], second, buffer }]);
    }
}

#[test]
fn the_indexed_check_gives_up_listing_races_after_a_thousand() {
    let mut graph = OwnedGraph::default();
    let state = graph.buffer(BufferKind::Parameter, 8);
    let launches: Vec<_> = (0..200).map(|_| launch(graph.kernel(1, StreamSet::ALL, &[], &[state]))).collect();
    let races = OwnedPlan::new(&[&launches[..100], &launches[100..]], &[0], 0).with_plan(|plan| {
        let (verifier, mut races) = (Verifier::new(graph.graph(), plan), 0);
        verifier.verify_indexed(&mut dirty(verifier.indexed_scratch_bytes()), |_| races += 1).unwrap_err();
        races
    });
    assert_eq!(races, 1000);
}

#[test]
fn thousands_of_features_that_are_alive_together_are_packed_with_no_gap() {
    let (mut rng, mut graph) = (Rng::with_seed(1), OwnedGraph::default());
    let mut gradient = graph.feature(64);
    graph.kernel(1, StreamSet::ALL, &[], &[gradient]);
    let mut kept = vec![gradient];
    for step in 0..3000 {
        kept.push(graph.feature(64 * rng.u64(1..9)));
        graph.kernel(1, StreamSet::ALL, &[kept[step]], &[kept[step + 1]]);
    }
    for &activation in kept.iter().rev() {
        let next = graph.feature(64);
        graph.kernel(1, StreamSet::ALL, &[activation, gradient], &[next]);
        gradient = next;
    }
    let plan = OwnedPlan::squeezed(Planner::new(graph.graph(), 1).unwrap(), u64::MAX);
    assert_eq!((plan.faults(&graph), plan.arena_bytes), (vec![], plan.lower_bound_bytes));
}

#[test]
fn a_backward_pass_with_work_on_the_side_is_packed_near_the_bound() {
    let (mut rng, mut graph) = (Rng::with_seed(2), OwnedGraph::default());
    let (sum, mut gradient) = (graph.buffer(BufferKind::Parameter, 64), graph.feature(4096));
    graph.kernel(9, on(0), &[], &[gradient]);
    let mut kept = vec![gradient];
    for step in 0..400 {
        kept.push(graph.feature(4096 * rng.u64(1..9)));
        graph.kernel(9, on(0), &[kept[step]], &[kept[step + 1]]);
    }
    for &activation in kept.iter().rev() {
        let next = graph.feature(4096);
        graph.kernel(9, on(0), &[activation, gradient], &[next]);
        graph.kernel(5, on(1), &[activation, next], &[sum]);
        gradient = next;
    }
    let plan = OwnedPlan::squeezed(Planner::new(graph.graph(), 2).unwrap(), u64::MAX);
    assert_eq!(plan.faults(&graph), []);
    assert!(plan.arena_bytes <= plan.lower_bound_bytes + plan.lower_bound_bytes / 32, "{}", plan.arena_bytes);
}

#[test]
fn streams_that_never_meet_use_their_own_bytes_again_however_many_features_they_have() {
    let mut graph = OwnedGraph::default();
    let shared = graph.feature(640);
    graph.kernel(1, on(0), &[], &[shared]);
    for branch in 0..20_000 {
        let own = graph.feature(64);
        graph.kernel(1, on(branch % 2), &[shared], &[own]);
        graph.kernel(1, on(branch % 2), &[own], &[]);
    }
    let plan = OwnedPlan::squeezed(Planner::new(graph.graph(), 2).unwrap(), u64::MAX);
    assert_eq!((plan.faults(&graph), plan.arena_bytes, plan.waits()), (vec![], 640 + 2 * 64, 1));
}
