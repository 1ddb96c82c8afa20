//! All the `unsafe` that a microcontroller needs of Anabranch, with no heap and no panic: the kernels of the models
//! that `anabranch compile` writes, and leases of a plan's buffers.
//!
//! Items that this reference does not show are for generated code and the other Anabranch crates, and may change.

#![cfg_attr(not(test), no_std)]
#![warn(missing_debug_implementations)]

#[doc(hidden)]
pub mod band;
#[doc(hidden)]
pub mod dsp;
#[doc(hidden)]
pub mod fixed_point;
#[doc(hidden)]
pub mod helium;
#[doc(hidden)]
pub mod inference;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod layers;
pub mod lease;
mod model;
#[doc(hidden)]
pub mod portable;
#[doc(hidden)]
pub mod program;

pub use anabranch_core;
pub use model::{Arena, ArenaTooSmall, Port, Quantization};

/// Where this crate was built from, which is where a generated crate looks for it unless told otherwise.
#[doc(hidden)]
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

/// Changes with the kernels. A model's weights are packed for one version of them, so generated code asserts it.
#[doc(hidden)]
pub const SOURCE_DIGEST: u64 = include!(concat!(env!("OUT_DIR"), "/digest.rs"));
