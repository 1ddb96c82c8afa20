//! What `anabranch plan` says of a loop.

use anabranch::Plan;
use anabranch_core::{BufferId, KernelId, KernelRole};
use serde_json::{Map, json};

use crate::report::Report;

/// The most buffers that the text names.
const LISTED: usize = 8;

pub fn describe(report: &mut Report, plan: &Plan, unit: &str) {
    let (period, bound, latency) =
        (plan.period().unwrap_or(0), plan.period_lower_bound(), plan.latency().unwrap_or(0));
    let against_bound = match bound {
        Some(bound) if bound == period => ", which is the lower bound".to_owned(),
        Some(bound) => format!("; the lower bound, with enough steps in flight and memory, is {bound}"),
        None => String::new(),
    };
    report.line("period", format_args!("{period} {unit}{against_bound}"));
    report.line("latency", format_args!("{latency} from a step's start to its end"));
    report.field("period", period);
    report.field("period_lower_bound", bound);
    report.field("latency", latency);
    report.field("steps_in_flight", plan.verified().plan().steps_in_flight());
    describe_rotation(report, plan);
    describe_staging(report, plan);
}

fn describe_rotation(report: &mut Report, plan: &Plan) {
    let copies = plan.verified().plan().all_copies().iter().zip((0..).map(BufferId::new));
    let rotating: Vec<_> = copies
        .filter(|&(&copies, _)| copies > 1)
        .map(|(&copies, buffer)| (plan.graph().buffer_name(buffer).unwrap_or_default(), copies))
        .collect();
    if !rotating.is_empty() {
        let mut listed: Vec<_> =
            rotating.iter().take(LISTED).map(|(name, copies)| format!("{copies} of {name:?}")).collect();
        listed.extend(
            (rotating.len() > LISTED).then(|| format!("and several of {} more", rotating.len() - LISTED)),
        );
        report.line("copies", listed.join(", "));
    }
    report.field(
        "copies",
        Map::from_iter(rotating.into_iter().map(|(name, copies)| (name.to_owned(), copies.into()))),
    );
}

/// Staging changes what a driver must do, and one that does not know gets wrong results.
fn describe_staging(report: &mut Report, plan: &Plan) {
    let (graph, names) = (plan.verified().graph(), plan.graph());
    let mut staged = Vec::new();
    for (kernel, id) in graph.kernels().iter().zip((0..).map(KernelId::new)) {
        if let (KernelRole::Take, [from, to]) = (kernel.role(), graph.accesses(id)) {
            let [staging, buffer] =
                [from, to].map(|access| names.buffer_name(access.buffer()).unwrap_or_default());
            let take = names.kernel_name(id).unwrap_or_default();
            report.line(
                "staged",
                format_args!(
                    "the fetch must write {staging:?} in place of {buffer:?}, and the new kernel {take:?} must copy it there; \
                     with --steps-in-flight 2 or more, neither is needed"
                ),
            );
            staged.push(json!({"buffer": buffer, "staging": staging, "take": take}));
        }
    }
    report.field("staged", staged);
}
