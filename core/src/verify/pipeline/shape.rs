//! Checks that each list of a pipelined plan has the form on which the rest of the proof rests.

use super::PASS;
use crate::graph::{Graph, KernelRole};
use crate::ids::{KernelId, StreamId};
use crate::plan::{Action, Command, Plan};
use crate::verify::{Fault, Report};

/// Returns whether the plan is well formed.
pub(in crate::verify) fn check(graph: &Graph<'_>, plan: &Plan<'_>, report: Report<'_>) -> bool {
    let mut is_sound = true;
    for stream in plan.stream_ids() {
        if let Err(fault) = check_stream(graph, plan, stream) {
            is_sound = false;
            report(fault);
        }
    }
    is_sound
}

fn check_stream(graph: &Graph<'_>, plan: &Plan<'_>, stream: StreamId) -> Result<(), Fault> {
    let Some((last, body)) = plan.commands(stream).split_last() else { return Ok(()) };
    let (in_flight, broken) = (plan.steps_in_flight(), Err(Fault::PipelineForm { stream }));
    if *last != Command::new(Action::Repeat(in_flight)) || in_flight > Plan::IN_FLIGHT_LIMIT {
        return Err(Fault::WrongRepeat { stream });
    }
    if body.len() >= PASS as usize - 1 || body.iter().all(|command| command.launched().is_none()) {
        return broken;
    }
    let (mut has_stage, mut has_computed) = (false, false);
    let mut actions = body.iter().map(|command| command.action());
    while let Some(action) = actions.next() {
        match action {
            Action::Record(_) | Action::WaitBack { .. } => (),
            Action::Stage(stage) if stage < in_flight => (has_stage, has_computed) = (true, false),
            Action::Stage(stage) => return Err(Fault::StageTooHigh { stream, stage, steps: in_flight }),
            Action::Trace(_) if has_stage => (),
            Action::Launch(kernel) if has_stage && is_fetch(graph, kernel) => {
                let next = actions.find(|action| !matches!(action, Action::Trace(_)));
                if has_computed || !matches!(next, Some(Action::EndOfSequence)) {
                    return Err(Fault::FetchInStage { kernel });
                }
            }
            Action::Launch(_) if has_stage => has_computed = true,
            _ => return broken,
        }
    }
    Ok(())
}

pub(super) fn is_fetch(graph: &Graph<'_>, kernel: KernelId) -> bool {
    graph.kernels().get(kernel.index()).is_some_and(|kernel| kernel.role() == KernelRole::Fetch)
}
