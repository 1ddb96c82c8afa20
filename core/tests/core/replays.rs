//! Random graphs, adjusted, planned, verified and replayed on the simulator, against their kernels run in order.
//! `ANABRANCH_CASES` sets how many.

use std::task::Poll;
use std::{mem, panic};

use anabranch_core::sim::{self, Interleaving, SimError, Simulator, Use};
use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;
use crate::memory::Memory;
use crate::simulator::Heap;

/// A command and its step.
type Label = (Action, u32);

#[derive(Debug, PartialEq)]
enum Failure {
    Simulator(SimError<Label>),
    Deadlock,
    WrongResults,
}

/// What the device does wrong, to show that each check can fail.
#[derive(Clone, Copy, Default)]
struct Flaws {
    drops_a_wait: bool,
    hides_accesses: bool,
}

/// Unlike [`Simulator::replay`], its data can end, and it is often busy. So the commands are issued in many orders,
/// and a wait that can take the wrong record sometimes does.
struct Device<'a> {
    verified: Verified<'a>,
    sim: Simulator<Label, Heap>,
    streams: Vec<Handle<sim::Stream>>,
    events: Vec<Handle<sim::Event>>,
    /// For each buffer, the allocation that holds it and its offset there.
    places: Vec<(Handle<sim::Buffer>, u64)>,
    steps: Vec<u32>,
    batches: u32,
    was_busy: bool,
    flaws: Flaws,
    rng: Rng,
}

impl<'a> Device<'a> {
    fn new(verified: Verified<'a>, batches: u32, flaws: Flaws, mut rng: Rng) -> Self {
        let (plan, mut sim) = (verified.plan(), Simulator::new(Interleaving::Seed(rng.u64(..))));
        let streams = (0..plan.streams()).map(|_| sim.create_stream().unwrap()).collect();
        let events = (0..plan.events()).map(|_| sim.create_event().unwrap()).collect();
        let arena = sim.allocate(plan.arena_bytes()).unwrap();
        let place = |(buffer, &offset): (&Buffer, &u64)| match buffer.kind() {
            BufferKind::Feature => (arena, offset),
            _ => (sim.allocate(buffer.bytes()).unwrap(), 0),
        };
        let places = verified.graph().buffers().iter().zip(plan.offsets()).map(place).collect();
        let steps = vec![0; plan.streams()];
        Self { verified, sim, streams, events, places, steps, batches, was_busy: false, flaws, rng }
    }

    /// Returns how many steps ran.
    fn run(mut self, steps: u32, memory: &mut Memory<'_>) -> Result<u32, Failure> {
        let mut compute = |turn: sim::Turn<Label>| {
            if let (Action::Launch(kernel), step) = turn.label {
                memory.compute(step, kernel);
            }
        };
        let mut flags: Vec<_> = self.events.iter().map(|_| Flag::new()).collect();
        let mut executor = Executor::new(self.verified, &mut flags).unwrap();
        executor.set_steps(steps);
        while executor.poll(&mut self).map_err(Failure::Simulator)?.is_pending() {
            if !mem::take(&mut self.was_busy) {
                return Err(Failure::Deadlock);
            }
            self.sim.drift(&mut compute);
        }
        for stream in self.streams {
            self.sim.sync(stream, None, &mut compute).map_err(Failure::Simulator)?;
        }
        Ok(executor.controls().limit())
    }
}

impl Driver for Device<'_> {
    type Error = SimError<Label>;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), Self::Error> {
        let (graph, at) = (self.verified.graph(), stream.index());
        let locate = |access: &Access| {
            let ((buffer, offset), part) = (self.places[access.buffer().index()], access.region());
            let region = Region::strided(offset + part.start(), part.bytes(), part.stride(), part.count());
            if access.is_write() { Use::write(buffer, region) } else { Use::read(buffer, region) }
        };
        let uses = graph.accesses(kernel).iter().filter(|_| !self.flaws.hides_accesses).map(locate);
        let cost = graph.kernels()[kernel.index()].cost();
        self.sim.launch(self.streams[at], (Action::Launch(kernel), self.steps[at]), cost, uses)
    }

    fn poll(&mut self, _: StreamId) -> Poll<Result<(), Self::Error>> {
        let is_busy = self.rng.u8(..3) == 0;
        self.was_busy |= is_busy;
        if is_busy { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        let at = stream.index();
        self.sim.record(self.streams[at], (Action::Record(event), self.steps[at]), self.events[event.index()])
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
        if mem::take(&mut self.flaws.drops_a_wait) {
            return Ok(());
        }
        let at = stream.index();
        self.sim.wait(self.streams[at], (Action::Wait(event), self.steps[at]), self.events[event.index()])
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), Self::Error> {
        self.steps[stream.index()] = step;
        Ok(())
    }

    fn has_ended(&mut self, stream: StreamId) -> Result<bool, Self::Error> {
        Ok(self.steps[stream.index()] >= self.batches)
    }
}

/// What the cases must often be, in the order of [`run_case`]'s answer.
const TRAITS: [&str; 5] = ["has waits", "reuses an event", "prefetches", "ends early", "has a memory limit"];

fn run_case(seed: u64, flaws: Flaws) -> Result<[bool; TRAITS.len()], Failure> {
    let mut rng = Rng::with_seed(seed);
    let (kernels, pinned, is_sunk) = (rng.usize(..=24), rng.usize(1..=4), rng.u8(..3) == 0);
    let graph =
        (if is_sunk { OwnedGraph::random_loop } else { OwnedGraph::random })(&mut rng, kernels, pinned);
    let (adjusted, origins) = graph.adjusted();

    let needed = graph.kernels.iter().map(|kernel| kernel.streams().iter().next().unwrap().index() + 1);
    let streams = needed.fold(rng.usize(1..=6), usize::max);
    let saving = rng.choice([0, 128, u64::MAX]).unwrap();
    let planner = Planner::new(adjusted.graph(), streams).unwrap().wait_to_save(saving);
    let planner = if is_sunk { planner.sunk() } else { planner };
    let mut plan = OwnedPlan::made_by(planner);
    let is_limited = rng.u8(..4) == 0;
    if is_limited {
        plan = OwnedPlan::squeezed(planner, rng.u64(plan.arena_bytes / 2..=plan.arena_bytes));
    }
    assert!(plan.streams.len() <= streams);

    let (steps, batches) = (if is_sunk { rng.u32(..=4) } else { 1 }, rng.u32(..=5));
    let mut memory = Memory::new(adjusted.graph(), &origins, Some(&plan));
    let done = plan.with_verified(&adjusted, |verified| {
        Device::new(verified, batches, flaws, rng).run(steps, &mut memory)
    })?;
    if (done, memory.results()) != Memory::run_in_order(graph.graph(), steps, batches) {
        return Err(Failure::WrongResults);
    }
    let prefetches = plan.streams.iter().skip(1).flatten().any(|&action| action == Action::EndOfSequence);
    Ok([plan.waits() > 0, plan.events() < plan.waits(), prefetches, done < steps, is_limited])
}

#[test]
fn every_replay_gives_the_results_of_the_graphs_order_with_no_race_or_deadlock() {
    let cases = cases(5_000);
    let mut counts = TRAITS.map(|name| (name, 0));
    for seed in 0..cases {
        let traits = panic::catch_unwind(|| run_case(seed, Flaws::default()).unwrap())
            .unwrap_or_else(|_| panic!("seed {seed} failed"));
        counts.iter_mut().zip(traits).for_each(|((_, count), has)| *count += u64::from(has));
    }
    println!("{cases} cases: {counts:?}");
    assert!(counts.iter().all(|&(_, count)| count >= cases / 50), "the sample is lopsided");
}

#[test]
fn a_dropped_wait_shows_as_a_race_and_in_the_results() {
    let failures = |hides_accesses| {
        (0..500).filter_map(move |seed| run_case(seed, Flaws { drops_a_wait: true, hides_accesses }).err())
    };
    let races =
        failures(false).filter(|failure| matches!(failure, Failure::Simulator(SimError::Race { .. })));
    let wrong = failures(true).filter(|failure| *failure == Failure::WrongResults);
    let (races, wrong) = (races.count(), wrong.count());
    assert!(races > 200 && wrong > 70, "{races} races, {wrong} wrong results");
}
