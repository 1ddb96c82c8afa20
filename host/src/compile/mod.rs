//! From a model to proved plans.

pub(crate) mod draft;
mod pairs;
mod trace_points;

pub use trace_points::TracePoints;
