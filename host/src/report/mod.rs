//! What a run looked like.

mod trace;

pub use trace::Trace;
