//! Runs with memory that is never freed, and the least of executors.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use anabranch_core::*;
use anabranch_micro::lease::{Lease, LeaseError, Ledger, Run};

use crate::fixtures::{OwnedGraph, on};

pub type TestRun<'m> = Run<'m, 8>;
pub type TestLedger = Ledger<8, 256, 64, 256>;

pub fn leak(bytes: usize) -> &'static mut [u8] {
    vec![0; bytes].leak()
}

/// A run with every buffer bound, and zeroed.
pub fn run_of(verified: Verified<'_>) -> TestRun<'_> {
    let arena = leak(Arena::bytes_at_any_address(&verified) as usize);
    let mut run = Run::new(verified, Box::leak(Box::new(TestLedger::new())), arena).unwrap();
    for (entry, buffer) in verified.graph().buffers().iter().zip(0..) {
        if entry.kind() != BufferKind::Feature {
            run.bind(BufferId::new(buffer), leak(entry.bytes() as usize)).unwrap();
        }
    }
    run
}

/// A plan of `graph` on two streams, for ever.
pub fn leaked_plan(graph: OwnedGraph, is_loop: bool) -> Verified<'static> {
    let graph = Box::leak(Box::new(graph)).graph();
    let planner = Planner::new(graph, 2).unwrap();
    let planner = if is_loop { planner.sunk() } else { planner };
    let plan = planner.plan(leak(planner.storage_bytes()), leak(planner.scratch_bytes())).unwrap().plan();
    let verifier = Verifier::new(graph, plan);
    verifier.verify(leak(verifier.scratch_bytes())).unwrap()
}

pub const PRODUCE: KernelId = KernelId::new(0);
pub const CONSUME: KernelId = KernelId::new(1);
pub const RESULT: BufferId = BufferId::new(1);

/// A loop in which stream 1 writes eight bytes, and stream 0 reads them and writes the result.
pub fn hand_over() -> Verified<'static> {
    let mut graph = OwnedGraph::default();
    let (passed, result) = (graph.feature(8), graph.buffer(BufferKind::Output, 8));
    graph.kernel(1, on(1), &[], &[passed]);
    graph.kernel(1, on(0), &[passed], &[result]);
    leaked_plan(graph, true)
}

/// Polls once, and returns the leases that this started.
pub fn poll<'m, const N: usize>(run: &mut Run<'m, N>) -> (Poll<Result<u32, LeaseError>>, Vec<Lease<'m>>) {
    let mut started = Vec::new();
    let outcome = run.poll(&mut Context::from_waker(Waker::noop()), |lease| {
        started.push(lease);
        Ok(())
    });
    (outcome, started)
}

/// The lease that the next poll starts, which must be just that of `kernel`.
pub fn next_lease<'m, const N: usize>(run: &mut Run<'m, N>, kernel: KernelId) -> Lease<'m> {
    let (outcome, mut started) = poll(run);
    assert!(outcome.is_pending());
    assert_eq!(started.iter().map(Lease::kernel).collect::<Vec<_>>(), [kernel]);
    started.remove(0)
}

pub fn assert_waits(run: &mut TestRun<'_>) {
    let (outcome, started) = poll(run);
    assert!(outcome.is_pending() && started.is_empty(), "{outcome:?} {started:?}");
}

/// Counts its wake-ups.
pub struct Alarm {
    thread: Thread,
    pub count: AtomicU32,
}

impl Alarm {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current(), count: AtomicU32::new(0) })
    }

    pub fn has_rung(&self) -> bool {
        self.count.swap(0, Ordering::AcqRel) > 0
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.count.fetch_add(1, Ordering::AcqRel);
        self.thread.unpark();
    }
}

/// Polls only when it is woken, and gives up after a minute with no wake-up.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (alarm, mut future) = (Alarm::new(), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&alarm.clone().into())) {
            return output;
        }
        let is_woken = (0..600).any(|_| {
            alarm.has_rung() || {
                thread::park_timeout(Duration::from_millis(100));
                false
            }
        });
        assert!(is_woken, "a wake-up was lost");
    }
}
