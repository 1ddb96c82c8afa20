//! The executor on engines that finish at random times, computing in a real arena.

use std::task::Poll;

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

/// Each kernel writes a hash of what it reads, so that any wrong order or overlap changes the results.
struct Engines<'a> {
    graph: Graph<'a>,
    arena: Arena<'a>,
    outside: Vec<Vec<u8>>,
    is_written: Vec<Vec<bool>>,
    running: Vec<Option<KernelId>>,
    rng: Rng,
    fail_at: Option<KernelId>,
}

impl Engines<'_> {
    fn compute(&mut self, kernel: KernelId) {
        let mut hash = kernel.index() as u8;
        for access in self.graph.accesses(kernel) {
            let (buffer, region) = (access.buffer(), access.region());
            let is_written = &mut self.is_written[buffer.index()];
            let memory =
                self.arena.buffers([buffer]).map_or(&mut self.outside[buffer.index()][..], |[bytes]| bytes);
            let rows = (0..region.count()).map(|row| region.start() + row * region.stride());
            for byte in rows.flat_map(|start| start..start + region.bytes()).map(|byte| byte as usize) {
                if access.is_write() {
                    (memory[byte], is_written[byte]) = (hash, true);
                } else if is_written[byte] {
                    hash = hash.wrapping_mul(31).wrapping_add(memory[byte]);
                }
            }
        }
        self.outside.last_mut().unwrap()[kernel.index()] = hash;
    }
}

impl Driver for Engines<'_> {
    type Error = KernelId;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), KernelId> {
        if self.fail_at.take_if(|failing| *failing == kernel).is_some() {
            return Err(kernel);
        }
        assert_eq!(self.running[stream.index()].replace(kernel), None, "the engine was busy");
        Ok(())
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), KernelId>> {
        if let Some(kernel) = self.running[stream.index()].take_if(|_| self.rng.u8(..4) == 0) {
            self.compute(kernel);
        }
        if self.running[stream.index()].is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

/// Runs the plan after an attempt that fails at `fail_at`, and returns all that lives outside the arena.
fn run(graph: &OwnedGraph, plan: &OwnedPlan, seed: u64, fail_at: Option<KernelId>) -> Vec<Vec<u8>> {
    plan.with_verified(graph, |verified| {
        let mut memory = dirty(Arena::bytes_at_any_address(&verified) as usize);
        let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
        let mut executor = Executor::new(verified, &mut flags).unwrap();
        let mut attempt = |fail_at| {
            let sizes =
                || graph.buffers.iter().map(|buffer| buffer.bytes() as usize).chain([graph.kernels.len()]);
            let mut engines = Engines {
                graph: verified.graph(),
                arena: Arena::new(verified, &mut memory).unwrap(),
                outside: sizes().map(|bytes| vec![0; bytes]).collect(),
                is_written: sizes().map(|bytes| vec![false; bytes]).collect(),
                running: vec![None; plan.streams.len()],
                rng: Rng::with_seed(seed),
                fail_at,
            };
            loop {
                if let Poll::Ready(outcome) = executor.poll(&mut engines) {
                    break outcome.map(|()| engines.outside);
                }
            }
        };
        assert_eq!(attempt(fail_at).err(), fail_at);
        attempt(None).unwrap()
    })
}

#[test]
fn any_timing_gives_the_results_of_the_graphs_order_even_after_a_failure() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let graph = OwnedGraph::random(&mut rng, 40, 4);
        let in_order: Vec<_> = (0..40).map(|kernel| launch(KernelId::new(kernel))).collect();
        let apart: Vec<_> = (0..graph.buffers.len() as u64).map(|buffer| buffer * 320).collect();
        let expected = run(
            &graph.without_pins(),
            &OwnedPlan::new(&[&in_order], &apart, apart.len() as u64 * 320),
            seed,
            None,
        );

        let plan = OwnedPlan::made_by(Planner::new(graph.graph(), 4).unwrap().wait_to_save(0));
        assert_eq!(run(&graph, &plan, seed, Some(KernelId::new(rng.u32(..40)))), expected, "seed {seed}");
    }
}

#[test]
fn too_few_flags_are_refused() {
    OwnedPlan::new(&[&[record(2)], &[wait(2)]], &[], 0).with_verified(&OwnedGraph::default(), |verified| {
        let error = Executor::new(verified, &mut [Flag::new()]).unwrap_err();
        assert_eq!((error.needed, error.available), (3, 1));
    });
}
