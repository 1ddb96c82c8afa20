//! From a model to proved plans, which any number of executables share.

mod cache;
mod chip;
mod compiled_plan;
mod pipelining;
mod planning;
mod sink;
mod source;
mod step_order;
mod trace_points;

pub(crate) use cache::{CachedPlan, PlanCache, PlanKind};
pub use chip::{ChipModel, ChipOptions};
pub(crate) use compiled_plan::{CompiledPlan, LinkedPlan};
pub(crate) use planning::{Planning, halving};
pub(crate) use sink::{SinkPorts, check_flag};
pub(crate) use source::Source;
pub use trace_points::TracePoints;
