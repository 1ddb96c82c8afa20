//! Faults that users of similar systems have reported, each reduced to a small graph.

use anabranch_core::*;

use crate::fixtures::*;

#[test]
fn memory_is_not_reused_while_another_stream_reads_it() {
    let mut graph = OwnedGraph::default();
    let (a, b) = (graph.feature(64), graph.feature(64));
    let write_a = graph.kernel(1, on(0), &[], &[a]);
    let read_a = graph.kernel(1, on(1), &[a], &[]);
    let write_b = graph.kernel(1, on(0), &[], &[b]);
    assert_eq!(graph.plan(2).arena_bytes, 128);

    let reader = [wait(0), launch(read_a)];
    let overlapped = OwnedPlan::new(&[&[launch(write_a), record(0), launch(write_b)], &reader], &[0, 0], 64);
    let fault = Fault::SharedWhileLive { first: read_a, first_buffer: a, second: write_b, second_buffer: b };
    assert_eq!(overlapped.faults(&graph), [fault]);

    let writer = [launch(write_a), record(0), wait(1), launch(write_b)];
    assert_eq!(
        OwnedPlan::new(&[&writer, &[wait(0), launch(read_a), record(1)]], &[0, 0], 64).faults(&graph),
        []
    );
}

/// A view is a range of its root, so a view of a view is too.
#[test]
fn a_root_lives_until_the_last_reader_of_any_view() {
    let mut graph = OwnedGraph::default();
    let (root, unrelated) = (graph.feature(256), graph.feature(256));
    graph.kernel(1, on(0), &[], &[root]);
    graph.kernel_with(1, on(1), &[Access::read(root, Region::new(64, 192))]);
    let last_reader = graph.kernel_with(50, on(2), &[Access::read(root, Region::strided(64, 8, 64, 3))]);
    graph.kernel(10, on(0), &[], &[]);
    graph.kernel(1, on(0), &[], &[unrelated]);
    let mut plan = OwnedPlan::made_by(Planner::new(graph.graph(), 3).unwrap().wait_to_save(0));
    assert_eq!((plan.arena_bytes, plan.faults(&graph)), (512, vec![]));

    plan.streams[1].push(record(9));
    plan.streams[0].insert(3, wait(9));
    plan.offsets.fill(0);
    assert!(
        matches!(plan.faults(&graph)[..], [Fault::SharedWhileLive { first, .. }] if first == last_reader)
    );
}

#[test]
fn an_event_recorded_twice_does_not_join_both_streams() {
    let mut graph = OwnedGraph::default();
    let (a, b) = (graph.feature(64), graph.feature(64));
    let write_a = graph.kernel(1, on(0), &[], &[a]);
    let write_b = graph.kernel(1, on(1), &[], &[b]);
    let read = graph.kernel(1, on(2), &[a, b], &[]);
    let streams: [&[Action]; 3] =
        [&[launch(write_a), record(0)], &[launch(write_b), record(0)], &[wait(0), launch(read)]];
    let faults = OwnedPlan::new(&streams, &[0, 64], 128).faults(&graph);
    assert!(matches!(faults[0], Fault::RecordedAgain { .. }));
    assert!(faults.contains(&Fault::Race { first: write_a, second: read, buffer: a }));
    assert_eq!(graph.plan(3).events(), 2);
}

fn odd_sized_pair() -> (OwnedGraph, [BufferId; 2]) {
    let mut graph = OwnedGraph::default();
    let buffers = [graph.feature(3), graph.feature(4)];
    graph.kernel(1, on(0), &[], &buffers);
    graph.kernel(1, on(1), &buffers, &[]);
    (graph, buffers)
}

#[test]
fn reported_scratch_sizes_are_exact_at_any_address() {
    let (graph, _) = odd_sized_pair();
    let planner = Planner::new(graph.graph(), 2).unwrap();
    let (storage_bytes, scratch_bytes) = (planner.storage_bytes(), planner.scratch_bytes());
    let (mut storage, mut scratch) = (dirty(storage_bytes + 8), dirty(scratch_bytes + 8));
    for skip in 0..8 {
        let storage = &mut storage[skip..][..storage_bytes];
        let scratch = &mut scratch[skip..][..scratch_bytes];
        assert_eq!(planner.plan(&mut storage[1..], scratch).unwrap_err().needed, storage_bytes as u64);
        assert_eq!(planner.plan(storage, &mut scratch[1..]).unwrap_err().needed, scratch_bytes as u64);
        assert_eq!(planner.plan(storage, &mut []).unwrap_err().needed, scratch_bytes as u64);

        let verifier = Verifier::new(graph.graph(), planner.plan(storage, scratch).unwrap().plan());
        let scratch = &mut scratch[..verifier.scratch_bytes()];
        let needed = scratch.len() as u64;
        assert!(
            matches!(verifier.verify(&mut scratch[1..]), Err(VerifyError::Scratch(e)) if e.needed == needed)
        );
        assert!(verifier.verify(scratch).is_ok());
    }
}

#[test]
fn the_arena_is_exact_and_aligned_at_any_address() {
    let (graph, buffers) = odd_sized_pair();
    graph.plan(2).with_verified(&graph, |verified| {
        assert_eq!((verified.plan().arena_bytes(), Arena::bytes_at_any_address(&verified)), (128, 191));
        let mut memory = dirty(512);
        let aligned = memory.as_ptr().align_offset(64);
        for (skip, needed) in [(0, 128), (1, 191), (63, 129)] {
            let memory = &mut memory[aligned + skip..];
            assert_eq!(Arena::new(verified, &mut memory[..needed - 1]).unwrap_err().needed, needed as u64);
            let mut arena = Arena::new(verified, &mut memory[..needed]).unwrap();
            assert_eq!(
                arena.buffers(buffers).unwrap().map(|bytes| (bytes.as_ptr().addr() % 64, bytes.len())),
                [(0, 3), (0, 4)]
            );
        }
    });
}

#[test]
fn empty_buffers_make_an_empty_arena_and_keep_the_order_of_other_work() {
    let mut graph = OwnedGraph::default();
    let (empty, y) = (graph.feature(0), graph.buffer(BufferKind::Output, 4));
    graph.kernel(1, on(0), &[], &[empty, y]);
    graph.kernel(1, on(1), &[empty], &[y]);
    let plan = graph.plan(2);
    assert_eq!((plan.arena_bytes, plan.waits()), (0, 1));
    plan.with_verified(&graph, |verified| assert!(Arena::new(verified, &mut []).is_ok()));
}

#[test]
fn sizes_do_not_wrap() {
    let mut graph = OwnedGraph::default();
    let buffer = graph.feature(65536 * 65536 * 4);
    graph.kernel(1, StreamSet::ALL, &[], &[buffer]);
    graph.plan(1).with_verified(&graph, |verified| {
        assert!(Arena::new(verified, &mut [0; 64]).unwrap_err().needed >= 1 << 34);
    });
    let huge = [Buffer::new(BufferKind::Feature, 1 << 62); 4];
    assert_eq!(
        Graph::new(&huge, &[], &[]).unwrap_err(),
        GraphError::SizeOverflow { buffer: BufferId::new(1) }
    );
}
