//! Whatever safe code does with a run or a lease, no conflicting bytes go out together.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{mem, ptr};

use anabranch_core::*;
use anabranch_micro::lease::{Lease, LeaseError, Ledger, Run};

use crate::fixtures::{OwnedGraph, on};
use crate::support::*;

#[test]
fn a_kernel_ends_only_when_its_lease_and_every_view_are_back() {
    let mut run = run_of(hand_over());
    let mut lease = next_lease(&mut run, PRODUCE);
    let mut passed = lease.write(0).unwrap();
    drop(lease);
    assert_waits(&mut run);
    passed.fill(7);
    drop(passed);

    let mut lease = next_lease(&mut run, CONSUME);
    lease.write(1).unwrap().copy_from_slice(&lease.read(0).unwrap());
    assert_waits(&mut run);
    assert_eq!(run.buffer(RESULT), Err(LeaseError::Busy));
    drop(lease);
    assert_eq!((poll(&mut run).0, run.buffer(RESULT)), (Poll::Ready(Ok(1)), Ok(&[7; 8][..])));
}

#[test]
fn what_is_forgotten_holds_up_this_launch_and_every_later_one() {
    let ways: [fn(Lease<'_>); 2] = [|lease| mem::forget(lease), |mut lease| mem::forget(lease.write(0))];
    for forget in ways {
        let mut run = run_of(hand_over());
        forget(next_lease(&mut run, PRODUCE));
        assert_waits(&mut run);
        run.restart(1);
        assert_waits(&mut run);
        assert_eq!(run.buffer_mut(RESULT), Err(LeaseError::Busy));
    }
}

#[test]
fn a_ledger_serves_again_once_its_borrow_has_ended() {
    let (mut ledger, mut arena) = (TestLedger::new(), [0; 128]);
    for _ in 0..2 {
        let mut run = Run::new(hand_over(), &mut ledger, &mut arena).unwrap();
        let mut lease = next_lease(&mut run, PRODUCE);
        mem::forget((lease.write(0).unwrap(), lease));
    }
}

#[test]
fn a_lease_outlives_its_run() {
    let mut lease = next_lease(&mut run_of(hand_over()), PRODUCE);
    lease.write(0).unwrap().fill(3);
    assert_eq!(*lease.read(0).unwrap(), [3; 8]);
}

/// Abandons a launch of [`hand_over`] while `CONSUME` is out. A new one would start with a write of what that reads.
fn assert_next_launch_waits(abandon: impl FnOnce(&mut TestRun<'static>) -> Lease<'static>) {
    let mut run = run_of(hand_over());
    let lease = abandon(&mut run);
    assert_eq!(lease.kernel(), CONSUME);
    assert_waits(&mut run);
    drop(lease);
    assert_eq!(next_lease(&mut run, PRODUCE).step(), 0);
}

#[test]
fn a_launch_after_a_restart_waits_for_the_leases_of_the_last() {
    assert_next_launch_waits(|run| {
        drop(next_lease(run, PRODUCE));
        let lease = next_lease(run, CONSUME);
        run.restart(1);
        lease
    });
}

#[test]
fn a_launch_after_a_dropped_or_forgotten_future_does_too() {
    for is_forgotten in [false, true] {
        assert_next_launch_waits(|run| {
            let mut kept = None;
            let mut launch = run.launch(5, |lease| {
                kept = Some(lease).filter(|lease| lease.kernel() == CONSUME);
                Ok::<_, LeaseError>(())
            });
            for _ in 0..2 {
                assert!(Pin::new(&mut launch).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            if is_forgotten {
                mem::forget(launch)
            } else {
                drop(launch)
            }
            drop(run.launch(1, |_| Ok::<_, LeaseError>(())));
            kept.unwrap()
        });
    }
}

#[test]
fn a_launch_after_an_error_or_a_panic_does_too() {
    for panics in [false, true] {
        assert_next_launch_waits(|run| {
            drop(next_lease(run, PRODUCE));
            let mut kept = None;
            let start = |lease| {
                kept = Some(lease);
                if panics { panic::resume_unwind(Box::new(())) } else { Err(LeaseError::Layout) }
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                run.poll(&mut Context::from_waker(Waker::noop()), start)
            }));
            assert_eq!(outcome.ok(), (!panics).then_some(Poll::Ready(Err(LeaseError::Layout))));
            kept.unwrap()
        });
    }
}

#[test]
fn a_lease_that_another_run_drops_goes_back_to_its_own() {
    let (mut first, mut second) = (run_of(hand_over()), run_of(hand_over()));
    let (mut foreign, mut own) = (Some(next_lease(&mut first, PRODUCE)), None);
    let swap = |lease| {
        (foreign, own) = (None, Some(lease));
        Ok::<_, LeaseError>(())
    };
    assert!(second.poll(&mut Context::from_waker(Waker::noop()), swap).is_pending());
    assert_waits(&mut second);
    next_lease(&mut first, CONSUME);
}

#[test]
fn a_failed_kernel_ends_the_launch_before_those_that_wait_for_it() {
    let ways: [fn(Lease<'static>); 2] = [Lease::fail, Lease::end_data];
    for end in ways {
        let mut run = run_of(hand_over());
        end(next_lease(&mut run, PRODUCE));
        let (outcome, started) = poll(&mut run);
        assert_eq!((outcome, started.len()), (Poll::Ready(Err(LeaseError::Failed(PRODUCE))), 0));
        assert_eq!(block_on(run.launch(3, |_| Ok::<_, LeaseError>(()))), Ok(3));
    }
}

#[test]
fn views_of_one_kernel_that_conflict_are_never_out_together() {
    let mut graph = OwnedGraph::default();
    let state = graph.buffer(BufferKind::Parameter, 16);
    let accesses = [
        Access::read(state, Region::new(0, 8)),
        Access::read(state, Region::new(0, 4)),
        Access::write(state, Region::strided(7, 1, 2, 5)),
        Access::write(state, Region::strided(8, 1, 2, 4)),
        Access::write(state, Region::new(15, 1)),
    ];
    let kernel = graph.kernel_with(1, on(0), &accesses);
    let mut lease = next_lease(&mut run_of(leaked_plan(graph, false)), kernel);
    let conflicts = [(0, 2), (2, 4)];
    for (first, second) in (0..25).map(|pair| (pair / 5, pair % 5)) {
        let held = lease.read_rows(first).unwrap();
        let is_refused = first == second || conflicts.contains(&(first.min(second), first.max(second)));
        let refusal = is_refused.then_some(LeaseError::AlreadyLent { kernel, access: second });
        assert_eq!(lease.read_rows(second).err(), refusal, "{first} {second}");
        drop(held);
    }

    let wrong = |access| Some(LeaseError::WrongAccess { kernel, access });
    assert_eq!([lease.write(0).err(), lease.write(2).err(), lease.write(5).err()], [0, 2, 5].map(wrong));
    assert_eq!(lease.write_rows(1).err(), wrong(1));
}

#[test]
fn a_view_is_cast_only_to_a_type_of_its_size_and_alignment() {
    let mut graph = OwnedGraph::default();
    let feature = graph.feature(16);
    let accesses = [0, 9].map(|start| Access::write(feature, Region::new(start, 4)));
    let kernel = graph.kernel_with(1, on(0), &accesses);
    let mut lease = next_lease(&mut run_of(leaked_plan(graph, false)), kernel);
    *lease.write(0).unwrap().cast().unwrap() = [-1i16, 0];
    assert_eq!(*lease.read(0).unwrap(), [0xff, 0xff, 0, 0]);
    assert_eq!(lease.write(0).unwrap().cast::<u64>().err(), Some(LeaseError::Layout));
    assert_eq!(lease.write(0).unwrap().cast::<u16>().err(), Some(LeaseError::Layout));
    assert_eq!(lease.write(1).unwrap().cast::<u32>().err(), Some(LeaseError::Layout));
}

#[test]
fn memory_that_is_short_missing_or_of_the_wrong_kind_is_refused() {
    let shortage = |error| match error {
        Some(LeaseError::Capacity(error)) => (error.needed, error.available),
        other => panic!("{other:?}"),
    };
    let plan = hand_over();
    assert_eq!(shortage(Run::new(plan, &mut Ledger::<1, 9, 9, 9>::new(), leak(128)).err()), (2, 1));
    assert_eq!(shortage(Run::new(plan, &mut Ledger::<9, 0, 9, 9>::new(), leak(128)).err()).1, 0);
    assert_eq!(shortage(Run::new(plan, &mut Ledger::<9, 9, 1, 9>::new(), leak(128)).err()), (2, 1));
    assert_eq!(shortage(Run::new(plan, &mut Ledger::<9, 9, 9, 2>::new(), leak(128)).err()), (3, 2));
    assert_eq!(shortage(Run::new(plan, &mut TestLedger::new(), leak(7)).err()).1, 7);

    let mut ledger = TestLedger::new();
    let mut run = Run::new(plan, &mut ledger, leak(128)).unwrap();
    assert_eq!(shortage(run.bind(RESULT, leak(7)).err()), (8, 7));
    assert_eq!(run.bind_read_only(RESULT, &[0; 8]), Err(LeaseError::WrongKind(RESULT)));
    for buffer in [0, 2].map(BufferId::new) {
        assert_eq!(run.bind(buffer, leak(8)), Err(LeaseError::WrongKind(buffer)));
        assert_eq!(run.buffer(buffer), Err(LeaseError::WrongKind(buffer)));
    }
    assert_eq!(block_on(run.launch(1, |_| Ok(()))), Err(LeaseError::Unbound(RESULT)));
}

#[test]
fn a_constant_is_read_where_it_lies_and_cannot_be_changed() {
    static WEIGHTS: [u8; 4] = [1, 2, 3, 4];
    let mut graph = OwnedGraph::default();
    let weights = graph.buffer(BufferKind::Constant, 4);
    let kernel = graph.kernel(1, on(0), &[weights], &[]);
    let mut run = run_of(leaked_plan(graph, false));
    run.bind_read_only(weights, &WEIGHTS).unwrap();
    assert_eq!(run.buffer_mut(weights), Err(LeaseError::WrongKind(weights)));
    assert!(ptr::eq(&*next_lease(&mut run, kernel).read(0).unwrap(), &WEIGHTS[..]));
}
