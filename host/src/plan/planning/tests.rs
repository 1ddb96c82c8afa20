use anabranch_core::{
    Access, Action, Buffer, BufferId, BufferKind, KernelId, KernelRole, Region, StreamId, TracePoint,
};

use super::*;
use crate::plan::Label;

const QUICK: PlanOptions<'static> = PlanOptions {
    streams: 2,
    memory_limit: u64::MAX,
    is_sunk: false,
    trace_points: None,
    effort: Effort::Quick,
    keeps_streams_apart: false,
};

fn feature(graph: &mut KernelGraph, bytes: u64) -> BufferId {
    graph.add_buffer("feature", Buffer::new(BufferKind::Feature, bytes))
}

/// Eight branches that each fill 1 KiB and then reduce it, written so that all are alive at once.
fn branches() -> KernelGraph {
    let mut graph = KernelGraph::new(64, 0);
    let buffers: Vec<_> = (0..8).map(|_| feature(&mut graph, 1024)).collect();
    for declare in [Access::write, Access::read] {
        for &buffer in &buffers {
            graph.add_kernel("branch", 10, StreamSet::ALL, [declare(buffer, Region::new(0, 1024))]);
        }
    }
    graph
}

fn launches(plan: &Plan, stream: u32) -> Vec<usize> {
    let actions = plan.verified().plan().actions(StreamId::new(stream));
    actions
        .filter_map(|action| if let Action::Launch(kernel) = action { Some(kernel.index()) } else { None })
        .collect()
}

#[test]
fn a_quick_plan_searches_only_to_meet_a_memory_limit() {
    let arena_within = |memory_limit| {
        branches().plan_with(PlanOptions { streams: 1, memory_limit, ..QUICK }).map(|plan| plan.arena_bytes())
    };
    assert_eq!([u64::MAX, 8192, 8191].map(|limit| arena_within(limit).unwrap()), [8192, 8192, 1024]);
    assert_eq!(arena_within(1023).unwrap_err().smallest_arena_bytes(), Some(1024));
}

#[test]
fn both_efforts_put_kernels_on_their_favourite_streams_and_save_no_pins() {
    for effort in [Effort::Quick, Effort::Thorough] {
        let mut graph = branches();
        graph.favourites = (0..16).map(|kernel| Some(StreamId::new(u32::from(kernel % 8 == 3)))).collect();
        let plan = graph.plan_with(PlanOptions { effort, ..QUICK }).unwrap();
        assert_eq!(launches(&plan, 1), [3, 11]);
        assert_eq!(plan.graph().streams_needed(), 1);
    }
}

#[test]
fn a_quick_plan_keeps_adjacent_buffers_loops_and_trace_points() {
    let mut graph = branches();
    graph.adjacent = vec![vec![BufferId::new(5), BufferId::new(2)]];
    let plan = graph.plan_with(QUICK).unwrap();
    let offsets = plan.verified().plan().offsets();
    assert_eq!(offsets[2], offsets[5] + 1024);

    let options = PlanOptions { is_sunk: true, trace_points: Some(TracePoints::new()), ..QUICK };
    let plan = branches().plan_with(options).unwrap();
    let mut first_stream = plan.verified().plan().actions(StreamId::new(0));
    assert!(plan.is_loop() && first_stream.any(|action| action == Action::Trace(TracePoint::ForwardStart)));
}

#[test]
fn repeated_names_are_numbered_and_keep_their_numbers_when_a_fetch_is_hoisted() {
    let mut graph = KernelGraph::new(64, 0);
    feature(&mut graph, 8);
    let batch = feature(&mut graph, 8);
    let tile = Label { tile: Some([0, 2]), ..Label::new("a", " bias") };
    for label in [Label::from("a"), tile.clone(), tile, Label::from("a#2")] {
        graph.add_kernel(label, 1, StreamSet::ALL, []);
    }
    assert_eq!(graph.kernel_name(KernelId::new(4)), None);
    graph.add_kernel("a", 9, StreamSet::ALL, [Access::write(batch, Region::new(0, 8))]);
    graph.set_last_role(KernelRole::Fetch);

    let (adjusted, _) = graph.adjusted(true).unwrap();
    assert_eq!(
        adjusted.kernel_names(),
        ["a#2#2", "take feature#2", "a", "a bias [1/2]", "a bias [1/2]#2", "a#2"]
    );
    assert_eq!(adjusted.buffer_names(), ["feature", "feature#2", "feature#2 staging"]);
}

#[test]
fn a_plan_holds_no_names_until_one_is_asked_for() {
    fn shareable(plan: Plan) -> impl std::ops::Deref<Target = Plan> + Send + Sync {
        Box::new(plan)
    }
    let plan = shareable(branches().plan_with(QUICK).unwrap());
    let unnamed = plan.heap_bytes();
    let entries =
        8 * size_of::<Buffer>() + 16 * (size_of::<Kernel>() + size_of::<Access>()) + 24 * size_of::<Label>();
    assert!((entries..entries + 1024).contains(&unnamed), "{unnamed}");
    assert_eq!(plan.graph().kernel_name(KernelId::new(1)), Some("branch#2"));
    assert!(plan.heap_bytes() >= unnamed + 16 * (size_of::<String>() + "branch".len()));
}
