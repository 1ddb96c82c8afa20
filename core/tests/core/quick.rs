//! How near the quick planner comes to the tuner. `planner` and `loops` check its promises.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

/// Layers that are each cut into one pinned tile for each stream. A tile reads the same tile of the layer before, or,
/// with these odds, all of it; and sometimes an older layer too, as a residual connection does.
fn tiled_network(rng: &mut Rng, streams: u64, odds_of_mixing: f64) -> OwnedGraph {
    let mut graph = OwnedGraph { wait_cost: 500, ..OwnedGraph::default() };
    let mut layers = vec![(graph.buffer(BufferKind::Input, 64 * streams), 64)];
    for _ in 0..60 {
        let tile_bytes = rng.choice([1, 1, 2, 4]).unwrap() << 16;
        let output = graph.feature(tile_bytes * streams);
        let (cost, mixes) = (rng.u64(5_000..100_000), rng.f64() < odds_of_mixing);
        let inputs = [layers[layers.len() - 1], layers[layers.len().saturating_sub(rng.usize(1..4))]];
        for tile in 0..streams {
            let part = |bytes| Region::new(tile * bytes, bytes);
            let [near, far] = inputs.map(|(input, bytes)| {
                Access::read(input, if mixes { Region::new(0, streams * bytes) } else { part(bytes) })
            });
            graph.kernel_with(cost, on(tile as u32), &[near, far, Access::write(output, part(tile_bytes))]);
        }
        layers.push((output, tile_bytes));
    }
    graph
}

#[test]
fn a_tiled_network_runs_as_fast_as_the_tuners_in_an_arena_of_nearly_the_same_size() {
    let (mut quick_bytes, mut tuned_bytes) = (0, 0);
    for seed in 0..48 {
        let (streams, odds_of_mixing) = (1 + seed % 4, [0.0, 0.3, 1.0][seed as usize % 3]);
        let graph = tiled_network(&mut Rng::with_seed(seed), streams, odds_of_mixing);
        let planner = Planner::new(graph.graph(), streams as usize).unwrap();
        let (quick, tuned) =
            (OwnedPlan::made_quickly(planner).unwrap(), OwnedPlan::squeezed(planner, u64::MAX));
        assert_eq!(quick.faults(&graph), [], "seed {seed}");
        assert!(quick.makespan <= tuned.makespan, "seed {seed}");
        assert!(quick.arena_bytes <= tuned.arena_bytes + tuned.arena_bytes / 3, "seed {seed}");
        quick_bytes += quick.arena_bytes;
        tuned_bytes += tuned.arena_bytes;
    }
    assert!(quick_bytes <= tuned_bytes + tuned_bytes / 16, "{quick_bytes} against {tuned_bytes}");
}

#[test]
fn free_kernels_spread_over_the_streams_only_if_that_is_faster() {
    let plan_with = |wait_cost| {
        let mut graph = OwnedGraph { wait_cost, ..OwnedGraph::default() };
        let halves = [graph.feature(64), graph.feature(64)];
        halves.iter().for_each(|&half| _ = graph.kernel(10, StreamSet::ALL, &[], &[half]));
        graph.kernel(1, StreamSet::ALL, &halves, &[]);
        let plan = OwnedPlan::made_quickly(Planner::new(graph.graph(), 4).unwrap()).unwrap();
        (plan.streams.len(), plan.makespan)
    };
    assert_eq!([plan_with(3), plan_with(10)], [(2, 14), (1, 21)]);
}

#[test]
fn a_graph_that_would_take_quadratic_time_gets_no_quick_plan() {
    let mut crowded = OwnedGraph::default();
    let state = crowded.buffer(BufferKind::Parameter, 8);
    (0..1000).for_each(|_| _ = crowded.kernel(1, StreamSet::ALL, &[], &[state]));
    assert_eq!(OwnedPlan::made_quickly(Planner::new(crowded.graph(), 2).unwrap()), None);

    let mut wide = OwnedGraph::default();
    let features: Vec<_> = (0..1000).map(|_| wide.feature(64)).collect();
    wide.kernel(1, StreamSet::ALL, &[], &features);
    assert_eq!(OwnedPlan::made_quickly(Planner::new(wide.graph(), 1).unwrap()), None);
}
