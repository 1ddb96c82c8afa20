//! Small pipelined loops, scheduled at random with no planner, and then mutated.

use anabranch_core::*;
use fastrand::Rng;

use super::{back, conflicts};
use crate::fixtures::*;

/// Two to five kernels that use halves of a few small buffers. The first, or the first two, may be fetches.
pub fn graph(rng: &mut Rng) -> OwnedGraph {
    let mut graph = OwnedGraph::default();
    let mut written = vec![graph.buffer(BufferKind::Parameter, 2)];
    let fetches = rng.choice([0, 1, 1, 1, 2]).unwrap();
    let part = |rng: &mut Rng| {
        rng.choice([(0, 2), (0, 2), (0, 1), (1, 1)]).map(|(at, n)| Region::new(at, n)).unwrap()
    };
    for number in 0..rng.usize(2..=5) {
        let mut accesses = Vec::new();
        let any = |rng: &mut Rng| written[rng.usize(..written.len()).max(rng.usize(..written.len()))];
        if number >= fetches || rng.u8(..8) == 0 {
            accesses.extend((0..rng.usize(..3)).map(|_| Access::read(any(rng), part(rng))));
        }
        match rng.u8(..6) {
            0 => accesses.push(Access::write(any(rng), part(rng))),
            1 => (),
            _ => {
                written.push(graph.feature(2));
                accesses.push(Access::write(written[written.len() - 1], part(rng)));
            }
        }
        graph.kernel_with(1, StreamSet::ALL, &accesses);
        if number < fetches {
            graph.kernels[number] = graph.kernels[number].with_role(KernelRole::Fetch);
        }
    }
    graph
}

/// A kernel's stream, and its stage and place in a pass.
#[derive(Clone, Copy)]
struct Slot {
    stream: usize,
    stage: i32,
    place: u32,
}

/// A modulo schedule whose waits are most often enough. Its features rotate, share or do neither, at random.
pub fn plan(rng: &mut Rng, graph: &OwnedGraph) -> OwnedPlan {
    let (streams, in_flight) = (rng.usize(1..=3).max(rng.usize(1..=3)), rng.u32(1..=3));
    let mut times: Vec<_> = graph.kernels.iter().map(|_| rng.u32(..8 * in_flight)).collect();
    times.sort();
    let slots: Vec<_> = times
        .iter()
        .map(|time| Slot { stream: rng.usize(..streams), stage: (time / 8) as i32, place: time % 8 })
        .collect();
    let mut plan = OwnedPlan { streams: vec![Vec::new(); streams], ..OwnedPlan::default() };
    for buffer in &graph.buffers {
        let copies = if buffer.kind() == BufferKind::Feature && rng.bool() {
            rng.u32(1..=in_flight + 1).min(3)
        } else {
            1
        };
        let earlier = rng.usize(..=plan.copies.len());
        let shares = copies == 1 && plan.copies.get(earlier) == Some(&1) && rng.bool();
        plan.offsets.push(if shares { plan.offsets[earlier] } else { plan.arena_bytes });
        plan.copies.push(copies as u8);
        plan.arena_bytes += 64 * u64::from(copies);
    }
    let mut in_pass: Vec<_> = (0..slots.len()).collect();
    in_pass.sort_by_key(|&kernel| slots[kernel].place);
    for kernel in in_pass {
        let mut actions = waits(graph.graph(), &plan, &slots, kernel, in_flight);
        let (Slot { stream, stage, .. }, event) = (slots[kernel], kernel as u32);
        let stage = Action::Stage(stage as u32);
        let latest = plan.streams[stream].iter().rfind(|action| matches!(action, Action::Stage(_)));
        actions.extend((latest != Some(&stage) || rng.bool()).then_some(stage));
        actions.push(launch(KernelId::new(event)));
        actions.extend((graph.kernels[kernel].role() == KernelRole::Fetch).then_some(Action::EndOfSequence));
        plan.streams[stream].extend(actions.into_iter().chain([record(event)]));
    }
    for actions in plan.streams.iter_mut().filter(|actions| !actions.is_empty()) {
        actions.push(Action::Repeat(in_flight));
    }
    plan
}

/// For each other stream, a wait for the latest launch there that `kernel` must follow.
fn waits(graph: Graph<'_>, plan: &OwnedPlan, slots: &[Slot], kernel: usize, in_flight: u32) -> Vec<Action> {
    let is_fetch = |kernel: usize| graph.kernels()[kernel].role() == KernelRole::Fetch;
    let passes_behind = |other: usize| {
        let of_data = conflicts(graph, other, kernel)
            .map(|buffer| if other < kernel { 0 } else { plan.copies[buffer.index()].into() });
        let of_end = is_fetch(other).then_some(u32::from(is_fetch(kernel)));
        let steps = of_data.chain(of_end).fold(in_flight, u32::min);
        steps as i32 + slots[kernel].stage - slots[other].stage
    };
    let latest_on = |stream| {
        let others = (0..slots.len()).filter(|&other| slots[other].stream == stream);
        others.max_by_key(|&other| (-passes_behind(other), slots[other].place))
    };
    let others =
        (0..plan.streams.len()).filter(|&stream| stream != slots[kernel].stream).filter_map(latest_on);
    others.map(|other| back(other as u32, passes_behind(other).clamp(0, 4) as u8)).collect()
}

/// Changes, moves or drops one command, or changes one buffer's place or copies.
pub fn mutate(rng: &mut Rng, plan: &mut OwnedPlan) {
    let (buffer, other) = (rng.usize(..plan.offsets.len()), rng.usize(..plan.offsets.len()));
    let stream = rng.usize(..plan.streams.len());
    let actions = &mut plan.streams[stream];
    match (rng.u8(..10), actions.len()) {
        (0, _) => plan.offsets[buffer] = plan.offsets[other],
        (1, _) | (_, 0..2) => plan.copies[buffer] = plan.copies[buffer].saturating_sub(1).max(1),
        (2..5, len) => {
            let moved = actions.remove(rng.usize(..len - 1));
            actions.insert(rng.usize(..len - 1), moved);
        }
        (_, len) => {
            let at = rng.usize(..len);
            match actions[at] {
                Action::WaitBack { .. } | Action::Stage(_) | Action::Record(_) if rng.u8(..4) == 0 => {
                    _ = actions.remove(at)
                }
                Action::WaitBack { passes, .. } if rng.u8(..4) == 0 => {
                    actions[at] = back(rng.u32(..4), passes)
                }
                Action::WaitBack { event, .. } => {
                    actions[at] = Action::WaitBack { event, passes: rng.u8(..=4) }
                }
                Action::Stage(_) => actions[at] = Action::Stage(rng.u32(..3)),
                Action::Repeat(_) => {
                    let repeat = Action::Repeat(rng.u32(1..=3));
                    plan.streams
                        .iter_mut()
                        .filter_map(|actions| actions.last_mut())
                        .for_each(|last| *last = repeat);
                }
                _ => (),
            }
        }
    }
}
