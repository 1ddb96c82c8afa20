//! Places the features of a loop whose steps overlap.
//!
//! A buffer that rotates has its bytes to itself. Any other is alive for an arc of the period, and may share bytes with
//! those whose arcs it does not meet. The waits that hand bytes over are then predicted never to stall.

use bytemuck::{Pod, Zeroable};

use super::groups::Groups;
use super::{PAIR_BUDGET, handover};
use crate::graph::Graph;
use crate::ids::BufferId;
use crate::memory_map::Partition;
use crate::pack::{Conflicts, FirstFit, Goal, Job, Life, MemoryPacker, Packing, Solver};
use crate::schedule::{NEVER, Timetable, Waits, inherit};
use crate::sort::sort_indices;
use crate::storage::{Carver, Grid};

/// When a buffer of step 0 is in use, in ticks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arc {
    birth: u64,
    death: u64,
    /// The streams that use it within a wait's cost of each of those times, as bits.
    first_streams: u64,
    last_streams: u64,
    /// All those that use it.
    streams: u64,
    /// The turn of its first use.
    first_turn: u32,
    /// The position before which it is surely alive.
    held_until: u32,
}

/// Which buffers need separate bytes.
struct Arcs<'a> {
    arcs: &'a mut [Arc],
    lives: &'a mut [Life],
    period: u64,
    wait_cost: u64,
    /// Whether buffers share bytes only if one stream has all their uses.
    keeps_streams_apart: bool,
}

impl Conflicts for Arcs<'_> {
    fn lives(&self) -> &[Life] {
        self.lives
    }

    fn conflict(&self, a: usize, b: usize) -> bool {
        let (a, b, period) = (&self.arcs[a], &self.arcs[b], self.period);
        let ends_before = |first: &Arc, second: &Arc| {
            let needs_wait = !(first.last_streams | second.first_streams).is_power_of_two();
            let apart = (second.birth % period + period - first.birth % period) % period;
            first.death - first.birth + if needs_wait { self.wait_cost } else { 0 } <= apart
        };
        (self.keeps_streams_apart && !(a.streams | b.streams).is_power_of_two())
            || !(ends_before(a, b) && ends_before(b, a))
    }

    fn held_until(&self, buffer: usize) -> u32 {
        self.arcs[buffer].held_until
    }
}

pub(crate) struct CyclicArena<'a> {
    graph: &'a Graph<'a>,
    pub groups: Groups<'a>,
    arcs: Arcs<'a>,
    first_fit: FirstFit<'a>,
    solver: Solver<'a>,
    effort: u64,
    /// For each position, how many more bytes are alive than at the one before.
    growth: &'a mut [i64],
    /// For each buffer and stream, the turns from its first use to its last there, or [`NEVER`].
    last_uses: Grid<'a>,
    /// For each buffer, the clock that its first use needs.
    handovers: Grid<'a>,
}

impl<'a> CyclicArena<'a> {
    pub fn carve(
        carver: &mut Carver<'a>,
        graph: &'a Graph<'a>,
        streams: usize,
        effort: u64,
        adjacent: &'a [&'a [BufferId]],
    ) -> Self {
        let buffers = graph.buffers().len();
        Self {
            graph,
            groups: Groups::carve(carver, graph, adjacent),
            arcs: Arcs {
                arcs: carver.table(buffers),
                lives: carver.table(buffers),
                period: 1,
                wait_cost: 0,
                keeps_streams_apart: false,
            },
            first_fit: FirstFit::carve(carver, buffers, PAIR_BUDGET),
            solver: Solver::carve(carver, buffers, effort),
            effort,
            growth: carver.table(graph.kernels().len() + 1),
            last_uses: carver.grid(buffers, streams),
            handovers: carver.grid(buffers, streams),
        }
    }

    pub fn keeping_streams_apart(self, keeps_streams_apart: bool) -> Self {
        Self { arcs: Arcs { keeps_streams_apart, ..self.arcs }, ..self }
    }

    /// Fills `offsets`, but for those of buffers that follow a leader.
    pub fn pack(&mut self, timetable: &Timetable<'_>, offsets: &mut [u64]) -> Packing {
        let lower_bound_bytes = self.measure(timetable);
        let arena_bytes = self.first_fit.pack(&self.arcs, lower_bound_bytes, offsets);
        let (goal, start) =
            (Goal { capacity: 0, effort: self.effort }, Packing { arena_bytes, lower_bound_bytes });
        self.solver.improve(&mut self.first_fit, &self.arcs, goal, (start, offsets), &mut |_, _| ())
    }

    /// The same into several memories.
    pub fn pack_in(
        &mut self,
        packer: &mut MemoryPacker<'_>,
        timetable: &Timetable<'_>,
        offsets: &mut [u64],
    ) -> (Packing, Partition) {
        let lower_bound_bytes = self.measure(timetable);
        let Self { arcs, first_fit, solver, effort, .. } = self;
        let partition =
            packer.pack(&mut Job { conflicts: arcs, first_fit, solver, effort: *effort }, offsets);
        (Packing { arena_bytes: partition.total_bytes(), lower_bound_bytes }, partition)
    }

    /// Visits each use of a feature as its position and the feature's leader.
    fn each_use(
        graph: &Graph<'_>,
        groups: &Groups<'_>,
        timetable: &Timetable<'_>,
        mut visit: impl FnMut(usize, usize),
    ) {
        for (position, placed) in timetable.placements.iter().enumerate() {
            graph.features_used(placed.kernel()).for_each(|buffer| visit(position, groups.leader(buffer)));
        }
    }

    /// Fills the arcs, and returns the most bytes that are alive at once.
    fn measure(&mut self, timetable: &Timetable<'_>) -> u64 {
        (self.arcs.period, self.arcs.wait_cost) = (timetable.period, timetable.wait_cost);
        self.find_arcs(timetable);
        self.arcs.lives.fill(Life::UNUSED);
        for (buffer, &entry) in
            self.graph.buffers().iter().enumerate().filter(|(_, entry)| entry.is_feature())
        {
            let bytes = self.graph.padded_bytes(entry) * u64::from(timetable.copies[buffer]);
            self.arcs.lives[self.groups.leader(buffer)].bytes += bytes;
        }
        self.growth.fill(0);
        for buffer in 0..self.graph.buffers().len() {
            if self.arcs.arcs[buffer].first_turn != NEVER {
                self.find_life(timetable, buffer);
            }
        }
        let alive = self.growth.iter().scan(0, |alive, growth| {
            *alive += growth;
            Some(*alive as u64)
        });
        alive.chain(self.arcs.lives.iter().map(|life| life.bytes)).max().unwrap_or(0)
    }

    fn find_arcs(&mut self, timetable: &Timetable<'_>) {
        let arcs = &mut *self.arcs.arcs;
        arcs.fill(Arc { birth: u64::MAX, first_turn: NEVER, ..Arc::zeroed() });
        Self::each_use(self.graph, &self.groups, timetable, |position, buffer| {
            let (placed, arc) = (&timetable.placements[position], &mut arcs[buffer]);
            (arc.birth, arc.death) = (arc.birth.min(placed.start), arc.death.max(placed.finish));
            arc.streams |= 1 << placed.stream;
            arc.first_turn = arc.first_turn.min(timetable.turn(position));
        });
        Self::each_use(self.graph, &self.groups, timetable, |position, buffer| {
            let (placed, arc) = (&timetable.placements[position], &mut arcs[buffer]);
            arc.first_streams |= u64::from(placed.start <= arc.birth + timetable.wait_cost) << placed.stream;
            arc.last_streams |= u64::from(placed.finish + timetable.wait_cost >= arc.death) << placed.stream;
        });
    }

    /// A life is a span of positions that holds the arc, and so is the whole pass if the arc wraps round. Lives that do not
    /// meet never conflict, so all are the whole pass where streams are kept apart.
    fn find_life(&mut self, timetable: &Timetable<'_>, buffer: usize) {
        let (arc, life) = (&mut self.arcs.arcs[buffer], &mut self.arcs.lives[buffer]);
        let period = timetable.period;
        if timetable.copies[buffer] > 1 || arc.death - arc.birth > period {
            (arc.birth, arc.death) = (0, period);
        }
        let (start, end) = (arc.birth % period, arc.birth % period + arc.death - arc.birth);
        let mut hold = |from: u64, to: u64| {
            let [from, to] = [from, to].map(|phase| timetable.first_from(phase) as usize);
            if from < to {
                self.growth[from] += life.bytes as i64;
                self.growth[to] -= life.bytes as i64;
            }
        };
        hold(start, end);
        hold(0, end.saturating_sub(period));
        (life.birth, arc.held_until, life.release) =
            if end + timetable.wait_cost <= period && !self.arcs.keeps_streams_apart {
                let [birth, held_until, release] =
                    [start, end, end + timetable.wait_cost].map(|phase| timetable.first_from(phase));
                (birth, held_until, release)
            } else {
                (0, timetable.first_from(if start == 0 { end } else { end.saturating_sub(period) }), u32::MAX)
            };
    }

    /// Adds the waits that the latest packing needs, and lays each group out behind its leader.
    pub fn settle(&mut self, timetable: &Timetable<'_>, offsets: &mut [u64], waits: &mut Waits<'_>) {
        self.last_uses.fill(NEVER);
        Self::each_use(self.graph, &self.groups, timetable, |position, buffer| {
            let turns = timetable.turn(position) - self.arcs.arcs[buffer].first_turn;
            let last = self.last_uses.cell_mut(buffer, timetable.placements[position].stream());
            *last = if *last == NEVER { turns } else { turns.max(*last) };
        });
        self.find_handovers(timetable.placements.len() as u32, offsets);
        Self::each_use(self.graph, &self.groups, timetable, |position, buffer| {
            let turns = timetable.turn(position) - self.arcs.arcs[buffer].first_turn;
            inherit(waits.clock_mut(position), self.handovers.row(buffer), turns);
        });
        self.groups.lay_out(offsets);
    }

    /// Goes round the pass twice, so that the first buffers to have some bytes also find the last that had them.
    fn find_handovers(&mut self, kernels: u32, offsets: &[u64]) {
        let (Arcs { arcs, lives, .. }, index) = (&self.arcs, &mut self.first_fit.index);
        let birth = |buffer: usize| arcs[buffer].first_turn % kernels.max(1);
        self.handovers.fill(NEVER);
        sort_indices(index.turns, birth);
        index.sort_slots(|buffer| offsets[buffer]);
        for turn in (0..lives.len()).chain(0..lives.len()) {
            let buffer = index.turns[turn] as usize;
            handover::take_over(index, buffer, offsets, lives, |before| {
                let apart = (birth(buffer) + kernels - birth(before)) % kernels;
                let uses = self.handovers.row_mut(buffer).iter_mut().zip(self.last_uses.row(before));
                for (age, &last) in uses.filter(|&(_, &last)| last != NEVER && before != buffer) {
                    *age = (apart - last).min(*age);
                }
            });
        }
    }
}
