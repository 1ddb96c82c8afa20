//! Makes schedules by retiming (Leiserson and Saxe), with list scheduling for the times.
//!
//! A *pass* runs each kernel once, for the step that is its *stage* behind. Edges that stay within a pass form an acyclic
//! graph, which is list scheduled. The kernels that end too late move on to the next stage. Their successors in the pass
//! end later still and move too, so no edge ever leads back to an earlier pass.

use bytemuck::{Pod, Zeroable};

use super::Problem;
use super::heaps::{Heap, Heaps};
use super::precedence::{Distance, Edge};
use super::schedule::Schedule;
use crate::storage::Carver;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Task {
    /// The longest path that starts with it in the pass, which is its priority.
    rank: i64,
    finish: i64,
    /// The longest path that ends with it in the pass.
    depth: i64,
    stage: i32,
    /// Its neighbours that the present walk has yet to visit.
    unvisited: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lane {
    free_from: i64,
    /// The cost of the kernels in `ready`, and of all that the stream has or must get.
    queued: i64,
    load: i64,
    ready: Heap,
    /// Its latest kernel plus one, or 0.
    last: u32,
}

pub(super) struct Retimer<'a> {
    tasks: &'a mut [Task],
    lanes: &'a mut [Lane],
    heaps: Heaps<'a>,
    /// The kernels whose predecessors are placed and which have no stream yet, by when they can start.
    released: Heap,
}

impl<'a> Retimer<'a> {
    pub fn carve(carver: &mut Carver<'a>, kernels: usize, streams: usize) -> Self {
        let (tasks, lanes) = (carver.table(kernels), carver.table(streams));
        Self { tasks, lanes, heaps: Heaps::carve(carver, kernels), released: Heap::EMPTY }
    }

    /// Puts every kernel in one stage.
    pub fn restart(&mut self) {
        self.tasks.fill(Task::zeroed());
    }

    /// Moves on the kernels that ended after `deadline` in the latest pass.
    pub fn defer(&mut self, deadline: i64) {
        self.tasks.iter_mut().for_each(|task| task.stage += i32::from(task.finish > deadline));
    }

    /// Cuts each stage in two, which gives the streams more independent work. It is false if too few steps are in flight.
    pub fn split_stages(&mut self, problem: &Problem<'_>, schedule: &Schedule<'_>) -> bool {
        let stages = || self.tasks.iter().map(|task| task.stage);
        let (first, last) = (stages().min().unwrap_or(0), stages().max().unwrap_or(0));
        if 2 * (last + 1 - first) > schedule.distance(Distance::IN_FLIGHT).into() {
            return false;
        }
        let half = self.tasks.iter().map(|task| task.depth).max().unwrap_or(0) / 2;
        self.tasks
            .iter_mut()
            .for_each(|task| task.stage = 2 * (task.stage - first) + i32::from(task.depth > half));
        // A cycle cannot be stretched, so its early kernels follow the late ones.
        let mut has_moved = true;
        while core::mem::take(&mut has_moved) {
            for edge in problem.precedence.all() {
                let least = self.tasks[edge.from()].stage - schedule.steps(edge);
                let stage = &mut self.tasks[edge.to()].stage;
                has_moved |= *stage < least;
                *stage = least.max(*stage);
            }
        }
        true
    }

    /// Fills the slots, and makes the period the length of a pass. Kernels that have a choice keep each stream's load
    /// within `goal` if they can.
    pub fn schedule(&mut self, problem: &Problem<'_>, goal: i64, schedule: &mut Schedule<'_>) {
        self.rank(problem, schedule);
        for (lane, &load) in self.lanes.iter_mut().zip(&*problem.costs.pinned_loads) {
            *lane = Lane { load, ready: Heap::EMPTY, ..Lane::zeroed() };
        }
        for kernel in 0..self.tasks.len() {
            self.tasks[kernel].unvisited = self.predecessors(problem, schedule, kernel).count() as u32;
            self.release_if_free(problem, schedule, kernel);
        }
        loop {
            let busy = self.lanes.iter().enumerate().filter(|(_, lane)| lane.ready != Heap::EMPTY);
            let soonest = busy.map(|(stream, lane)| (lane.free_from, stream)).min();
            let release = self.released.first().map(|kernel| self.heaps.key(kernel)[0]);
            match soonest {
                Some((now, stream)) if release.is_none_or(|time| time > now) => {
                    self.dispatch(problem, schedule, stream);
                }
                _ if release.is_some() => self.enqueue(problem, goal, schedule),
                _ => break,
            }
        }
        schedule.period = self.lanes.iter().map(|lane| lane.free_from).fold(1, i64::max);
        for (kernel, task) in self.tasks.iter().enumerate() {
            let phase = task.finish - problem.costs.of(kernel);
            schedule.slots[kernel].start = i64::from(task.stage) * schedule.period + phase;
        }
    }

    fn is_within_pass(&self, schedule: &Schedule<'_>, edge: &Edge) -> bool {
        schedule.steps(edge) + self.tasks[edge.to()].stage == self.tasks[edge.from()].stage
    }

    fn predecessors(
        &self,
        problem: &Problem<'_>,
        schedule: &Schedule<'_>,
        kernel: usize,
    ) -> impl Iterator<Item = usize> {
        let edges = problem.precedence.incoming(kernel).iter();
        edges.filter(|edge| self.is_within_pass(schedule, edge)).map(Edge::from)
    }

    /// Walks the pass from its end.
    fn rank(&mut self, problem: &Problem<'_>, schedule: &Schedule<'_>) {
        let mut ranked = Heap::EMPTY;
        for kernel in 0..self.tasks.len() {
            let edges = problem.precedence.outgoing(kernel);
            let successors = edges.filter(|edge| self.is_within_pass(schedule, edge)).count();
            self.tasks[kernel].unvisited = successors as u32;
            self.tasks[kernel].rank = problem.costs.of(kernel);
            if successors == 0 {
                self.heaps.push(&mut ranked, kernel, [0; 2]);
            }
        }
        while let Some(kernel) = self.heaps.pop(&mut ranked) {
            let rank = self.tasks[kernel].rank;
            for edge in problem.precedence.incoming(kernel) {
                if self.is_within_pass(schedule, edge) {
                    let task = &mut self.tasks[edge.from()];
                    task.rank = task.rank.max(rank + problem.costs.of(edge.from()));
                    task.unvisited -= 1;
                    if task.unvisited == 0 {
                        self.heaps.push(&mut ranked, edge.from(), [0; 2]);
                    }
                }
            }
        }
    }

    /// When the inputs of `kernel` reach `stream`.
    fn arrival(&self, problem: &Problem<'_>, schedule: &Schedule<'_>, kernel: usize, stream: usize) -> i64 {
        let wait =
            |other: usize| problem.costs.wait * i64::from(schedule.slots[other].stream != stream as u32);
        let inputs = self.predecessors(problem, schedule, kernel);
        inputs.map(|other| self.tasks[other].finish + wait(other)).max().unwrap_or(0)
    }

    fn release_if_free(&mut self, problem: &Problem<'_>, schedule: &Schedule<'_>, kernel: usize) {
        if self.tasks[kernel].unvisited == 0 {
            let streams = problem.costs.allowed(kernel).iter();
            let arrival = streams.map(|stream| self.arrival(problem, schedule, kernel, stream.index())).min();
            self.heaps.push(&mut self.released, kernel, [arrival.unwrap_or(0), -self.tasks[kernel].rank]);
        }
    }

    /// Gives the next released kernel a stream: where it starts first, and then where its latest input comes from.
    fn enqueue(&mut self, problem: &Problem<'_>, goal: i64, schedule: &Schedule<'_>) {
        let Some(kernel) = self.heaps.pop(&mut self.released) else { return };
        let (cost, allowed) = (problem.costs.of(kernel), problem.costs.allowed(kernel));
        let unbooked = if allowed.sole_member().is_some() { 0 } else { cost };
        let latest_input =
            self.predecessors(problem, schedule, kernel).max_by_key(|&input| self.tasks[input].finish);
        let offers = allowed.iter().map(|stream| {
            let lane = &self.lanes[stream.index()];
            let start =
                self.arrival(problem, schedule, kernel, stream.index()).max(lane.free_from + lane.queued);
            let is_remote = latest_input.is_some_and(|input| schedule.slots[input].stream != stream.0);
            ((lane.load + unbooked).max(goal), start, is_remote, stream.index())
        });
        let Some((.., stream)) = offers.min() else { return };
        let lane = &mut self.lanes[stream];
        lane.free_from = lane.free_from.max(self.heaps.key(kernel)[0]);
        lane.queued += cost;
        lane.load += unbooked;
        self.heaps.push(&mut lane.ready, kernel, [-self.tasks[kernel].rank, 0]);
    }

    /// Starts the most urgent kernel that is ready on `stream`.
    fn dispatch(&mut self, problem: &Problem<'_>, schedule: &mut Schedule<'_>, stream: usize) {
        let Some(kernel) = self.heaps.pop(&mut self.lanes[stream].ready) else { return };
        let (arrival, cost) = (self.arrival(problem, schedule, kernel, stream), problem.costs.of(kernel));
        let depth = self.predecessors(problem, schedule, kernel).map(|other| self.tasks[other].depth).max();
        self.tasks[kernel].depth = depth.unwrap_or(0) + cost;
        let lane = &mut self.lanes[stream];
        lane.free_from = lane.free_from.max(arrival) + cost;
        lane.queued -= cost;
        self.tasks[kernel].finish = lane.free_from;
        match (core::mem::replace(&mut lane.last, kernel as u32 + 1) as usize).checked_sub(1) {
            Some(last) => schedule.insert(kernel, last, self.tasks[last].stage - self.tasks[kernel].stage),
            None => schedule.start_list(kernel, stream as u32),
        }
        for edge in problem.precedence.outgoing(kernel) {
            if self.is_within_pass(schedule, edge) {
                self.tasks[edge.to()].unvisited -= 1;
                self.release_if_free(problem, schedule, edge.to());
            }
        }
    }
}
