//! Rewrites of models and of programs: folding, fusion and gradients.

mod channels;
pub(crate) mod control_flow;
pub(crate) mod decoder;
mod decoder_idioms;
mod epilogue;
mod gates;
pub(crate) mod gradient;
mod idioms;
pub(crate) mod partition;
mod pattern;
mod quantized;
mod simplify;
mod specialize;
pub(crate) mod training;
mod weight_only;

pub(crate) use specialize::{SpecializeError, Specializer, SpecializerOptions};
