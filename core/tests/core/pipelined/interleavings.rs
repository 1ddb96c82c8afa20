//! Decides whether a pipelined plan is safe by running every interleaving of some steps, with no clocks.

use std::collections::HashSet;

use anabranch_core::*;

use super::conflicts;
use crate::fixtures::OwnedPlan;

const STREAMS: usize = 3;

/// It takes one step more than can be in flight for every pair of steps that can overlap to occur.
const STEPS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    /// For each stream, how many commands it has run in all its passes.
    done: [u8; STREAMS],
    /// The step that its launches belong to, unless they are skipped.
    step: [Option<u8>; STREAMS],
    has_ended: [bool; STREAMS],
    limit: u8,
}

/// A fetch, and the step in which it finds no batch.
type End = Option<(KernelId, u8)>;

/// A kernel and a step.
type Launch = (usize, usize);

/// A launch's stream, its count of commands there, and the least count of each stream at which it has run.
type Seen = (usize, u8, [u8; STREAMS]);

struct Explorer<'a> {
    graph: Graph<'a>,
    plan: &'a OwnedPlan,
    end: End,
    /// By kernel and step.
    launches: Vec<[Option<Seen>; STEPS]>,
}

impl<'a> Explorer<'a> {
    /// `None` if some interleaving deadlocks, or runs other steps than those that have data.
    fn run(graph: Graph<'a>, plan: &'a OwnedPlan, end: End) -> Option<Self> {
        let mut explorer = Self { graph, plan, end, launches: vec![[None; STEPS]; graph.kernels().len()] };
        let has_ended = std::array::from_fn(|stream| plan.streams.get(stream).is_none_or(Vec::is_empty));
        let start = State { done: [0; STREAMS], step: [None; STREAMS], has_ended, limit: STEPS as u8 };
        let (mut seen, mut pending) = (HashSet::from([start]), vec![start]);
        while let Some(state) = pending.pop() {
            let mut can_move = false;
            for stream in 0..STREAMS {
                if !explorer.is_ready(&state, stream) {
                    continue;
                }
                can_move = true;
                let mut after = explorer.execute(state, stream)?;
                explorer.signal(&mut after);
                pending.extend(seen.insert(after).then_some(after));
            }
            (can_move || explorer.has_drained(&state)).then_some(())?;
        }
        Some(explorer)
    }

    /// The stream's pass, and its next command.
    fn next(&self, state: &State, stream: usize) -> (usize, Action) {
        let (actions, done) = (&self.plan.streams[stream], usize::from(state.done[stream]));
        (done / actions.len(), actions[done % actions.len()])
    }

    fn is_ready(&self, state: &State, stream: usize) -> bool {
        if state.has_ended[stream] {
            return false;
        }
        let (pass, Action::WaitBack { event, passes }) = self.next(state, stream) else { return true };
        pass.checked_sub(passes.into()).is_none_or(|pass| {
            self.plan.streams.iter().zip(state.done).any(|(actions, done)| {
                let record = actions.iter().position(|&action| action == Action::Record(event));
                record.is_some_and(|at| pass * actions.len() + at < done.into())
            })
        })
    }

    /// Makes every record and wait that can be made. Making one sooner only ever allows more interleavings of the rest.
    fn signal(&self, state: &mut State) {
        let is_signal = |state: &State, stream| {
            self.is_ready(state, stream)
                && matches!(self.next(state, stream).1, Action::Record(_) | Action::WaitBack { .. })
        };
        while let Some(stream) = (0..STREAMS).find(|&stream| is_signal(state, stream)) {
            state.done[stream] += 1;
        }
    }

    fn batches(&self) -> u8 {
        self.end.map_or(STEPS as u8, |(_, step)| step)
    }

    fn execute(&mut self, mut state: State, stream: usize) -> Option<State> {
        let ((pass, action), actions) = (self.next(&state, stream), &self.plan.streams[stream]);
        let at = usize::from(state.done[stream]) % actions.len();
        match (action, state.step[stream]) {
            (Action::Stage(stage), _) => {
                let step = (pass as u8).checked_sub(stage as u8).filter(|&step| step < state.limit);
                // Only a stage that has a fetch to offer may enter the step that lacks a batch.
                let own = actions[at + 1..].iter().take_while(|action| !matches!(action, Action::Stage(_)));
                let fetches = own.into_iter().any(|&action| action == Action::EndOfSequence);
                step.is_none_or(|step| step < self.batches() + u8::from(fetches)).then_some(())?;
                state.step[stream] = step;
            }
            (Action::Launch(kernel), Some(step)) => {
                (step < self.batches() || self.graph.kernels()[kernel.index()].role() == KernelRole::Fetch)
                    .then_some(())?;
                let seen = &mut self.launches[kernel.index()][usize::from(step)];
                let (.., least) = seen.get_or_insert((stream, state.done[stream], state.done));
                *least = std::array::from_fn(|other| least[other].min(state.done[other]));
            }
            (Action::EndOfSequence, Some(step))
                if self
                    .end
                    .is_some_and(|(fetch, end)| end == step && actions[at - 1] == Action::Launch(fetch)) =>
            {
                (state.limit, state.step[stream]) = (step, None);
            }
            (Action::Repeat(in_flight), _) => {
                state.has_ended[stream] = pass + 1 >= usize::from(state.limit) + in_flight as usize;
                state.step[stream] = None;
            }
            _ => (),
        }
        state.done[stream] += 1;
        Some(state)
    }

    /// Whether every stream has ended, after just the passes that the batches take.
    fn has_drained(&self, state: &State) -> bool {
        let passes = usize::from(self.batches()) + self.in_flight();
        let is_exact = |(actions, done): (&Vec<_>, u8)| usize::from(done) == passes * actions.len();
        state.has_ended == [true; STREAMS] && self.plan.streams.iter().zip(state.done).all(is_exact)
    }

    fn in_flight(&self) -> usize {
        let Some(&Action::Repeat(steps)) = self.plan.streams.iter().flatten().last() else { unreachable!() };
        steps as usize
    }

    /// Whether every interleaving that runs both has run `first` before `second`.
    fn is_before(&self, first: Launch, second: Launch) -> bool {
        let pair = self.launches[first.0][first.1].zip(self.launches[second.0][second.1]);
        pair.is_none_or(|((stream, at, _), (.., least))| at < least[stream])
    }

    /// Whether launches that conflict, or are too many steps apart to overlap, run in the order of the steps.
    fn keeps_order(&self) -> bool {
        let kernels = 0..self.graph.kernels().len();
        kernels.clone().flat_map(|a| kernels.clone().map(move |b| (a, b))).all(|(a, b)| {
            let copies: Vec<_> =
                conflicts(self.graph, a, b).map(|buffer| self.plan.copies[buffer.index()]).collect();
            let matters = |apart: usize| {
                apart >= self.in_flight() || copies.iter().any(|&copies| apart.is_multiple_of(copies.into()))
            };
            (0..STEPS).all(|s| {
                (s + usize::from(a >= b)..STEPS).all(|t| !matters(t - s) || self.is_before((a, s), (b, t)))
            })
        })
    }

    /// Whether two features at one offset are never in use together, in whatever steps.
    fn keeps_apart(&self) -> bool {
        let graph = self.graph;
        let uses = |buffer| {
            let is_user = move |&k: &usize| {
                graph.accesses(KernelId::new(k as u32)).iter().any(|a| a.buffer().index() == buffer)
            };
            (0..graph.kernels().len()).filter(is_user)
        };
        let is_before = |(a, s), (b, t)| uses(a).all(|x| uses(b).all(|y| self.is_before((x, s), (y, t))));
        let features =
            (0..graph.buffers().len()).filter(|&b| graph.buffers()[b].kind() == BufferKind::Feature);
        let instances = || features.clone().flat_map(|buffer| (0..STEPS).map(move |step| (buffer, step)));
        instances().all(|a| {
            let mut others =
                instances().filter(|b| a.0 < b.0 && self.plan.offsets[a.0] == self.plan.offsets[b.0]);
            others.all(|b| is_before(a, b) || is_before(b, a))
        })
    }
}

/// For a well-formed plan, whose rings share nothing. Each fetch in turn finds no batch in step `end`, and then none does.
pub fn is_safe(graph: Graph<'_>, plan: &OwnedPlan, end: u8) -> bool {
    let fetches =
        (0..graph.kernels().len()).filter(|&kernel| graph.kernels()[kernel].role() == KernelRole::Fetch);
    fetches.map(|fetch| Some((KernelId::new(fetch as u32), end))).chain([None]).all(|end| {
        Explorer::run(graph, plan, end)
            .is_some_and(|explorer| explorer.keeps_order() && explorer.keeps_apart())
    })
}
