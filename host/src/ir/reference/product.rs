//! Matrix products and convolutions.

use super::index::for_each_block;
use super::reduce::sum;
use super::scalar::{Scalar, with_real};
use super::{Task, typed, typed_mut};
use crate::error::Result;
use crate::ir::{Epilogue, Real, Window};
use crate::tensor::DType;

/// Which matrix of a stack of `shape` takes part in matrix number `matrix` of the broadcast `output`.
pub(super) fn stack_index(shape: &[usize], output: &[usize], mut matrix: usize) -> usize {
    let (mut index, mut stride) = (0, 1);
    for (&dim, &out_dim) in shape.iter().rev().zip(output.iter().rev()).skip(2) {
        index += stride * (matrix % out_dim % dim);
        matrix /= out_dim;
        stride *= dim;
    }
    index
}

pub(super) fn matmul<T: Scalar>(task: Task<'_>, transposed_rhs: bool, out: &mut [T]) -> Result<()> {
    let (a, b, shape) = (task.input::<T>(0), task.input::<T>(1), task.output.shape());
    let rows = shape[shape.len() - 2];
    let columns = shape[shape.len() - 1];
    let depth = task.shape(0)[task.types[0].rank() - 1];
    let (depth_stride, column_stride) = if transposed_rhs { (1, depth) } else { (columns, 1) };
    // Only float32 is summed in a wider type. The others can be summed in place, a whole row at a time.
    let sums_in_place = !transposed_rhs && task.output.dtype() != DType::F32;
    for_each_block(task, columns, out, |row, first_column, out| {
        let a = &a[(stack_index(task.shape(0), shape, row / rows) * rows + row % rows) * depth..][..depth];
        let b_start =
            stack_index(task.shape(1), shape, row / rows) * depth * columns + first_column * column_stride;
        if sums_in_place {
            out.fill(T::ZERO);
            for (k, &a) in a.iter().enumerate() {
                out.iter_mut()
                    .zip(&b[b_start + k * columns..])
                    .for_each(|(sum, &b)| *sum = sum.add(a.mul(b)));
            }
        } else {
            for (out, start) in out.iter_mut().zip((b_start..).step_by(column_stride.max(1))) {
                *out = sum(a.iter().enumerate().map(|(k, a)| a.mul(b[start + k * depth_stride])));
            }
        }
        Ok(())
    })
}

pub(super) fn conv<T: Scalar + Real>(task: Task<'_>, window: &Window, groups: usize, out: &mut [T]) {
    let (x, w) = (task.input::<T>(0), task.input::<T>(1));
    let (filters, depth) = (task.shape(1)[0], task.shape(1)[1]);
    let (inputs, outputs, taps) = (window.inputs(), window.outputs(), window.taps());
    task.fill(out, |number| {
        let image = number / outputs / filters;
        let filter = number / outputs % filters;
        let place = number % outputs;
        let first_channel = (image * groups + filter / (filters / groups)) * depth;
        let sources = (0..taps).filter_map(|tap| Some((tap, window.source(place, tap)?)));
        sum(sources.flat_map(|(tap, source)| {
            (0..depth)
                .map(move |c| x[(first_channel + c) * inputs + source] * w[(filter * depth + c) * taps + tap])
        }))
    });
}

pub(super) fn conv_transpose<T: Scalar + Real>(
    task: Task<'_>,
    window: &Window,
    groups: usize,
    out: &mut [T],
) {
    let (x, w) = (task.input::<T>(0), task.input::<T>(1));
    let (depth, width) = (task.shape(1)[0] / groups, task.shape(1)[1]);
    let (inputs, outputs, taps) = (window.outputs(), window.inputs(), window.taps());
    task.fill(out, |number| {
        let image_group = number / outputs / width;
        let filter = number / outputs % width;
        let place = number % outputs;
        let (x_channel, w_channel) = (image_group * depth, image_group % groups * depth);
        sum(window.taps_on(place).flat_map(|(tap, source)| {
            (0..depth).map(move |c| {
                x[(x_channel + c) * inputs + source] * w[((w_channel + c) * width + filter) * taps + tap]
            })
        }))
    });
}

pub(super) fn conv_backward_weights(task: Task<'_>, window: &Window, out: &mut [f32]) {
    let (x, gradient) = (task.input::<f32>(0), task.input::<f32>(1));
    let (images, channels, filters) = (task.shape(0)[0], task.shape(0)[1], task.shape(1)[1]);
    let (inputs, outputs, taps) = (window.inputs(), window.outputs(), window.taps());
    task.fill(out, |number| {
        let (filter, tap, channel) = (number / channels / taps, number / channels % taps, number % channels);
        let sources = (0..outputs).filter_map(|place| Some((place, window.source(place, tap)?)));
        sum(sources.flat_map(|(place, source)| {
            (0..images).map(move |image| {
                x[(image * channels + channel) * inputs + source]
                    * gradient[(image * filters + filter) * outputs + place]
            })
        }))
    });
}

/// Applies the epilogue, which only products of floats have.
pub(super) fn apply_epilogue(task: Task<'_>, epilogue: Epilogue, channel_axis: usize, out: &mut [u8]) {
    if epilogue == Epilogue::default() {
        return;
    }
    let (bias, residual) = epilogue.split(&task.inputs[2..]);
    let channels = task.output.shape()[channel_axis];
    let inner = task.output.stride(channel_axis);
    with_real!(task.output.dtype(), T => for (element, number) in typed_mut::<T>(out).iter_mut().zip(task.first..) {
        *element += bias.map_or(0.0, |bias| typed(bias)[number / inner % channels]);
        *element += residual.map_or(0.0, |residual| typed(residual)[number]);
        *element = epilogue.activation.map_or(*element, |activation| activation.apply(*element));
    });
}
