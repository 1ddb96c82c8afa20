//! Kernels for every layer and any chip. But for two inner loops on a Cortex-M0, they are plain Rust.
//!
//! A function named after a layer is for the compiler: it picks a [`Kernel`](crate::kernel::Kernel) and packs its
//! constants. The `run_` functions are the kernels, which firmware calls.

#![allow(clippy::missing_safety_doc, reason = "every kernel asks the same: a valid band")]

mod convolution;
mod elementwise;
mod moves;
mod pool;
mod softmax;
pub(crate) mod window;

pub use convolution::*;
pub use elementwise::*;
pub use moves::*;
pub use pool::*;
pub use softmax::*;

use crate::kernel::InstructionSet;
use crate::layers::Clamp;

/// The instruction set of any chip.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl InstructionSet for Portable {}

/// How many channels a kernel keeps in registers. With their pointers, four fill those of a Cortex-M0.
const LANES: usize = 4;

/// An array with an element for each lane. Unlike a loop, it is unrolled at opt-level z too.
macro_rules! lanes {
    ($lane:ident => $element:expr) => {
        lanes!($lane in 0 1 2 3 => $element)
    };
    ($lane:ident in $($number:literal)* => $element:expr) => {
        [$({
            let $lane: usize = $number;
            $element
        }),*]
    };
}
use lanes;

/// Runs `body` so many times, which are at least one. Unlike a `for`, it tests at its end at opt-level z too.
#[inline(always)]
fn repeat(mut times: usize, mut body: impl FnMut()) {
    loop {
        body();
        times -= 1;
        if times == 0 {
            break;
        }
    }
}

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
