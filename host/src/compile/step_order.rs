//! Checks that a pipelined plan keeps the order between steps that a loop's user can observe.

use std::task::Poll;

use anabranch_core::{Driver, Flag, KernelId, PipelinedExecutor, StreamId, StreamSet};

use crate::plan::Plan;

/// Whether no step waits for a later one, whose batch may come only in answer to its output, and nothing is collected
/// before the step before is whole. Every pair of steps has the order of the first two.
pub(super) fn keeps_step_order(plan: &Plan, is_collector: impl Fn(KernelId) -> bool) -> bool {
    let mut first_step = launches_while_stuck(plan, |launch| launch.step == 1);
    first_step.retain(|launch| launch.step == 0);
    let last_on = |stream| first_step.iter().rfind(|launch| launch.stream.index() == stream);
    first_step.len() == plan.kernels()
        && (0..plan.streams()).filter_map(last_on).all(|last| {
            let launches = launches_while_stuck(plan, |launch| launch == last);
            !launches.iter().any(|launch| launch.step == 1 && is_collector(launch.kernel))
        })
}

#[derive(PartialEq)]
struct Launch {
    stream: StreamId,
    kernel: KernelId,
    step: u32,
}

/// The launches of two steps that start, if some of them never end.
fn launches_while_stuck(plan: &Plan, never_ends: impl Fn(&Launch) -> bool) -> Vec<Launch> {
    let mut flags: Vec<_> = (0..plan.events()).map(|_| Flag::new()).collect();
    let mut executor =
        <PipelinedExecutor>::sized(plan.verified(), &mut flags).expect("there is a flag for each event");
    let mut driver = StuckDriver { never_ends, steps: [0; _], stuck: StreamSet::NONE, launches: Vec::new() };
    executor.set_steps(2);
    _ = executor.poll(&mut driver);
    driver.launches
}

struct StuckDriver<F> {
    never_ends: F,
    steps: [u32; StreamSet::LIMIT],
    stuck: StreamSet,
    launches: Vec<Launch>,
}

impl<F: Fn(&Launch) -> bool> Driver for StuckDriver<F> {
    type Error = ();

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), ()> {
        let launch = Launch { stream, kernel, step: self.steps[stream.index()] };
        if (self.never_ends)(&launch) {
            self.stuck = self.stuck.with(stream);
        }
        self.launches.push(launch);
        Ok(())
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), ()>> {
        if self.stuck.contains(stream) { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Result<(), ()> {
        self.steps[stream.index()] = step;
        Ok(())
    }
}
