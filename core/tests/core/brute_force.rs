//! Decides safety by running every interleaving, with byte sets in place of clocks and interval logic.

use std::collections::{BTreeSet, HashMap, HashSet};

use anabranch_core::*;

use crate::fixtures::{OwnedGraph, OwnedPlan};

type Point = (usize, usize);

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    next: Vec<usize>,
    /// For each raised event, the record that raised it.
    raised: Vec<Option<Point>>,
}

fn bytes_of(access: &Access) -> BTreeSet<u64> {
    let region = access.region();
    let rows = (0..region.count()).map(|row| region.start() + row * region.stride());
    rows.flat_map(|start| start..start + region.bytes()).collect()
}

/// The pairs `(a, b)` for which some interleaving runs `a` no later than `b`; `None` if one deadlocks or
/// misuses an event.
fn possible_orders(plan: &OwnedPlan) -> Option<HashSet<(KernelId, KernelId)>> {
    let start = State { next: vec![0; plan.streams.len()], raised: vec![None; plan.events()] };
    let (mut seen, mut pending) = (HashSet::from([start.clone()]), vec![start]);
    let (mut taken, mut orders) = (HashMap::new(), HashSet::new());
    while let Some(state) = pending.pop() {
        let mut can_move = false;
        for (stream, &position) in state.next.iter().enumerate() {
            let mut after = state.clone();
            after.next[stream] += 1;
            match plan.streams[stream].get(position) {
                Some(&Action::Launch(kernel)) => {
                    for done in
                        plan.streams.iter().zip(&after.next).flat_map(|(actions, &next)| &actions[..next])
                    {
                        if let &Action::Launch(earlier) = done {
                            orders.insert((earlier, kernel));
                        }
                    }
                }
                Some(Action::Record(event)) => {
                    after.raised[event.index()].replace((stream, position)).is_none().then_some(())?;
                }
                Some(Action::Wait(event)) if state.raised[event.index()].is_some() => {
                    let record = after.raised[event.index()].take();
                    (*taken.entry((stream, position)).or_insert(record) == record).then_some(())?;
                }
                _ => continue,
            }
            can_move = true;
            if seen.insert(after.clone()) {
                pending.push(after);
            }
        }
        let has_ended = state.next.iter().zip(&plan.streams).all(|(&next, actions)| next == actions.len());
        (can_move || (has_ended && state.raised.iter().all(Option::is_none))).then_some(())?;
    }
    Some(orders)
}

/// For a plan that launches each kernel once, with valid pins and offsets, of a graph that writes before it reads.
pub fn is_safe(owned: &OwnedGraph, plan: &OwnedPlan) -> bool {
    let Some(orders) = possible_orders(plan) else { return false };
    let graph = owned.graph();
    let kernels = (0..owned.kernels.len() as u32).map(KernelId::new);
    let uses: Vec<_> =
        kernels.flat_map(|k| graph.accesses(k).iter().map(move |a| (k, *a, bytes_of(a)))).collect();
    let has_race = uses.iter().any(|(first, a, a_bytes)| {
        uses.iter().filter(|(second, b, _)| first < second && a.buffer() == b.buffer()).any(
            |(second, b, b_bytes)| {
                (a.is_write() || b.is_write())
                    && !a_bytes.is_disjoint(b_bytes)
                    && orders.contains(&(*second, *first))
            },
        )
    });

    let users =
        |buffer| uses.iter().filter(move |(_, a, bytes)| a.buffer().index() == buffer && !bytes.is_empty());
    let always_before =
        |a, b| users(a).all(|(first, ..)| users(b).all(|(second, ..)| !orders.contains(&(*second, *first))));
    let features =
        || (0..owned.buffers.len()).filter(|&buffer| owned.buffers[buffer].kind() == BufferKind::Feature);
    let end = |buffer: usize| plan.offsets[buffer] + owned.buffers[buffer].bytes();
    let has_clash = features().any(|a| {
        let mut overlapping =
            features().filter(|&b| a < b && plan.offsets[a] < end(b) && plan.offsets[b] < end(a));
        overlapping.any(|b| !always_before(a, b) && !always_before(b, a))
    });
    !has_race && !has_clash
}
