//! The predicted run of a plan: when each launch starts and ends, if the costs are right.

use std::collections::HashMap;

use anabranch_core::{Action, EventId, Graph, KernelId, StreamId};

use super::Plan;

/// A moment on a stream.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub stream: usize,
    pub time: u64,
}

pub(super) struct Launch {
    pub kernel: KernelId,
    pub step: u32,
    pub start: Moment,
    pub end: u64,
}

pub(super) struct Wait {
    pub event: EventId,
    pub record: Moment,
    pub end: Moment,
}

#[derive(Default)]
pub(super) struct Timing {
    pub launches: Vec<Launch>,
    /// Only those between steps that run.
    pub waits: Vec<Wait>,
}

/// A stream's progress.
struct Lane {
    now: Moment,
    actions: Vec<Action>,
    next: usize,
    pass: u32,
    /// The step that its launches belong to, if that step runs.
    step: Option<u32>,
    /// The waits since its last launch.
    waits: Vec<Wait>,
}

#[derive(Default)]
struct Event {
    /// Each with whether it follows a step that ran.
    records: Vec<(Moment, bool)>,
    /// How many of them waits have cleared.
    cleared: usize,
}

struct Replay<'a> {
    graph: Graph<'a>,
    steps: u32,
    events: HashMap<EventId, Event>,
    timing: Timing,
}

impl Timing {
    /// Times so many `steps` of a loop, or 1 of any other plan.
    pub fn of(plan: &Plan, steps: u32) -> Self {
        let (graph, plan) = (plan.verified().graph(), plan.verified().plan());
        let lane = |stream: usize| Lane {
            now: Moment { stream, time: 0 },
            actions: plan.actions(StreamId::new(stream as u32)).collect(),
            next: 0,
            pass: 0,
            step: Some(0),
            waits: Vec::new(),
        };
        let mut lanes: Vec<_> = (0..plan.streams()).map(lane).collect();
        let mut replay = Replay { graph, steps, events: HashMap::new(), timing: Self::default() };
        let passes = steps + plan.steps_in_flight() - 1;
        let mut has_advanced = true;
        while std::mem::take(&mut has_advanced) {
            for lane in &mut lanes {
                while lane.pass < passes && replay.advance(lane).is_some() {
                    has_advanced = true;
                }
            }
        }
        replay.timing
    }

    pub fn makespan(&self) -> u64 {
        self.launches.iter().map(|launch| launch.end).max().unwrap_or(0)
    }

    /// When the last launch of `step` ends.
    pub fn end_of(&self, step: u32) -> u64 {
        self.launches.iter().filter(|launch| launch.step == step).map(|launch| launch.end).max().unwrap_or(0)
    }
}

impl Replay<'_> {
    /// Carries out the lane's next command, unless that must wait for a record.
    fn advance(&mut self, lane: &mut Lane) -> Option<()> {
        match *lane.actions.get(lane.next)? {
            Action::Launch(kernel) => self.launch(lane, kernel),
            Action::Record(event) => {
                self.events.entry(event).or_default().records.push((lane.now, lane.step.is_some()));
            }
            Action::WaitCarried(_) if lane.pass == 0 => (),
            Action::Wait(event) | Action::WaitCarried(event) => {
                self.wait(lane, event, self.events.get(&event)?.cleared)?;
                self.events.get_mut(&event)?.cleared += 1;
            }
            Action::WaitBack { event, passes } if lane.pass >= passes.into() => {
                self.wait(lane, event, (lane.pass - u32::from(passes)) as usize)?;
            }
            Action::Switch => lane.step = Some(lane.pass),
            Action::Stage(stage) => {
                lane.step = lane.pass.checked_sub(stage).filter(|&step| step < self.steps)
            }
            _ => (),
        }
        lane.next = (lane.next + 1) % lane.actions.len();
        lane.pass += u32::from(lane.next == 0);
        Some(())
    }

    fn launch(&mut self, lane: &mut Lane, kernel: KernelId) {
        let Some(step) = lane.step else { return lane.waits.clear() };
        let start = lane.now;
        lane.now.time = start.time.saturating_add(self.graph.kernels()[kernel.index()].cost());
        self.timing.launches.push(Launch { kernel, step, start, end: lane.now.time });
        self.timing.waits.append(&mut lane.waits);
    }

    fn wait(&self, lane: &mut Lane, event: EventId, number: usize) -> Option<()> {
        let &(record, has_run) = self.events.get(&event)?.records.get(number)?;
        lane.now.time = record.time.saturating_add(self.graph.wait_cost()).max(lane.now.time);
        lane.waits.extend(has_run.then_some(Wait { event, record, end: lane.now }));
        Some(())
    }
}
