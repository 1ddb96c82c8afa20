//! Random plans whose leases come back in random orders. No two that are out together may conflict, by their real
//! addresses, and each must read what it would if the kernels ran one by one.

use std::collections::{BTreeSet, HashMap};
use std::task::Poll;

use anabranch_core::*;
use anabranch_micro::lease::Lease;
use fastrand::Rng;

use crate::fixtures::{OwnedGraph, OwnedPlan};
use crate::support::*;

fn offsets(access: &Access) -> impl Iterator<Item = usize> {
    let region = access.region();
    let rows = (0..region.count()).map(move |row| region.start() + row * region.stride());
    rows.flat_map(move |start| start as usize..(start + region.bytes()) as usize)
}

/// What `kernel` writes at the `position`th byte of an access.
fn tag(step: u32, kernel: KernelId, position: usize) -> u8 {
    Rng::with_seed(u64::from(step) << 40 | (kernel.index() as u64) << 20 | position as u64).u8(..)
}

/// For each step and kernel, the bytes of its reads. Those of a feature that the step has not written are `None`.
type Reads = HashMap<(u32, KernelId), Vec<Option<u8>>>;

fn reads_in_order(graph: Graph<'_>, steps: u32) -> Reads {
    let mut memory: Vec<_> =
        graph.buffers().iter().map(|buffer| vec![Some(0); buffer.bytes() as usize]).collect();
    let mut reads = Reads::new();
    for step in 0..steps {
        let features = memory.iter_mut().zip(graph.buffers());
        features
            .filter(|(_, buffer)| buffer.kind() == BufferKind::Feature)
            .for_each(|(bytes, _)| bytes.fill(None));
        for (entry, kernel) in graph.kernels().iter().zip((0..).map(KernelId::new)) {
            let read = reads.entry((step, kernel)).or_default();
            for access in graph.accesses(kernel) {
                for (position, offset) in offsets(access).enumerate() {
                    let byte = &mut memory[access.buffer().index()][offset];
                    match (access.is_write(), entry.role()) {
                        (false, _) => read.push(*byte),
                        (true, KernelRole::Take) => *byte = read[position],
                        (true, _) => *byte = Some(tag(step, kernel, position)),
                    }
                }
            }
        }
    }
    reads
}

/// A lease that is out, with the addresses that it reaches.
struct Held<'m> {
    lease: Lease<'m>,
    used: BTreeSet<usize>,
    written: BTreeSet<usize>,
}

impl<'m> Held<'m> {
    fn new(mut lease: Lease<'m>) -> Self {
        let (mut used, mut written) = (BTreeSet::new(), BTreeSet::new());
        for (number, access) in lease.accesses().iter().enumerate() {
            let view = lease.read_rows(number).unwrap();
            let addresses: Vec<_> =
                view.rows().flatten().map(|byte| std::ptr::from_ref(byte).addr()).collect();
            assert_eq!(addresses.len(), offsets(access).count());
            used.extend(&addresses);
            written.extend(addresses.iter().filter(|_| access.is_write()));
        }
        Self { lease, used, written }
    }

    fn finish(self, expected: &Reads) {
        let mut lease = self.lease;
        let (step, kernel) = (lease.step(), lease.kernel());
        let mut read = Vec::new();
        for (number, access) in lease.accesses().iter().enumerate() {
            if access.is_write() {
                let mut view = lease.write_rows(number).unwrap();
                view.rows_mut().flatten().zip(0..).for_each(|(byte, at)| *byte = tag(step, kernel, at));
            } else {
                read.extend(lease.read_rows(number).unwrap().rows().flatten().copied());
            }
        }
        let mut pairs = read.into_iter().zip(&expected[&(step, kernel)]);
        assert!(
            pairs.all(|(byte, expected)| expected.is_none_or(|expected| byte == expected)),
            "{step} {kernel}"
        );
    }
}

/// Returns the most steps of which leases were out together.
fn check(verified: Verified<'_>, rng: &mut Rng) -> usize {
    let (graph, mut run) = (verified.graph(), run_of(verified));
    let (steps, batches) = (if verified.plan().is_loop() { rng.u32(..8) } else { 1 }, rng.u32(..12));
    let is_fetch = |kernel: &Kernel| kernel.role() == KernelRole::Fetch;
    let expected = reads_in_order(graph, steps);
    let (mut out, mut overlap) = (Vec::<Held<'_>>::new(), 0);
    run.restart(steps);
    loop {
        let (outcome, started) = poll(&mut run);
        for new in started.into_iter().map(Held::new) {
            assert!(
                out.iter()
                    .all(|old| old.written.is_disjoint(&new.used) && new.written.is_disjoint(&old.used))
            );
            out.push(new);
        }
        overlap = overlap.max(out.iter().map(|held| held.lease.step()).collect::<BTreeSet<_>>().len());
        if let Poll::Ready(outcome) = outcome {
            let ran = if graph.kernels().iter().any(is_fetch) { steps.min(batches) } else { steps };
            assert_eq!((outcome, out.len()), (Ok(ran), 0));
            return overlap;
        }
        if !out.is_empty() {
            match out.swap_remove(rng.usize(..out.len())) {
                Held { lease, .. }
                    if lease.step() >= batches && is_fetch(&graph.kernels()[lease.kernel().index()]) =>
                {
                    lease.end_data();
                }
                held => held.finish(&expected),
            }
        }
    }
}

#[test]
fn plans_and_loops_lend_the_right_bytes_and_never_two_that_conflict() {
    let overlaps = (0..150).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let (graph, _) = OwnedGraph::random_loop(rng, 12, 3).adjusted();
        let plan = OwnedPlan::made_in_some_way(Planner::new(graph.graph(), 4).unwrap(), seed % 2 * 6);
        plan.with_verified(&graph, |verified| check(verified, rng))
    });
    assert_eq!(overlaps.max(), Some(2));
}

#[test]
fn pipelined_loops_do_too_with_each_step_in_its_own_copies() {
    let mut rotating = 0;
    let overlaps = (0..100).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let owned = OwnedGraph::random_loop(rng, 8, 3);
        let pipeliner = Pipeliner::new(owned.graph(), 4, 4).unwrap().effort(1 << 12);
        let mut storage = vec![0; pipeliner.storage_bytes()];
        let plan = pipeliner.plan(&mut storage, &mut vec![0; pipeliner.scratch_bytes()]).unwrap().plan();
        rotating += usize::from(plan.all_copies().iter().any(|&copies| copies > 1));
        let verifier = Verifier::new(owned.graph(), plan);
        check(verifier.verify_pipelined(&mut vec![0; verifier.pipelined_scratch_bytes()]).unwrap(), rng)
    });
    assert!(overlaps.max() >= Some(3) && rotating > 20, "{rotating}");
}
