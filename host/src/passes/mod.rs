//! Rewrites of models and of programs: folding, fusion and gradients.

mod fuse;
pub(crate) mod gradient;
mod idioms;
pub(crate) mod simplify;
mod specialize;
pub(crate) mod training;

pub(crate) use specialize::{SpecializeError, Specializer, SpecializerOptions};
