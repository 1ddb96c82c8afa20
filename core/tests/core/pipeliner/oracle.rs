//! A plan's period and its lower bound, worked out with none of the planner's code.

use anabranch_core::*;

use crate::fixtures::OwnedGraph;

/// Times many passes, with each kernel taking its cost, and returns the mean time of the later ones. Their number is a
/// multiple of every short cycle in which the times may repeat.
pub fn simulated_period(graph: &OwnedGraph, streams: &[Vec<Action>]) -> f64 {
    const PASSES: usize = 420;
    let events = streams.iter().map(Vec::len).sum();
    let (mut clocks, mut records) = (vec![0u128; streams.len()], vec![Vec::new(); events]);
    let mut halfway = 0;
    for pass in 0..2 * PASSES {
        let mut rests: Vec<_> = streams.iter().map(Vec::as_slice).collect();
        while rests.iter().any(|rest| !rest.is_empty()) {
            for (rest, clock) in rests.iter_mut().zip(&mut clocks) {
                while let [action, later @ ..] = *rest {
                    match *action {
                        Action::Launch(kernel) => *clock += u128::from(graph.kernels[kernel.index()].cost()),
                        Action::Record(event) => records[event.index()].push(*clock),
                        Action::WaitBack { event, passes } if pass >= passes.into() => {
                            let Some(time) = records[event.index()].get(pass - usize::from(passes)) else {
                                break;
                            };
                            *clock = (time + u128::from(graph.wait_cost)).max(*clock);
                        }
                        _ => (),
                    }
                    *rest = later;
                }
            }
        }
        if pass + 1 == PASSES {
            halfway = clocks.iter().copied().max().unwrap();
        }
    }
    (clocks.iter().max().unwrap() - halfway) as f64 / PASSES as f64
}

/// The larger of the busiest engine's load and the longest cycle through state, for pinned kernels that use whole buffers.
pub fn lower_bound(graph: &OwnedGraph) -> f64 {
    let load =
        |engine| graph.kernels.iter().filter(move |kernel| kernel.streams().contains(StreamId::new(engine)));
    let busiest = (0..64).map(|engine| load(engine).map(|kernel| kernel.cost()).sum::<u64>()).max().unwrap();
    longest_cycle(graph).max(busiest as f64)
}

/// The greatest cost for each step among the cycles, which is the greatest mean diagonal among the max-plus powers of the
/// matrix of paths from one step to the next.
fn longest_cycle(graph: &OwnedGraph) -> f64 {
    let (kernels, tables) = (graph.kernels.len(), graph.graph());
    let accesses = |kernel: usize| tables.accesses(KernelId::new(kernel as u32));
    let mut edges = Vec::new();
    for (to, from) in (0..kernels).flat_map(|to| (0..kernels).map(move |from| (to, from))) {
        for (a, b) in accesses(from).iter().flat_map(|a| accesses(to).iter().map(move |b| (a, b))) {
            let is_state = graph.buffers[a.buffer().index()].kind() != BufferKind::Feature;
            if a.buffer() == b.buffer() && (a.is_write() || b.is_write()) && (from < to || is_state) {
                edges.push((from, to));
            }
        }
    }
    let mut longest = 0f64;
    for first in edges.iter().filter(|(from, to)| from >= to).map(|&(_, to)| to) {
        let (mut before, mut starts) = (vec![f64::MIN; kernels], vec![f64::MIN; kernels]);
        starts[first] = 0.0;
        for step in 0..=kernels {
            for &(from, to) in &edges {
                let start = if from < to { starts[from] } else { before[from] };
                starts[to] = starts[to].max(start + graph.kernels[from].cost() as f64);
            }
            longest = longest.max(starts[first] / step.max(1) as f64);
            before = std::mem::replace(&mut starts, vec![f64::MIN; kernels]);
        }
    }
    longest
}
