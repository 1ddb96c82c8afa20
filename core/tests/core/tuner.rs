//! What the tuner adds to the planner's promises, which `planner` and `loops` check of both.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;
use crate::packing::smallest_arena;

fn tuner(graph: &OwnedGraph, streams: usize) -> Tuner<'_> {
    Tuner::new(Planner::new(graph.graph(), streams).unwrap())
}

/// Branches that each make a large buffer, written out so that all are alive at once, and then shrink it.
fn wide(branches: usize) -> OwnedGraph {
    let mut graph = OwnedGraph::default();
    let large: Vec<_> = (0..branches).map(|_| graph.feature(1024)).collect();
    let small: Vec<_> = (0..branches).map(|_| graph.feature(64)).collect();
    large.iter().for_each(|&large| _ = graph.kernel(10, StreamSet::ALL, &[], &[large]));
    large
        .iter()
        .zip(&small)
        .for_each(|(&large, &small)| _ = graph.kernel(10, StreamSet::ALL, &[large], &[small]));
    graph.kernel(1, StreamSet::ALL, &small, &[]);
    graph
}

#[test]
fn kernels_are_ordered_for_memory_even_with_no_limit() {
    let graph = wide(8);
    assert_eq!(
        (graph.plan(1).arena_bytes, OwnedPlan::tuned_by(tuner(&graph, 1)).unwrap().arena_bytes),
        (8 * 1024 + 64, 1024 + 8 * 64)
    );
}

#[test]
fn a_limit_costs_only_the_concurrency_that_it_must() {
    let graph = wide(8);
    let within = |large: u64| OwnedPlan::tuned_by(tuner(&graph, 8).memory_limit(large * 1024 + 8 * 64));
    assert_eq!([8, 4, 2, 1].map(|large| within(large).unwrap().makespan), [21, 41, 81, 161]);
    assert_eq!(within(0), Err(TuneError::DoesNotFit { limit_bytes: 512, smallest_bytes: 1024 + 512 }));
}

#[test]
fn any_limit_that_one_stream_meets_is_met_and_never_more_slowly() {
    let mut squeezed = 0;
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let (kernels, streams) = (rng.usize(..60), rng.usize(2..6));
        let pinned = OwnedGraph::random(&mut rng, kernels, streams);
        let mut free = pinned.clone();
        let mut first = 0;
        for (kernel, id) in free.kernels.iter_mut().zip((0..).map(KernelId::new)) {
            let end = first + pinned.graph().accesses(id).len() as u32;
            (*kernel, first) = (Kernel::new(kernel.cost(), StreamSet::ALL, first..end), end);
        }
        let one = OwnedPlan::tuned_by(tuner(&free, 1)).unwrap();
        for (graph, is_free) in [(&pinned, false), (&free, true)] {
            let unlimited =
                OwnedPlan::tuned_by(tuner(graph, streams)).unwrap().arena_bytes.max(one.arena_bytes);
            for limit in [one.arena_bytes, rng.u64(one.arena_bytes..=unlimited)] {
                let plan = OwnedPlan::tuned_by(tuner(graph, streams).memory_limit(limit))
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                assert!(plan.arena_bytes <= limit && plan.faults(graph).is_empty(), "seed {seed}");
                assert!(!is_free || plan.makespan <= one.makespan, "seed {seed}");
                squeezed += usize::from(limit < unlimited && plan.streams.len() > 1);
            }
        }
    }
    assert!(squeezed > 1000, "only {squeezed} limits mattered");
}

/// The verifier says which pairs can share bytes.
#[test]
fn small_arenas_are_optimal_for_the_order_that_the_streams_have() {
    let (mut beyond_peak, mut unproved) = (0, 0);
    for seed in 0..1500 {
        let graph = OwnedGraph::random(&mut Rng::with_seed(seed), 9, 3);
        let features: Vec<_> =
            (0..graph.buffers.len()).filter(|&at| graph.buffers[at].kind() == BufferKind::Feature).collect();
        let planner = Planner::new(graph.graph(), 3).unwrap().wait_to_save(u64::MAX);
        let [plan, greedy] =
            [1 << 25, 0].map(|effort| OwnedPlan::tuned_by(Tuner::new(planner).effort(effort)).unwrap());
        let clashes = |a: usize, b: usize| {
            let mut offsets: Vec<_> = (0..graph.buffers.len() as u64).map(|at| at * 512).collect();
            offsets[features[a]] = offsets[features[b]];
            !OwnedPlan { offsets, arena_bytes: 1 << 20, ..plan.clone() }.faults(&graph).is_empty()
        };
        let clashes: Vec<Vec<_>> =
            (0..features.len()).map(|a| (0..features.len()).map(|b| clashes(a, b)).collect()).collect();
        let buffers: Vec<_> =
            features.iter().map(|&at| (graph.buffers[at].bytes().next_multiple_of(64), 1)).collect();
        let best = smallest_arena(&buffers, &|a, b| clashes[a][b]);
        assert_eq!(plan.arena_bytes, best, "seed {seed}");
        assert!(plan.lower_bound_bytes <= best, "seed {seed}");
        unproved += usize::from(plan.lower_bound_bytes < best);
        beyond_peak += usize::from(greedy.lower_bound_bytes < best);
    }
    assert!(unproved < 15, "{unproved} were not proved optimal");
    assert!(beyond_peak > 300, "only {beyond_peak} needed more than is ever alive at once");
}

#[test]
fn adjacent_buffers_lie_one_after_another() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let graph = OwnedGraph::random(&mut rng, 40, 3);
        let mut features: Vec<_> = (0..graph.buffers.len() as u32).map(BufferId::new).collect();
        features.retain(|buffer| graph.buffers[buffer.index()].kind() == BufferKind::Feature);
        rng.shuffle(&mut features);
        let groups: Vec<_> = features.chunks(3).take(3).collect();
        let tuner = Tuner::new(Planner::new(graph.graph(), 3).unwrap().wait_to_save(seed % 2 * 4096))
            .adjacent(&groups);
        let smallest = if let Err(TuneError::DoesNotFit { smallest_bytes: smallest, .. }) =
            OwnedPlan::tuned_by(tuner.memory_limit(0))
        {
            smallest
        } else {
            0
        };
        for plan in [u64::MAX, smallest].map(|limit| OwnedPlan::tuned_by(tuner.memory_limit(limit)).unwrap())
        {
            assert_eq!(plan.faults(&graph), [], "seed {seed}");
            for [first, next] in groups
                .iter()
                .flat_map(|group| group.windows(2))
                .map(|pair| [pair[0].index(), pair[1].index()])
            {
                assert_eq!(
                    plan.offsets[next],
                    plan.offsets[first] + graph.buffers[first].bytes().next_multiple_of(64),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn only_features_can_be_adjacent_and_each_only_once() {
    let mut graph = OwnedGraph::default();
    let (a, b, input) = (graph.feature(8), graph.feature(8), graph.buffer(BufferKind::Input, 8));
    for (group, buffer) in [([a, input], input), ([b, b], b), ([a, BufferId::new(9)], BufferId::new(9))] {
        assert_eq!(
            OwnedPlan::tuned_by(tuner(&graph, 1).adjacent(&[&group])),
            Err(TuneError::NotAdjacent { buffer })
        );
    }
}
