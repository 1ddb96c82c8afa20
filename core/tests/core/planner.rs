//! What the planner promises: safe plans, no spare wait, streams where they pay, a tight arena.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

/// Every other plan may add waits to save even a byte.
fn random_plan(seed: u64, max_kernels: usize) -> (OwnedGraph, OwnedPlan, usize) {
    let mut rng = Rng::with_seed(seed);
    let (kernels, streams) = (rng.usize(..=max_kernels), rng.usize(1..=6));
    let graph = OwnedGraph::random(&mut rng, kernels, streams);
    let saving = if seed.is_multiple_of(2) { 0 } else { u64::MAX };
    let plan =
        OwnedPlan::made_in_some_way(Planner::new(graph.graph(), streams).unwrap().wait_to_save(saving), seed);
    (graph, plan, streams)
}

#[test]
fn every_plan_verifies_within_its_limits() {
    for seed in 0..4000 {
        let (graph, plan, streams) = random_plan(seed, 80);
        assert_eq!(plan.faults(&graph), [], "seed {seed}");
        assert!(plan.streams.len() <= streams && plan.lower_bound_bytes <= plan.arena_bytes, "seed {seed}");
    }
}

#[test]
fn deleting_any_wait_with_its_record_is_rejected() {
    let mut deleted = 0;
    for seed in 0..1200 {
        let (graph, plan, _) = random_plan(seed, 50);
        // With an event for each pair, only a race can be the reason for rejection.
        let (pairs, mut renumbered) = (plan.pairs(), plan.clone());
        for (&[from, to], event) in pairs.iter().zip(0..) {
            (renumbered.streams[from.0][from.1], renumbered.streams[to.0][to.1]) =
                (record(event), wait(event));
        }
        for pair in pairs {
            for mut broken in [plan.clone(), renumbered.clone()] {
                pair.iter().for_each(|&(stream, position)| _ = broken.streams[stream].remove(position));
                assert_ne!(broken.faults(&graph), [], "seed {seed}, {pair:?}");
            }
            deleted += 1;
        }
    }
    assert!(deleted > 5000, "only {deleted} waits were tried");
}

#[test]
fn the_commands_take_no_longer_than_the_makespan() {
    for seed in 0..1000 {
        let (graph, plan, _) = random_plan(seed, 60);
        let pairs = plan.pairs();
        let mut done_at: Vec<Vec<u64>> = vec![Vec::new(); plan.streams.len()];
        while done_at.iter().zip(&plan.streams).any(|(done, actions)| done.len() < actions.len()) {
            for stream in 0..plan.streams.len() {
                let position = done_at[stream].len();
                let now = done_at[stream].last().copied().unwrap_or(0);
                let done = plan.streams[stream].get(position).and_then(|action| match action {
                    Action::Launch(kernel) => Some(now + graph.kernels[kernel.index()].cost()),
                    Action::Record(_) => Some(now),
                    _ => {
                        let [from, _] = pairs.iter().find(|[_, to]| *to == (stream, position)).unwrap();
                        done_at[from.0].get(from.1).map(|recorded| now.max(recorded + graph.wait_cost))
                    }
                });
                done_at[stream].extend(done);
            }
        }
        assert!(done_at.iter().flatten().all(|&time| time <= plan.makespan), "seed {seed}");
    }
}

fn fork_and_join(graph: &mut OwnedGraph, source: BufferId, costs: &[u64]) -> BufferId {
    let branches: Vec<_> = costs.iter().map(|_| graph.feature(64)).collect();
    costs
        .iter()
        .zip(&branches)
        .for_each(|(&cost, &branch)| _ = graph.kernel(cost, StreamSet::ALL, &[source], &[branch]));
    let joined = graph.feature(64);
    graph.kernel(1, StreamSet::ALL, &branches, &[joined]);
    joined
}

#[test]
fn costs_balance_the_streams() {
    let mut graph = OwnedGraph::default();
    let x = graph.buffer(BufferKind::Input, 64);
    fork_and_join(&mut graph, x, &[10, 10, 10, 30]);
    assert_eq!([1, 2, 4].map(|streams| graph.plan(streams).makespan), [61, 31, 31]);
}

#[test]
fn a_stream_that_does_not_pay_is_not_used() {
    let mut graph = OwnedGraph { wait_cost: 11, ..OwnedGraph::default() };
    let x = graph.buffer(BufferKind::Input, 64);
    fork_and_join(&mut graph, x, &[10, 10]);
    assert_eq!((graph.plan(2).streams.len(), graph.plan(2).makespan), (1, 21));
}

#[test]
fn event_numbers_are_reused() {
    let mut graph = OwnedGraph::default();
    let x = graph.buffer(BufferKind::Input, 64);
    (0..50).fold(x, |source, _| fork_and_join(&mut graph, source, &[10, 10]));
    let plan = graph.plan(2);
    assert_eq!((plan.waits(), plan.events()), (99, 2));
}

/// The most waits that a plan can have. A round's events are free again only once the next round is over.
#[test]
fn every_kernel_can_wait_for_every_other_stream() {
    let mut graph = OwnedGraph::default();
    (0..10).fold(Vec::new(), |sources, _| {
        let targets: Vec<_> = (0..4).map(|_| graph.feature(64)).collect();
        targets
            .iter()
            .zip(0..)
            .for_each(|(&target, stream)| _ = graph.kernel(1, on(stream), &sources, &[target]));
        targets
    });
    let plan = graph.plan(4);
    assert_eq!((plan.waits(), plan.events(), plan.faults(&graph)), (9 * 4 * 3, 2 * 4 * 3, vec![]));
}

#[test]
fn a_pin_past_the_limit_states_need_and_limit() {
    let mut graph = OwnedGraph::default();
    let kernel = graph.kernel(1, on(2), &[], &[]);
    assert_eq!(
        Planner::new(graph.graph(), 2).unwrap_err(),
        PlanError::Pinned { kernel, needed: 3, limit: 2 }
    );
    assert_eq!(graph.plan(3).streams, [vec![], vec![], vec![launch(kernel)]]);
    for streams in [0, 65] {
        assert_eq!(Planner::new(graph.graph(), streams).unwrap_err(), PlanError::StreamLimit { streams });
    }
}

#[test]
fn streams_that_never_meet_wait_only_to_save_much_memory() {
    let halves_of_a_chain = |bytes: u64| {
        let mut graph = OwnedGraph::default();
        let mut source = graph.buffer(BufferKind::Input, bytes);
        for _ in 0..20 {
            let target = graph.feature(bytes);
            for half in [0, 1] {
                let region = Region::new(u64::from(half) * bytes / 2, bytes / 2);
                graph.kernel_with(
                    10,
                    on(half),
                    &[Access::read(source, region), Access::write(target, region)],
                );
            }
            source = target;
        }
        let plan = graph.plan(2);
        assert_eq!((plan.faults(&graph), plan.makespan), (vec![], 200));
        (plan.arena_bytes / bytes, plan.waits() > 0)
    };
    assert_eq!(halves_of_a_chain(128), (20, false));
    assert_eq!(halves_of_a_chain(1 << 20), (2, true));
}

/// Each of these shapes would take billions of steps if a pass compared all pairs.
#[test]
fn very_large_graphs_of_awkward_shapes_are_planned_and_verified() {
    const KERNELS: u64 = 50_000;
    let (mut in_place, mut slices, mut wide) = <(OwnedGraph, OwnedGraph, OwnedGraph)>::default();
    let state = in_place.buffer(BufferKind::Parameter, 64);
    let joined = slices.feature(KERNELS);
    let mut alive = Vec::new();
    for index in 0..KERNELS {
        in_place.kernel(1, StreamSet::ALL, &[state], &[state]);
        slices.kernel_with(
            1,
            StreamSet::ALL,
            &[Access::write(joined, Region::new(index * 7919 % KERNELS, 1))],
        );
        alive.push(wide.feature(64));
        wide.kernel(1, StreamSet::ALL, &[], &alive[index as usize..]);
    }
    slices.kernel(1, StreamSet::ALL, &[joined], &[]);
    wide.kernel(1, StreamSet::ALL, &alive, &[]);
    for (graph, makespan) in [(in_place, KERNELS), (slices, KERNELS / 4 + 1), (wide, KERNELS / 4 + 1)] {
        let tuned = OwnedPlan::tuned_by(Tuner::new(Planner::new(graph.graph(), 4).unwrap())).unwrap();
        for plan in [graph.plan(4), tuned] {
            assert_eq!(
                (plan.faults(&graph), plan.makespan, plan.arena_bytes),
                (vec![], makespan, plan.lower_bound_bytes)
            );
        }
    }
}

#[test]
fn a_full_builder_states_its_need_and_keeps_what_it_has() {
    let mut slots = ([Buffer::EMPTY; 1], [Kernel::EMPTY; 2], [Access::EMPTY; 1]);
    let mut builder = GraphBuilder::new(&mut slots.0, &mut slots.1, &mut slots.2);
    let write = Access::write(builder.buffer(Buffer::new(BufferKind::Output, 4)).unwrap(), Region::new(0, 4));
    let error = builder.kernel(1, StreamSet::ALL, &[write, write]).unwrap_err();
    assert_eq!((error.what, error.needed, error.available), ("accesses", 2, 1));
    assert_eq!(builder.kernel(1, StreamSet::ALL, &[write]), Ok(KernelId::new(0)));
    assert_eq!(builder.finish().unwrap().accesses(KernelId::new(0)), [write]);
}

#[test]
fn bad_tables_are_refused() {
    let (kernel, buffer) = (KernelId::new(0), BufferId::new(0));
    let check = |streams, access| {
        Graph::new(&[Buffer::new(BufferKind::Input, 8)], &[Kernel::new(1, streams, 0..1)], &[access])
            .unwrap_err()
    };
    let (all, missing) = (Region::new(0, 8), BufferId::new(1));
    assert_eq!(check(StreamSet::NONE, Access::read(buffer, all)), GraphError::NoStream { kernel });
    assert_eq!(check(StreamSet::ALL, Access::write(buffer, all)), GraphError::ReadOnly { kernel, buffer });
    assert_eq!(
        check(StreamSet::ALL, Access::read(missing, all)),
        GraphError::UnknownBuffer { kernel, buffer: missing }
    );
    let wrapping = Access::read(buffer, Region::strided(0, 1, 1 << 63, 3));
    assert_eq!(
        check(StreamSet::ALL, wrapping),
        GraphError::OutOfBounds { kernel, buffer, end: u64::MAX, bytes: 8 }
    );
    assert_eq!(
        Graph::new(&[], &[Kernel::new(1, StreamSet::ALL, 0..1)], &[]).unwrap_err(),
        GraphError::AccessRanges
    );
    let empty = Graph::new(&[], &[], &[]).unwrap();
    assert_eq!(empty.with_alignment(48).unwrap_err(), GraphError::Alignment { alignment: 48 });
}
