//! The planner of loops whose steps overlap. Periods are measured by timing the plan's commands.

mod oracle;
mod periods;
mod support;

use anabranch_core::*;
use fastrand::Rng;
use support::*;

use crate::fixtures::*;

#[test]
fn the_audio_pipeline_keeps_up_with_its_dma_and_rotates_only_its_input_and_output() {
    for in_flight in [3, 4, 64] {
        let made = pipeline(&audio(), 5, in_flight);
        assert_eq!(
            (made.period, made.period_lower_bound, made.latency, made.in_flight),
            (1000.0, 1000, 2800, 3)
        );
        assert_eq!((made.copies, made.arena_bytes), (vec![2, 1, 1, 2, 1, 1], 6 * 256));
    }
    assert_eq!([1, 2].map(|in_flight| pipeline(&audio(), 5, in_flight).period), [2800.0, 1400.0]);
}

#[test]
fn a_memory_limit_trades_period_for_bytes() {
    let graph = audio();
    let within = |frames: u64| {
        let made =
            try_pipeline(&graph, Pipeliner::new(graph.graph(), 5, 8).unwrap().memory_limit(256 * frames));
        made.map(|made| (made.period, made.arena_bytes / 256))
    };
    assert_eq!([6, 5, 4, 3].map(within), [(1000.0, 6), (1200.0, 5), (1600.0, 4), (2800.0, 3)].map(Ok));
    assert_eq!(within(2), Err(TuneError::DoesNotFit { limit_bytes: 512, smallest_bytes: 768 }));
}

#[test]
fn below_one_step_in_flight_a_limit_gives_up_branches_of_the_step() {
    let mut graph = chain([(1, on(4))]);
    let branches = [(); 8].map(|()| graph.feature(1024));
    branches.iter().for_each(|&branch| _ = graph.kernel(10, StreamSet::ALL, &[], &[branch]));
    branches.iter().for_each(|&branch| _ = graph.kernel(10, StreamSet::ALL, &[branch], &[]));
    let pipeliner = Pipeliner::new(graph.graph(), 5, 4).unwrap().effort(1 << 18);
    let [two, one] = [2048, 1024].map(|limit| try_pipeline(&graph, pipeliner.memory_limit(limit)).unwrap());
    assert_eq!((two.arena_bytes, one.arena_bytes, one.period), (2048, 1024, 161.0));
    assert!(two.period < 161.0, "{two:?}");
}

#[test]
fn a_ring_lies_whole_in_one_memory_and_a_full_memory_costs_period() {
    let graph = audio();
    let (pipeliner, mut slots) = (Pipeliner::new(graph.graph(), 5, 4).unwrap(), [Preference::ANY; 6]);
    let mut with_dma_memory = |bytes| {
        let mut builder = MemoryMapBuilder::new(&mut slots);
        let [_, dma] = [512, bytes].map(|capacity| builder.memory(capacity).unwrap());
        [0, 3].into_iter().for_each(|buffer| builder.prefer(BufferId::new(buffer), &[dma]).unwrap());
        let (map, mut storage) = (builder.finish(&graph.graph()).unwrap(), dirty(pipeliner.storage_bytes()));
        let (made, partition) =
            pipeliner.plan_in(&map, &mut storage, &mut dirty(pipeliner.mapped_scratch_bytes()))?;
        let verifier = Verifier::new(graph.graph(), made.plan());
        let verified = verifier.verify_pipelined(&mut dirty(verifier.pipelined_scratch_bytes())).unwrap();
        assert!(verified.mapped(&map, partition).is_ok());
        Ok((made.period(), partition.arena_bytes().to_vec()))
    };
    assert_eq!(with_dma_memory(1024), Ok((1000, vec![512, 1024])));
    assert_eq!(with_dma_memory(1023), Ok((1200, vec![512, 768])));
    let full = TuneError::MemoryFull { memory: MemoryId::new(1), needed_bytes: 256, capacity_bytes: 255 };
    assert_eq!(with_dma_memory(255), Err(full));
}

#[test]
fn an_engine_with_an_early_and_a_late_kernel_runs_them_for_different_steps() {
    let made = pipeline(&chain([(5, on(0)), (10, on(1)), (5, on(0))]), 2, 4);
    assert_eq!((made.period, made.in_flight), (10.0, 2));
    assert!(made.streams[0].contains(&Action::Stage(1)));
}

#[test]
fn state_keeps_steps_in_order_and_separate_slices_of_it_do_not() {
    for (slices, period) in [([0, 0], 30), ([0, 8], 10)] {
        let mut graph = OwnedGraph::default();
        let ([a, b, c], state) =
            ([(); 3].map(|()| graph.feature(8)), graph.buffer(BufferKind::Parameter, 16));
        let (all, slices) = (Region::new(0, 8), slices.map(|start| Region::new(start, 8)));
        add_fetch(&mut graph, 10, on(0), a);
        let first = [Access::read(a, all), Access::read(state, slices[0]), Access::write(b, all)];
        graph.kernel_with(10, on(1), &first);
        graph.kernel(10, on(2), &[b], &[c]);
        graph.kernel_with(10, on(3), &[Access::read(c, all), Access::write(state, slices[1])]);
        let made = pipeline(&graph, 4, 8);
        assert_eq!((made.period, made.period_lower_bound), (period as f64, period));
    }
}

#[test]
fn fetches_on_separate_engines_run_side_by_side() {
    let mut graph = OwnedGraph::default();
    let frames = [1, 2].map(|engine| {
        let frame = graph.feature(64);
        add_fetch(&mut graph, 100, on(engine), frame);
        frame
    });
    graph.kernel(90, on(0), &frames, &[]);
    assert_eq!(pipeline(&graph, 3, 2).period, 100.0);
    for _ in 0..12 {
        graph.fetch(StreamSet::ALL, &[], &[]);
    }
    assert_eq!(pipeline(&graph, 3, 2).period, 800.0, "so many fetches run in turn");
}

#[test]
fn a_long_chain_fills_free_streams_and_shares_its_bytes() {
    let made = pipeline(&chain([(10, StreamSet::ALL); 1000]), 4, 4);
    assert_eq!(made.period, 2500.0);
    assert!(made.arena_bytes <= 16 * 64, "{}", made.arena_bytes);
}

#[test]
fn a_buffer_that_every_kernel_writes_and_then_reads_takes_linear_room() {
    let scratch_bytes = [100, 200].map(|tiles| {
        let mut graph = OwnedGraph::default();
        let image = graph.feature(tiles);
        for tile in 0..tiles {
            graph.kernel_with(10, StreamSet::ALL, &[Access::write(image, Region::new(tile, 1))]);
        }
        (0..tiles).for_each(|_| _ = graph.kernel(10, StreamSet::ALL, &[image], &[]));
        let pipeliner = Pipeliner::new(graph.graph(), 4, 3).unwrap().effort(1 << 20);
        assert!(try_pipeline(&graph, pipeliner).unwrap().period <= 5.1 * tiles as f64);
        pipeliner.scratch_bytes()
    });
    assert!(scratch_bytes[1] <= 2 * scratch_bytes[0]);
}

#[test]
fn thousands_of_columns_are_written_side_by_side_and_overlapping_ones_in_order() {
    for (width, at_most) in [(1, 760.0), (2, 3000.0)] {
        let mut graph = OwnedGraph::default();
        let matrix = graph.buffer(BufferKind::Output, 4 * 4096);
        for column in 0..3000 {
            graph.kernel_with(
                1,
                StreamSet::ALL,
                &[Access::write(matrix, Region::strided(column, width, 4096, 4))],
            );
        }
        let made = try_pipeline(&graph, Pipeliner::new(graph.graph(), 4, 2).unwrap().effort(0)).unwrap();
        assert!(made.period <= at_most && made.period_lower_bound == 750, "{}", made.period);
    }
}

#[test]
fn adjacent_buffers_stay_side_by_side_and_do_not_rotate() {
    let (graph, group) = (audio(), [3, 1].map(BufferId::new));
    let groups = [&group[..]];
    let made = try_pipeline(&graph, Pipeliner::new(graph.graph(), 5, 8).unwrap().adjacent(&groups)).unwrap();
    assert_eq!((made.offsets[1], made.copies[3], made.period), (made.offsets[3] + 256, 1, 1200.0));
}

#[test]
fn costs_and_sizes_at_their_limits_neither_overflow_nor_stall() {
    assert_eq!(pipeline(&chain([(0, on(0)), (0, on(1)), (0, on(0))]), 2, 4).period, 0.0);
    let made = pipeline(&chain([(7, on(0)), (0, on(1)), (0, on(0)), (7, on(1))]), 2, 4);
    assert_eq!((made.claimed_period, made.period_lower_bound, made.latency), (7, 7, 14));
    assert_eq!(pipeline(&OwnedGraph::default(), 2, 4).period, 0.0);
    let mut graph = chain([(1 << 61, on(0)), (1 << 61, on(1))]);
    assert_eq!(pipeline(&graph, 2, 64).period_lower_bound, 1 << 61);
    graph.buffers[0] = Buffer::new(BufferKind::Feature, 1 << 62);
    assert_eq!(pipeline(&graph, 2, 64).copies, [1, 1]);
}

#[test]
fn bad_requests_are_named() {
    let graph = audio();
    let refusal =
        |graph: &OwnedGraph, streams, steps| Pipeliner::new(graph.graph(), streams, steps).unwrap_err();
    for steps in [0, 65] {
        assert_eq!(refusal(&graph, 5, steps), PipelineError::StepsInFlight { steps });
    }
    assert!(matches!(refusal(&graph, 4, 2), PipelineError::Plan(PlanError::Pinned { needed: 5, .. })));
    assert_eq!(refusal(&graph.adjusted().0, 5, 2), PipelineError::Staged { kernel: KernelId::new(1) });
    let pipeliner = Pipeliner::new(graph.graph(), 5, 2).unwrap();
    let short = pipeliner.plan(&mut dirty(pipeliner.storage_bytes()), &mut dirty(64)).err();
    assert!(
        matches!(short, Some(TuneError::Capacity(error)) if error.needed == pipeliner.scratch_bytes() as u64)
    );
}

/// The graphs have partial and strided accesses, updates in place, wait costs, zero costs, and up to two fetches.
fn plan_random_graphs(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let (kernels, streams, in_flight) = (rng.usize(..24), rng.usize(1..5), rng.u32(1..7));
        let graph = OwnedGraph::random_loop(rng, kernels, streams);
        let pipeliner = Pipeliner::new(graph.graph(), streams + 1, in_flight).unwrap().effort(1 << 14);
        let pipeliner = pipeliner.traced(TracePoints::new()).unwrap();
        let fastest = try_pipeline(&graph, pipeliner).unwrap();
        assert!(fastest.in_flight <= in_flight, "seed {seed}");
        let limit = rng.u64(..=fastest.arena_bytes);
        let (limit, lean) = match try_pipeline(&graph, pipeliner.memory_limit(limit)) {
            Err(TuneError::DoesNotFit { smallest_bytes, .. }) => {
                (smallest_bytes, try_pipeline(&graph, pipeliner.memory_limit(smallest_bytes)))
            }
            lean => (limit, lean),
        };
        assert!(lean.unwrap().arena_bytes <= limit, "seed {seed}");
    }
}

#[test]
fn any_graph_gets_a_safe_plan_within_any_limit_that_it_was_told_would_fit() {
    plan_random_graphs(0..300);
}

#[test]
#[ignore = "takes a minute"]
fn very_many_graphs_get_safe_plans() {
    plan_random_graphs(300..20_000);
}

#[test]
fn streams_that_are_kept_apart_share_no_bytes_and_so_wait_only_for_data() {
    let mut graph = OwnedGraph::default();
    let links: Vec<_> = (0..12).map(|_| graph.feature(64)).collect();
    for (at, link) in links.iter().enumerate() {
        graph.kernel(10, on(at as u32 / 6), &links[at.saturating_sub(1)..at], &[*link]);
    }
    let pipeliner = Pipeliner::new(graph.graph(), 2, 4).unwrap().keep_streams_apart();
    let Outcome { period, offsets, streams, arena_bytes, .. } = try_pipeline(&graph, pipeliner).unwrap();
    assert!(offsets[..5].iter().all(|offset| !offsets[5..].contains(offset)), "{offsets:?}");
    let waits = streams[1].iter().filter(|action| matches!(action, Action::WaitBack { .. })).count();
    assert_eq!((period, waits), (60., 1));
    assert!(arena_bytes <= 6 * 64, "{arena_bytes}");
}
