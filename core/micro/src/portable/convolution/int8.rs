//! The arithmetic of int8 convolutions.
//!
//! The input's zero point is folded into the biases, and padding is filled with it.

use super::{Convolution, Form, Shape, depthwise, gemm};
use crate::band::Band;
use crate::fixed_point::{Levels, Multiplier};
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Conv, Filters};
use crate::portable::{LANES, lanes, repeat};

/// What is added to a weight to make it unsigned. A Cortex-M0 loads a signed byte in two instructions, and an
/// unsigned one in one.
const WEIGHT_OFFSET: i32 = 128;

pub fn conv(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let shape = layer.shape();
    let offset = if shape.form() == Form::Depthwise { 0 } else { WEIGHT_OFFSET };
    let weight =
        |index: usize, packer: Packer<'_>| packer(&[(i32::from(filters.weights[index]) + offset) as u8]);
    let constants = |tile: [usize; LANES], packer: Packer<'_>| {
        for filter in tile {
            let weights = &filters.weights[filter * shape.depth()..][..shape.depth()];
            let fold =
                |bias: i32, &weight: &i8| bias.wrapping_sub(layer.input_zero_point * i32::from(weight));
            let Multiplier { fraction, shift } = filters.multipliers[filter];
            let bias = weights.iter().fold(filters.biases[filter], fold);
            packer([bias, fraction, shift].map(i32::to_le_bytes).as_flattened());
        }
    };
    shape.pack::<Conv>(packer, weight, constants);
    match shape.form() {
        Form::Depthwise => {
            kernel!(portable::run_depthwise, scratch_bytes: depthwise::scratch_bytes, cost: depthwise::cost)
        }
        Form::Dense => kernel!(portable::run_dense, cost: gemm::dense_cost),
        Form::Gemm => kernel!(portable::run_conv, scratch_bytes: gemm::scratch_bytes, cost: gemm::cost),
    }
}

pub unsafe fn run_conv(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { gemm::run(layer, band) }
}

pub unsafe fn run_dense(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { gemm::run_dense(layer, band) }
}

pub unsafe fn run_depthwise(layer: &Conv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { depthwise::run(layer, band) }
}

/// The constants of one filter.
#[repr(C)]
pub(super) struct Rescale {
    bias: i32,
    multiplier: Multiplier,
}

impl Convolution for Conv {
    type Element = i8;
    type Weight = u8;
    type Sum = i32;
    type Constants = [Rescale; LANES];

    #[inline(always)]
    fn shape(&self) -> Shape<'_> {
        let Self { input_channels, output_channels, groups, .. } = *self;
        Shape {
            window: &self.window,
            input_channels,
            output_channels,
            groups,
            padding: self.input_zero_point as u8,
        }
    }

    #[inline(always)]
    fn multiply_add(sum: i32, input: i32, weight: i32) -> i32 {
        sum.wrapping_add(input * weight)
    }

    #[inline(never)]
    fn correct(sum: i32, inputs: &[i8]) -> i32 {
        let (chunks, rest) = inputs.as_chunks::<LANES>();
        let mut total = 0i32;
        for chunk in chunks {
            lanes!(lane => total = total.wrapping_add(chunk[lane].into()));
        }
        for &input in rest {
            total = total.wrapping_add(input.into());
        }
        sum.wrapping_sub(total.wrapping_mul(WEIGHT_OFFSET))
    }

    #[cfg(thumb1)]
    #[inline(always)]
    unsafe fn dot(sums: &mut [i32; LANES], inputs: *const i8, weights: *const [u8; LANES], depth: usize) {
        // SAFETY: The caller vouches for the same.
        unsafe { super::thumb1::dot(sums, inputs, weights, depth) }
    }

    #[cfg(thumb1)]
    #[inline(always)]
    unsafe fn dot_depthwise(
        sums: &mut [i32; LANES],
        taps: &super::Range<*const super::Tap<i8>>,
        weights: *const [i8; LANES],
        first: usize,
    ) {
        // SAFETY: The caller vouches for the same.
        unsafe { super::thumb1::dot_depthwise(sums, taps, weights, first) }
    }

    #[inline(never)]
    unsafe fn store(
        &self,
        sums: &[i32; LANES],
        constants: &Self::Constants,
        mut output: *mut i8,
        lanes: usize,
    ) {
        let (mut sum, mut rescale) = (sums.as_ptr(), constants.as_ptr());
        // SAFETY: The caller vouches for the output, and there are no more lanes than sums.
        unsafe {
            repeat(lanes, || {
                let Rescale { bias, multiplier } = *rescale;
                output.write(requantize((*sum).wrapping_add(bias), multiplier, &self.output));
                (sum, rescale, output) = (sum.add(1), rescale.add(1), output.add(1));
            });
        }
    }
}

/// Scales `sum` to a level. After a ReLU about half of all sums need no product, which is dear on a Cortex-M0.
#[inline(always)]
fn requantize(sum: i32, multiplier: Multiplier, levels: &Levels) -> i8 {
    if sum < 0 && multiplier.shift < 0 && levels.low >= levels.zero_point {
        return levels.low as i8;
    }
    levels.apply(multiplier.apply(sum))
}
