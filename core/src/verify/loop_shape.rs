//! Checks the shape of a loop, which is what lets two of its steps speak for all.
//!
//! Every pass over a stream's list makes the same records and waits, even the last, in which the stream has left
//! the loop and launches nothing. So the order between one step and the next is the same for every N, and
//! wherever the data ends.

use super::{Fault, Report};
use crate::graph::{Graph, KernelRole};
use crate::ids::KernelId;
use crate::plan::{Action, Plan};

/// How far a stream's list has got through the parts of a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    BeforeSwitch,
    Body,
    Counted,
    Ended,
    Broken,
}

impl Part {
    fn after(self, action: Action) -> Self {
        match (self, action) {
            (Self::BeforeSwitch, Action::Record(_) | Action::Wait(_) | Action::WaitCarried(_)) => self,
            (Self::BeforeSwitch, Action::Switch) => Self::Body,
            (Self::Body, Action::Increment) => Self::Counted,
            (Self::Body, Action::Switch | Action::Activate) => Self::Broken,
            (Self::Body, _) => self,
            (Self::Counted, Action::Activate) => Self::Ended,
            _ => Self::Broken,
        }
    }
}

/// Returns whether the plan is well formed.
pub(super) fn check(graph: &Graph<'_>, plan: &Plan<'_>, report: Report<'_>) -> bool {
    let (mut is_sound, mut fetch_stream) = (true, None);
    let mut fail = |fault| {
        is_sound = false;
        report(fault);
    };
    let is_fetch = |kernel: KernelId| {
        graph.kernels().get(kernel.index()).is_some_and(|kernel| kernel.role() == KernelRole::Fetch)
    };
    for stream in plan.stream_ids() {
        let (mut part, mut has_computed, mut unchecked_fetch) = (Part::BeforeSwitch, false, None);
        for action in plan.commands(stream).iter().map(|command| command.plain_action()) {
            part = part.after(action);
            match (action, unchecked_fetch.take()) {
                (Action::Trace(_), fetch) => unchecked_fetch = fetch,
                (Action::EndOfSequence, None) => part = Part::Broken,
                (Action::EndOfSequence, Some(_)) | (_, None) => (),
                (_, Some(kernel)) => fail(Fault::MisplacedFetch { kernel }),
            }
            match action {
                Action::Launch(kernel) if is_fetch(kernel) => {
                    unchecked_fetch = Some(kernel);
                    if has_computed || *fetch_stream.get_or_insert(stream) != stream {
                        fail(Fault::MisplacedFetch { kernel });
                    }
                }
                Action::Launch(_) => has_computed = true,
                _ => (),
            }
        }
        if let Some(kernel) = unchecked_fetch {
            fail(Fault::MisplacedFetch { kernel });
        }
        if plan.is_loop() && part != Part::Ended {
            fail(Fault::LoopForm { stream });
        }
    }
    is_sound
}
