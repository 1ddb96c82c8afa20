//! Kernels for the DSP instructions of the Cortex-M4, M7 and M33.
//!
//! Each inner loop is a routine in assembly, beside a twin in plain Rust that other targets run. Costs are in
//! instructions, and were fitted to the counts that the `layers` firmware prints. Most routines have a fast form, and a
//! general one for the weights that filter.rs cannot mix and the multipliers that scale.rs cannot shorten.

#![allow(clippy::missing_safety_doc, reason = "every kernel asks the same: a valid band")]

mod assembly;
mod conv;
mod cost;
mod dense;
mod depthwise;
mod filter;
mod gemm;
mod im2col;
mod pairwise;
mod pool;
mod scale;
mod simd;
mod square;
mod strips;
mod tiles;

pub use conv::run_conv;
pub use dense::run_dense;
pub use depthwise::run_depthwise;
pub use pairwise::{run_add, run_mul};
pub use pool::{run_average_pool, run_max_pool, run_mean};
pub use tiles::run_square_depthwise;

use crate::band::Place;
use crate::kernel::{InstructionSet, Kernel, Packer};
use crate::layers::{Add, Conv, Filters, Mean, Mul, Pool};
use crate::portable;

/// Armv7E-M, or Armv8-M with the DSP extension.
#[derive(Clone, Copy, Debug)]
pub struct Dsp;

impl InstructionSet for Dsp {
    // Inline, so that a chip's build of this crate assembles only the routines that its model names.
    #[inline]
    fn conv(&self, layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
        if !offsets_fit(layer) {
            portable::conv(layer, filters, packer)
        } else if dense::suits(layer) {
            dense::select(layer, filters, packer)
        } else if square::suits(layer) {
            square::select(layer, filters, packer)
        } else if depthwise::suits(layer) {
            depthwise::select(layer, filters, packer)
        } else {
            conv::select(layer, filters, packer)
        }
    }

    fn add(&self, layer: &Add, packer: Packer<'_>) -> Kernel<Add> {
        pairwise::add(layer, packer).unwrap_or_else(|| portable::add(layer, packer))
    }

    fn mul(&self, layer: &Mul) -> Kernel<Mul> {
        pairwise::mul(layer).unwrap_or_else(|| portable::mul(layer))
    }

    fn max_pool(&self, layer: &Pool) -> Kernel<Pool> {
        pool::max_pool(layer).unwrap_or_else(|| portable::max_pool(layer))
    }

    fn average_pool(&self, layer: &Pool) -> Kernel<Pool> {
        pool::average_pool(layer).unwrap_or_else(|| portable::average_pool(layer))
    }

    fn mean(&self, layer: &Mean) -> Kernel<Mean> {
        pool::mean(layer).unwrap_or_else(|| portable::mean(layer))
    }
}

/// The kernels step along a row and its padding in bytes, and a huge stride or dilation would wrap a chip's word.
fn offsets_fit(layer: &Conv) -> bool {
    let x = layer.window.x;
    let pixels = x.output * x.stride + x.kernel * x.dilation + x.padding;
    pixels.saturating_mul(layer.input_channels) < Place::OFFSET_LIMIT as usize
}

/// The kernel of a function with const arguments, as in `variant!(run_conv::<true>, scratch_bytes, cost)`.
macro_rules! variant {
    ($run:ident::<$first:literal $(, $rest:literal)*>, $scratch_bytes:expr, $cost:expr) => {
        $crate::kernel::Kernel {
            path: concat!("dsp::", stringify!($run), "::<", $first $(, ", ", $rest)*, ">"),
            run: $crate::dsp::$run::<$first $(, $rest)*>,
            scratch_bytes: $scratch_bytes,
            cost: $cost,
        }
    };
}
use variant;

fn pack_words(words: impl IntoIterator<Item = i32>, packer: Packer<'_>) {
    words.into_iter().for_each(|word| packer(&word.to_le_bytes()));
}

/// A table of so many pointers, in scratch. They are as wide as a PC's, where a generated crate may run too.
const fn table_bytes(entries: usize) -> usize {
    entries * size_of::<u64>()
}
