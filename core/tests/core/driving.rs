//! The simulator drives a user's own driver.

use std::collections::BTreeSet;
use std::task::Poll;

use anabranch_core::sim::{Census, DriveError, Interleaving, KernelRun, SimError, Simulator};
use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;
use crate::memory::Memory;
use crate::pipelined::random_case;
use crate::simulator::Heap;

/// Engines that work in the background until an interrupt.
#[derive(Default)]
struct Engines {
    running: [Option<KernelId>; 8],
    steps: [u32; 8],
    batches: Option<u32>,
    /// Each kernel as it starts, and again as it ends.
    log: Vec<KernelId>,
    broken_kernel: Option<KernelId>,
}

impl Engines {
    fn interrupt(&mut self, ended: KernelRun) {
        let stream = ended.stream.index();
        assert_eq!((self.running[stream].take(), self.steps[stream]), (Some(ended.kernel), ended.step));
        self.log.push(ended.kernel);
    }
}

impl Driver for Engines {
    type Error = KernelId;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), KernelId> {
        assert_eq!(self.running[stream.index()].replace(kernel), None);
        self.log.push(kernel);
        if self.broken_kernel == Some(kernel) { Err(kernel) } else { Ok(()) }
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), KernelId>> {
        if self.running[stream.index()].is_some() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), KernelId> {
        self.steps[stream.index()] = step;
        Ok(())
    }

    fn has_ended(&mut self, stream: StreamId) -> Result<bool, KernelId> {
        Ok(self.batches.is_some_and(|batches| self.steps[stream.index()] >= batches))
    }
}

/// Returns the steps that ran, and checks that the simulator is left empty.
fn drive(
    sim: &mut Simulator<Action, impl Storage>,
    (graph, plan): (&OwnedGraph, &OwnedPlan),
    steps: u32,
    engines: &mut Engines,
    on_end: impl FnMut(&mut Engines, KernelRun),
) -> Result<u32, DriveError<KernelId>> {
    let mut flags = [const { Flag::new() }; 256];
    plan.with_verified(graph, |verified| {
        let mut executor = PipelinedExecutor::<8>::sized(verified, &mut flags).unwrap();
        executor.set_steps(steps);
        let outcome = sim.drive(&mut executor, engines, on_end);
        assert_eq!(sim.census(), Census::default());
        outcome.map(|()| executor.controls().limit())
    })
}

/// Two kernels side by side, of 10 and 30, and one of 5 after both.
fn fork() -> (OwnedGraph, OwnedPlan) {
    let mut graph = OwnedGraph::default();
    let (left, right) = (graph.feature(8), graph.feature(8));
    graph.kernel(10, on(0), &[], &[left]);
    graph.kernel(30, on(1), &[], &[right]);
    graph.kernel(5, on(0), &[left, right], &[]);
    let plan = graph.plan(2);
    (graph, plan)
}

#[test]
fn starts_and_ends_come_in_every_order_and_the_times_stay_the_same() {
    let (graph, plan) = fork();
    let run = |interleaving| {
        let (mut sim, mut engines) = (Simulator::<_, Fixed<8>>::new(interleaving), Engines::default());
        let mut times = [(0, 0); 3];
        let on_end = |engines: &mut Engines, ended: KernelRun| {
            times[ended.kernel.index()] = (ended.start, ended.finish);
            engines.interrupt(ended);
        };
        assert_eq!(drive(&mut sim, (&graph, &plan), 1, &mut engines, on_end), Ok(1));
        assert_eq!((times, sim.now()), ([(0, 10), (0, 30), (30, 35)], 35));
        (engines.log, sim.next_path().unwrap())
    };
    let paths = std::iter::successors(Some(run(Interleaving::Path(0))), |(_, next)| {
        next.map(|path| run(Interleaving::Path(path)))
    });
    let orders: Vec<_> = paths.map(|(order, _)| order).collect();
    let seeded: BTreeSet<_> = (0..200).map(|seed| run(Interleaving::Seed(seed)).0).collect();
    assert_eq!((orders.len(), BTreeSet::from_iter(orders)), (6, seeded));
    assert_eq!(run(Interleaving::Seed(5)), run(Interleaving::Seed(5)));
}

#[test]
fn random_loops_give_the_results_of_their_kernels_in_order() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (original, steps, batches) = (OwnedGraph::random_loop(rng, 12, 3), rng.u32(..6), rng.u32(..8));
        let (graph, origins) = original.adjusted();
        let plan = OwnedPlan::made_by(Planner::new(graph.graph(), 4).unwrap().sunk());
        let mut memory = Memory::new(graph.graph(), &origins, Some(&plan));
        let mut engines = Engines { batches: Some(batches), ..Engines::default() };
        let mut sim = Simulator::<_, Heap>::new(Interleaving::Seed(seed));
        let ran = drive(&mut sim, (&graph, &plan), steps, &mut engines, |engines, ended| {
            memory.compute(ended.step, ended.kernel);
            engines.interrupt(ended);
        });
        let expected = Memory::run_in_order(original.graph(), steps, batches);
        assert_eq!((ran.unwrap(), memory.results()), expected, "seed {seed}");
    }
}

/// A wait that took a later record than its own would make the times depend on the seed.
#[test]
fn pipelined_loops_do_too_in_fixed_memory_and_at_the_same_times_under_any_seed() {
    let cases = (0..400).map(random_case).filter(|(graph, plan, _)| plan.faults(graph).is_empty());
    for (graph, plan, mut rng) in cases {
        let origins = Vec::from_iter((0..graph.kernels.len() as u32).map(KernelId::new).map(Origin::Kernel));
        let [first, second] = [(); 2].map(|()| {
            let (mut memory, mut times) =
                (Memory::new(graph.graph(), &origins, Some(&plan)), BTreeSet::new());
            let mut sim = Simulator::<_, Fixed<32>>::new(Interleaving::Seed(rng.u64(..)));
            let ran = drive(&mut sim, (&graph, &plan), 40, &mut Engines::default(), |engines, ended| {
                memory.compute(ended.step, ended.kernel);
                times.insert((ended.step, ended.kernel, ended.start));
                engines.interrupt(ended);
            });
            assert_eq!((ran.unwrap(), memory.results()), Memory::run_in_order(graph.graph(), 40, 40));
            times
        });
        assert_eq!(first, second);
    }
}

#[test]
fn a_long_loop_fits_the_tables_of_one_step() {
    let (graph, _) = fork();
    let plan = OwnedPlan::made_by(Planner::new(graph.graph(), 2).unwrap().sunk());
    let mut sim = Simulator::<_, Fixed<8>>::new(Interleaving::Seed(1));
    assert_eq!(drive(&mut sim, (&graph, &plan), 5000, &mut Engines::default(), Engines::interrupt), Ok(5000));
    assert_eq!(sim.now(), 5000 * 35);

    let (mut flags, mut launches) = ([const { Flag::new() }; 8], 0);
    plan.with_verified(&graph, |verified| sim.replay(verified, 5000, &mut flags, |_| launches += 1)).unwrap();
    assert_eq!(launches, 5000 * 3);
}

#[test]
fn a_failure_a_lost_interrupt_and_a_full_table_are_each_named() {
    let ((graph, plan), right) = (fork(), KernelId::new(1));
    let mut sim = Simulator::<_, Fixed<8>>::new(Interleaving::Seed(0));
    let mut broken = Engines { broken_kernel: Some(right), ..Engines::default() };
    assert_eq!(
        drive(&mut sim, (&graph, &plan), 1, &mut broken, Engines::interrupt),
        Err(DriveError::Driver(right))
    );

    let lossy = |engines: &mut Engines, ended: KernelRun| {
        if ended.kernel != right {
            engines.interrupt(ended);
        }
    };
    let stalled = Err(DriveError::Stalled(StreamId::new(1)));
    assert_eq!(drive(&mut sim, (&graph, &plan), 1, &mut Engines::default(), lossy), stalled);

    let mut small = Simulator::<_, Fixed<2>>::new(Interleaving::Seed(0));
    let outcome = drive(&mut small, (&graph, &plan), 1, &mut Engines::default(), Engines::interrupt);
    assert!(matches!(outcome, Err(DriveError::Simulator(SimError::Full(_)))));
}
