//! Rewrites for a loop that stays on the device: fetches are hoisted before scheduling, and the loop's commands
//! and the trace points are inserted after it.

mod hoist;
mod sink;
mod trace;

pub use hoist::{AdjustError, Adjuster, Origin};
pub(crate) use sink::{Assembler, LoopMode};
pub use trace::TracePoints;
