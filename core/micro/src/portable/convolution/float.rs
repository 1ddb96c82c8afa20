//! The arithmetic of float32 convolutions. They add the products in order and then the bias, as TFLite does.

use super::{Convolution, Form, Shape, depthwise, gemm};
use crate::band::Band;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::FloatConv;
use crate::portable::{LANES, clamp};

/// `weights` are laid out as those of [`Filters`](crate::layers::Filters), and there is a bias for each output channel.
pub fn float_conv(
    layer: &FloatConv,
    weights: &[f32],
    biases: &[f32],
    packer: Packer<'_>,
) -> Kernel<FloatConv> {
    let shape = layer.shape();
    shape.pack::<FloatConv>(
        packer,
        |index, packer| packer(&weights[index].to_le_bytes()),
        |tile, packer| packer(tile.map(|filter| biases[filter].to_le_bytes()).as_flattened()),
    );
    match shape.form() {
        Form::Depthwise => {
            kernel!(portable::run_float_depthwise, scratch_bytes: depthwise::scratch_bytes, cost: depthwise::cost)
        }
        Form::Dense => kernel!(portable::run_float_dense, cost: gemm::dense_cost),
        Form::Gemm => kernel!(portable::run_float_conv, scratch_bytes: gemm::scratch_bytes, cost: gemm::cost),
    }
}

pub unsafe fn run_float_conv(layer: &FloatConv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { gemm::run(layer, band) }
}

pub unsafe fn run_float_dense(layer: &FloatConv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { gemm::run_dense(layer, band) }
}

pub unsafe fn run_float_depthwise(layer: &FloatConv, band: &Band) {
    // SAFETY: The band is valid.
    unsafe { depthwise::run(layer, band) }
}

impl Convolution for FloatConv {
    type Element = f32;
    type Weight = f32;
    type Sum = f32;
    /// The biases.
    type Constants = [f32; LANES];

    #[inline(always)]
    fn shape(&self) -> Shape<'_> {
        let Self { input_channels, output_channels, groups, .. } = *self;
        Shape { window: &self.window, input_channels, output_channels, groups, padding: 0 }
    }

    #[inline(always)]
    fn multiply_add(sum: f32, input: f32, weight: f32) -> f32 {
        sum + input * weight
    }

    #[inline(always)]
    fn correct(sum: f32, _: &[f32]) -> f32 {
        sum
    }

    #[inline(never)]
    unsafe fn store(&self, sums: &[f32; LANES], biases: &[f32; LANES], output: *mut f32, lanes: usize) {
        for lane in 0..lanes.min(LANES) {
            // SAFETY: The caller vouches for so many outputs.
            unsafe { output.add(lane).write(clamp(sums[lane] + biases[lane], self.output)) };
        }
    }
}
