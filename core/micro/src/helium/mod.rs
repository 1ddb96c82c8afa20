//! Kernels for Helium, the vector instructions of the Cortex-M55 and M85.
//!
//! A kernel walks a band in Rust, and hands jobs to a routine in assembly. On any other target the routine has a twin
//! in Rust, which takes the same job and the same packed constants.

#![allow(clippy::missing_safety_doc, reason = "every kernel asks the same: a valid band")]

mod conv;
mod dense;
mod depthwise;
mod lookup;
mod matmul;
mod pairwise;
mod pool;
mod requantize;
#[cfg(helium)]
mod routine;
mod runs;
mod unfold;

pub use conv::{run_conv_of_patches, run_conv_of_rows, run_conv_of_strips};
pub use dense::run_dense;
pub use depthwise::{run_depthwise, run_depthwise_3x3, run_depthwise_gathering};
pub use lookup::run_lookup;
pub use pairwise::{run_add, run_mul};
pub use pool::{run_average_pool, run_max_pool, run_mean};

use crate::dsp::Dsp;
use crate::kernel::{InstructionSet, Kernel, Packer};
use crate::layers::{Add, Axis, Conv, Filters, Lookup, Mean, Mul, Pool, Softmax};

/// The bytes of a vector, and its 32-bit lanes.
const VECTOR: usize = 16;
const LANES: usize = 4;

/// Armv8.1-M with the integer vector instructions. What these kernels do not suit goes to those of [`Dsp`].
#[derive(Clone, Copy, Debug)]
pub struct Helium;

impl InstructionSet for Helium {
    fn conv(&self, layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
        match layer.groups {
            1 if dense::is_dense(layer) => dense::dense(layer, filters, packer),
            1 => conv::conv(layer, filters, packer),
            _ if depthwise::is_depthwise(layer) => depthwise::depthwise(layer, filters, packer),
            _ => Dsp.conv(layer, filters, packer),
        }
    }

    fn add(&self, layer: &Add, packer: Packer<'_>) -> Kernel<Add> {
        pairwise::add(layer).unwrap_or_else(|| Dsp.add(layer, packer))
    }

    fn mul(&self, layer: &Mul) -> Kernel<Mul> {
        pairwise::mul(layer).unwrap_or_else(|| Dsp.mul(layer))
    }

    fn max_pool(&self, _: &Pool) -> Kernel<Pool> {
        pool::max_pool()
    }

    fn average_pool(&self, layer: &Pool) -> Kernel<Pool> {
        pool::average_pool(layer).unwrap_or_else(|| Dsp.average_pool(layer))
    }

    fn mean(&self, layer: &Mean) -> Kernel<Mean> {
        pool::mean(layer).unwrap_or_else(|| Dsp.mean(layer))
    }

    fn softmax(&self, layer: &Softmax, packer: Packer<'_>) -> Kernel<Softmax> {
        Dsp.softmax(layer, packer)
    }

    fn lookup(&self, layer: &Lookup, table: &[i8; 256], packer: Packer<'_>) -> Kernel<Lookup> {
        lookup::lookup(layer, table, packer)
    }
}

fn has_no_padding(axis: &Axis) -> bool {
    runs::edges(axis) == 0
}

/// Whether a window's taps follow one another.
fn is_contiguous(axis: &Axis) -> bool {
    axis.kernel == 1 || axis.dilation == 1
}
