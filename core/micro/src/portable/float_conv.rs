//! Convolutions of float32.

use super::window::Taps;
use super::{clamp, instructions};
use crate::band::Band;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::FloatConv;

/// `weights` are laid out as those of [`Filters`](crate::layers::Filters), and there is a bias for each output channel.
pub fn float_conv(_: &FloatConv, weights: &[f32], biases: &[f32], packer: Packer<'_>) -> Kernel<FloatConv> {
    biases.iter().chain(weights).for_each(|x| packer(&x.to_le_bytes()));
    kernel!(portable::run_float_conv, cost: |layer: &FloatConv, rows| {
        let depth = layer.window.taps() * layer.input_channels / layer.groups;
        instructions([rows, layer.window.x.output, layer.output_channels, 6 * depth + 40])
    })
}

pub unsafe fn run_float_conv(layer: &FloatConv, band: &Band) {
    let window = &layer.window;
    let depth = layer.input_channels.checked_div(layer.groups).unwrap_or(0);
    let filters = layer.output_channels.checked_div(layer.groups).unwrap_or(0);
    let (mut output, biases) = (band.output.cast::<f32>(), band.packed.cast::<f32>());
    // SAFETY: The band is valid, and only taps that fall on the input are read.
    unsafe {
        let weights = biases.add(layer.output_channels);
        for y in band.first..band.first + band.rows {
            let down = Taps::of(&window.y, y);
            for x in 0..window.x.output {
                let across = Taps::of(&window.x, x);
                for channel in 0..layer.output_channels {
                    let mut sum = 0.0;
                    let group = channel.checked_div(filters).unwrap_or(0);
                    for i in 0..down.len {
                        let row = band.inputs[0].row::<f32>(down.source + i * window.y.dilation);
                        for j in 0..across.len {
                            let column = across.source + j * window.x.dilation;
                            let pixel = row.add(column * layer.input_channels + group * depth);
                            let tap = (channel * window.y.kernel + down.first + i) * window.x.kernel;
                            let weights = weights.add((tap + across.first + j) * depth);
                            for k in 0..depth {
                                sum += *pixel.add(k) * *weights.add(k);
                            }
                        }
                    }
                    output.write(clamp(sum + *biases.add(channel), layer.output));
                    output = output.add(1);
                }
            }
        }
    }
}
