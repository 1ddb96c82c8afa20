//! Checks the shape of a loop, which is what lets two of its steps speak for all.
//!
//! Every pass over a stream's list makes the same records and waits, even the last, in which the stream has left
//! the loop and launches nothing. So the order between one step and the next is the same for every N, and
//! wherever the data ends.

use super::{Fault, Report};
use crate::graph::{Graph, KernelRole};
use crate::ids::{KernelId, StreamId};
use crate::plan::{Action, Plan};

/// Returns whether the plan is well formed.
pub(super) fn check(graph: Graph<'_>, plan: Plan<'_>, report: Report<'_>) -> bool {
    let (mut is_sound, mut fetch_stream) = (true, None);
    let mut fail = |fault| {
        is_sound = false;
        report(fault);
    };
    let is_fetch = |kernel: KernelId| {
        graph.kernels().get(kernel.index()).is_some_and(|kernel| kernel.role() == KernelRole::Fetch)
    };
    for stream in plan.stream_ids() {
        if plan.is_loop() && !has_loop_form(plan, stream) {
            fail(Fault::LoopForm { stream });
        }
        let mut actions =
            plan.actions(stream).filter(|action| !matches!(action, Action::Trace(_))).peekable();
        let mut has_computed = false;
        while let Some(action) = actions.next() {
            match action {
                Action::Launch(kernel) if is_fetch(kernel) => {
                    let is_checked = actions.next_if_eq(&Action::EndOfSequence).is_some();
                    if !is_checked || has_computed || *fetch_stream.get_or_insert(stream) != stream {
                        fail(Fault::MisplacedFetch { kernel });
                    }
                }
                Action::Launch(_) => has_computed = true,
                Action::EndOfSequence => fail(Fault::LoopForm { stream }),
                _ => (),
            }
        }
    }
    is_sound
}

fn has_loop_form(plan: Plan<'_>, stream: StreamId) -> bool {
    let controls = plan
        .actions(stream)
        .filter(|action| matches!(action, Action::Switch | Action::Increment | Action::Activate));
    let mut before_switch = plan.actions(stream).take_while(|&action| action != Action::Switch);
    let last_two = plan.actions(stream).skip(plan.commands(stream).len().saturating_sub(2));
    controls.eq([Action::Switch, Action::Increment, Action::Activate])
        && before_switch
            .all(|action| matches!(action, Action::Record(_) | Action::Wait(_) | Action::WaitCarried(_)))
        && last_two.eq([Action::Increment, Action::Activate])
}
