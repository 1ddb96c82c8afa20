//! Kernels in plain Rust, for every layer and any chip.
//!
//! A function named after a layer is for the compiler: it picks a [`Kernel`](crate::kernel::Kernel) and packs its
//! constants. The `run_` functions are the kernels, which firmware calls.

#![allow(clippy::missing_safety_doc, reason = "every kernel asks the same: a valid band")]

mod conv;
mod elementwise;
mod float_conv;
mod moves;
mod pool;
mod softmax;
pub(crate) mod window;

pub use conv::*;
pub use elementwise::*;
pub use float_conv::*;
pub use moves::*;
pub use pool::*;
pub use softmax::*;

use crate::kernel::InstructionSet;
use crate::layers::Clamp;

/// The instruction set of any chip.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl InstructionSet for Portable {}

/// Unlike `f32::clamp` it cannot panic, and unlike `f32::max` it keeps NaN.
#[inline(always)]
fn clamp(x: f32, range: Clamp) -> f32 {
    let x = if x < range.low.get() { range.low.get() } else { x };
    if x > range.high.get() { range.high.get() } else { x }
}

/// The product of `factors`, as a kernel's cost.
fn instructions<const N: usize>(factors: [usize; N]) -> u64 {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor as u64))
}
