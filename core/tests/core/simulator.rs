//! The simulator, against plain reachability on random programs.

use std::collections::HashSet;

use anabranch_core::sim::{Census, Interleaving, SimError, Simulator, Use};
use anabranch_core::{Action, Fixed, Flag, List, Planner, Region, Storage};
use fastrand::Rng;

use crate::fixtures::*;

type Sim = Simulator<usize, Fixed<32>>;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    /// The first of four bytes in one buffer, and whether they are written.
    Launch(u64, bool),
    Record(usize),
    Wait(usize),
}

/// Operations on three streams, with their streams, labelled by position.
struct Program(Vec<(usize, Operation)>);

impl Program {
    fn random(rng: &mut Rng, len: usize, write_odds: f64) -> Self {
        let mut operation = || match rng.u8(..5) {
            0 | 1 => (rng.usize(..3), Operation::Launch(rng.u64(..8), rng.f64() < write_odds)),
            2 | 3 => (rng.usize(..3), Operation::Record(rng.usize(..2))),
            _ => (rng.usize(..3), Operation::Wait(rng.usize(..2))),
        };
        Self((0..len).map(|_| operation()).collect())
    }

    /// For each operation, the set of those before it; `None` if some can never run.
    fn order(&self) -> Option<Vec<u32>> {
        let mut before = vec![0u32; self.0.len()];
        for (at, &(stream, operation)) in self.0.iter().enumerate() {
            before[at] = (0..at).filter(|&other| self.0[other].0 == stream).map(|other| 1 << other).sum();
            if let Operation::Wait(event) = operation {
                let is_record = |other: &usize| self.0[*other].1 == Operation::Record(event);
                before[at] |= 1 << (0..at).rfind(is_record).or((at..self.0.len()).find(is_record))?;
            }
        }
        for via in 0..before.len() {
            let further = before[via];
            before.iter_mut().filter(|set| **set >> via & 1 == 1).for_each(|set| *set |= further);
        }
        before.iter().enumerate().all(|(at, set)| set >> at & 1 == 0).then_some(before)
    }

    fn races(&self, before: &[u32], a: usize, b: usize) -> bool {
        let (Operation::Launch(start, writes), Operation::Launch(other, other_writes)) =
            (self.0[a].1, self.0[b].1)
        else {
            return false;
        };
        let is_ordered = before[a] >> b & 1 == 1 || before[b] >> a & 1 == 1;
        a != b && !is_ordered && (writes || other_writes) && start.abs_diff(other) < 4
    }

    /// Each launch with the time that it ends, in the order of their turns.
    fn run(&self, sim: &mut Sim) -> Result<Vec<(usize, u64)>, SimError<usize>> {
        let streams = [sim.create_stream()?, sim.create_stream()?, sim.create_stream()?];
        let (events, buffer, mut turns) =
            ([sim.create_event()?, sim.create_event()?], sim.allocate(12)?, Vec::new());
        for (label, &(stream, operation)) in self.0.iter().enumerate() {
            match operation {
                Operation::Launch(start, is_write) => {
                    let declared =
                        (if is_write { Use::write } else { Use::read })(buffer, Region::new(start, 4));
                    sim.launch(streams[stream], label, 1 + start, [declared])?
                }
                Operation::Record(event) => sim.record(streams[stream], label, events[event])?,
                Operation::Wait(event) => sim.wait(streams[stream], label, events[event])?,
            }
            sim.drift(|turn| turns.push((turn.label, turn.finish)));
        }
        streams
            .into_iter()
            .try_for_each(|stream| sim.sync(stream, None, |turn| turns.push((turn.label, turn.finish))))?;
        turns.retain(|&(label, _)| matches!(self.0[label].1, Operation::Launch(..)));
        Ok(turns)
    }
}

#[test]
fn races_and_deadlocks_are_reported_exactly_when_there_are_some() {
    let mut outcomes = [0; 3];
    for seed in 0..20_000 {
        let program = Program::random(&mut Rng::with_seed(seed), 12, 0.3);
        let outcome = program.run(&mut Sim::new(Interleaving::Seed(seed)));
        let Some(before) = program.order() else {
            let is_wait = |label: usize| matches!(program.0[label].1, Operation::Wait(_));
            match outcome.unwrap_err() {
                SimError::Deadlock { wait, record, blocker } => {
                    assert!(
                        is_wait(wait)
                            && is_wait(blocker)
                            && blocker < record
                            && program.0[blocker].0 == program.0[record].0
                    )
                }
                SimError::NeverRecorded { wait } => assert!(is_wait(wait)),
                other => assert!(matches!(other, SimError::Race { .. }), "seed {seed}: {other}"),
            }
            outcomes[0] += 1;
            continue;
        };
        match outcome {
            Err(SimError::Race { first, second, .. }) => {
                assert!(program.races(&before, first, second), "seed {seed}")
            }
            Err(other) => panic!("seed {seed}: {other}"),
            Ok(_) => assert!(!(0..12).any(|a| (0..12).any(|b| program.races(&before, a, b))), "seed {seed}"),
        }
        outcomes[1 + usize::from(outcome.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 2_000), "{outcomes:?}");
}

fn count_orders(before: &[u32], left: u32) -> usize {
    let ready = (0..before.len()).filter(|&at| left >> at & 1 == 1 && before[at] & left == 0);
    ready.map(|at| count_orders(before, left & !(1 << at))).sum::<usize>().max(1)
}

#[test]
fn paths_give_each_legal_order_once_and_seeds_replay_one_of_them() {
    for seed in 0..300 {
        let program = Program::random(&mut Rng::with_seed(seed), 12, 0.0);
        let Some(before) = program.order() else { continue };
        let (mut orders, mut next) = (HashSet::new(), Some(0));
        while let Some(path) = next {
            let mut sim = Sim::new(Interleaving::Path(path));
            assert!(orders.insert(program.run(&mut sim).unwrap()), "seed {seed}");
            next = sim.next_path().unwrap();
        }
        let launches =
            (0..12).filter(|&at| matches!(program.0[at].1, Operation::Launch(..))).map(|at| 1 << at).sum();
        assert_eq!(orders.len(), count_orders(&before, launches), "seed {seed}");

        // The times are part of each order, so they too are the same under a seed.
        let seeded = [(); 2].map(|()| program.run(&mut Sim::new(Interleaving::Seed(seed))).unwrap());
        assert!(seeded[0] == seeded[1] && orders.contains(&seeded[0]), "seed {seed}");
    }
}

#[test]
fn seeds_reach_every_order_of_a_small_program() {
    let program = Program([0, 0, 1, 1, 2].map(|stream| (stream, Operation::Launch(0, false))).to_vec());
    let orders: HashSet<_> =
        (0..3_000).map(|seed| program.run(&mut Sim::new(Interleaving::Seed(seed))).unwrap()).collect();
    assert_eq!(orders.len(), 30);
}

#[test]
fn a_program_with_too_many_choices_says_so() {
    let mut sim = Simulator::<u8, Fixed<2>>::new(Interleaving::Path(0));
    let streams = [sim.create_stream().unwrap(), sim.create_stream().unwrap()];
    for _ in 0..130 {
        streams.iter().for_each(|&stream| sim.launch(stream, 0, 1, []).unwrap());
        streams.iter().for_each(|&stream| sim.sync(stream, None, |_| ()).unwrap());
    }
    assert!(sim.next_path().is_err());
}

#[test]
fn the_clock_moves_only_while_the_host_waits() -> Result<(), SimError<usize>> {
    let mut sim = Sim::new(Interleaving::Seed(0));
    let (slow, fast, event) = (sim.create_stream()?, sim.create_stream()?, sim.create_event()?);
    sim.launch(slow, 0, 100, [])?;
    sim.record(slow, 1, event)?;
    sim.launch(fast, 2, 30, [])?;
    sim.wait(fast, 3, event)?;
    sim.launch(fast, 4, 5, [])?;
    assert_eq!((sim.now(), sim.sync(fast, Some(104), |_| ()), sim.now()), (0, Err(SimError::Timeout), 104));
    assert_eq!((sim.sync(fast, Some(1), |_| ()), sim.now()), (Ok(()), 105));
    assert_eq!(sim.query(event, |_| ()), Ok(Some(100)));
    Ok(())
}

#[test]
fn polling_for_what_cannot_come_is_a_deadlock() -> Result<(), SimError<usize>> {
    let mut sim = Sim::new(Interleaving::Seed(0));
    let (stream, event) = (sim.create_stream()?, sim.create_event()?);
    sim.wait(stream, 7, event)?;
    let error = std::iter::repeat_with(|| sim.query(stream, |_| ())).take(200_000).find_map(Result::err);
    assert_eq!(error, Some(SimError::NeverRecorded { wait: 7 }));
    Ok(())
}

#[test]
fn the_host_may_use_a_buffer_only_once_it_knows_the_streams_are_done() -> Result<(), SimError<usize>> {
    let mut sim = Sim::new(Interleaving::Path(0));
    let (first, second, buffer) = (sim.create_stream()?, sim.create_stream()?, sim.allocate(4)?);
    let write = Use::write(buffer, Region::new(0, 4));
    assert_eq!(
        sim.launch(first, 0, 1, [Use::read(buffer, Region::new(1, 4))]),
        Err(SimError::OutOfBounds { end: 5, bytes: 4 })
    );
    sim.launch(first, 1, 1, [write])?;
    assert_eq!([sim.free(buffer), sim.touch(2, write)], [Err(SimError::InUse), Err(SimError::InUse)]);
    sim.sync(first, None, |_| ())?;
    sim.touch(3, write)?;

    // This path happens to finish the write, but the host has waited only for the other stream.
    sim.launch(first, 4, 1, [write])?;
    sim.launch(second, 5, 1, [])?;
    sim.sync(second, None, |_| ())?;
    assert_eq!(sim.touch(6, write), Err(SimError::Race { first: 4, second: 6, buffer }));
    Ok(())
}

/// A whole plan's operations are too many for the stack.
pub struct Heap;

pub struct HeapList<T>(Vec<T>);

impl Storage for Heap {
    type List<T> = HeapList<T>;
}

impl<T> List<T> for HeapList<T> {
    const EMPTY: Self = Self(Vec::new());
    const CAPACITY: usize = usize::MAX;

    fn try_push(&mut self, item: T) -> Result<(), T> {
        self.0.push(item);
        Ok(())
    }
}

impl<T> std::ops::Deref for HeapList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> std::ops::DerefMut for HeapList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

fn replay(
    graph: &OwnedGraph,
    plan: &OwnedPlan,
    sim: &mut Simulator<Action, Heap>,
) -> Result<usize, SimError<Action>> {
    let (mut flags, mut launched) = ([const { Flag::new() }; 64], 0);
    plan.with_verified(graph, |verified| sim.replay(verified, 1, &mut flags, |_| launched += 1))
        .map(|()| launched)
}

#[test]
fn verified_plans_replay_with_no_race_in_the_predicted_time() {
    for seed in 0..500 {
        let graph = OwnedGraph { wait_cost: 0, ..OwnedGraph::random(&mut Rng::with_seed(seed), 25, 4) };
        let plan = OwnedPlan::made_by(Planner::new(graph.graph(), 4).unwrap().wait_to_save(0));
        let mut sim = Simulator::new(Interleaving::Seed(seed));
        assert_eq!(
            (replay(&graph, &plan, &mut sim), sim.census()),
            (Ok(25), Census::default()),
            "seed {seed}"
        );
        assert!((1..=plan.makespan).contains(&sim.now()), "seed {seed}");
    }
}

#[test]
fn a_replay_leaves_nothing_behind_whichever_call_fails() {
    let graph = OwnedGraph::random(&mut Rng::with_seed(3), 25, 4);
    let (plan, mut clean) = (graph.plan(4), Simulator::new(Interleaving::Seed(0)));
    replay(&graph, &plan, &mut clean).unwrap();
    for call in 0..clean.calls() {
        let [mut failing, mut lost] = [(); 2].map(|()| Simulator::new(Interleaving::Seed(call)));
        failing.fail_call(call);
        lost.lose_device_at(call);
        assert_eq!(replay(&graph, &plan, &mut failing), Err(SimError::Injected { call }));
        assert_eq!(replay(&graph, &plan, &mut lost), Err(SimError::Lost));
        assert_eq!([failing.census(), lost.census()], [Census::default(); 2]);
    }
}
