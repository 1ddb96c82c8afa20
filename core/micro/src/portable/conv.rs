//! Convolutions of int8.

use super::instructions;
use super::window::Taps;
use crate::band::Band;
use crate::fixed_point::Multiplier;
use crate::kernel::{Kernel, Packer, kernel};
use crate::layers::{Conv, Filters};

pub fn conv(_: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    for (bias, multiplier) in filters.biases.iter().zip(filters.multipliers) {
        packer([*bias, multiplier.fraction, multiplier.shift].map(i32::to_le_bytes).as_flattened());
    }
    packer(bytemuck::cast_slice(filters.weights));
    kernel!(portable::run_conv, cost: |layer: &Conv, rows| {
        let depth = layer.window.taps() * layer.input_channels / layer.groups;
        instructions([rows, layer.window.x.output, layer.output_channels, 6 * depth + 40])
    })
}

pub unsafe fn run_conv(layer: &Conv, band: &Band) {
    let window = &layer.window;
    let depth = layer.input_channels.checked_div(layer.groups).unwrap_or(0);
    let filters = layer.output_channels.checked_div(layer.groups).unwrap_or(0);
    let mut output = band.output.cast::<i8>();
    // SAFETY: The band is valid, and only taps that fall on the input are read.
    unsafe {
        let weights = band.packed.add(12 * layer.output_channels).cast::<i8>();
        for y in band.first..band.first + band.rows {
            let down = Taps::of(&window.y, y);
            for x in 0..window.x.output {
                let across = Taps::of(&window.x, x);
                for channel in 0..layer.output_channels {
                    let [mut sum, fraction, shift] = band.packed.cast::<[i32; 3]>().add(channel).read();
                    let group = channel.checked_div(filters).unwrap_or(0);
                    for i in 0..down.len {
                        let row = band.inputs[0].row::<i8>(down.source + i * window.y.dilation);
                        for j in 0..across.len {
                            let column = across.source + j * window.x.dilation;
                            let pixel = row.add(column * layer.input_channels + group * depth);
                            let tap = (channel * window.y.kernel + down.first + i) * window.x.kernel;
                            let weights = weights.add((tap + across.first + j) * depth);
                            for k in 0..depth {
                                let level = i32::from(*pixel.add(k)) - layer.input_zero_point;
                                sum = sum.wrapping_add(level * i32::from(*weights.add(k)));
                            }
                        }
                    }
                    output.write(layer.output.apply(Multiplier { fraction, shift }.apply(sum)));
                    output = output.add(1);
                }
            }
        }
    }
}
