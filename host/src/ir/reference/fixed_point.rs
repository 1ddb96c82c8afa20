//! The primitives of TFLite's integer arithmetic, by the functions that the chips use.

use anabranch_micro::fixed_point::{Levels, average, quantize, softmax};
use anabranch_micro::layers::{Add, Mul, Pairing};

use super::{Task, Walk, typed_mut};
use crate::ir::{FixedPointOp, Rescale, Window};
use crate::tensor::Layout;

/// A [`Walk`] pairs the elements here, so a layer sees one of each input.
const ONE_PAIR: Pairing = Pairing { period: 1, repeats: 1 };

pub(super) fn run(task: Task<'_>, op: &FixedPointOp, out: &mut [u8]) {
    let out: &mut [i8] = typed_mut(out);
    match *op {
        FixedPointOp::Rescale(ref rescale) => rescale_sums(task, rescale, out),
        FixedPointOp::Add { addends, multiplier, output } => {
            let layer = Add { pairing: ONE_PAIR, addends, multiplier, output };
            broadcast(task, out, |first, second| layer.apply(first, second));
        }
        FixedPointOp::Mul { zero_points, multiplier, output } => {
            let layer = Mul { pairing: ONE_PAIR, zero_points, multiplier, output };
            broadcast(task, out, |first, second| layer.apply(first, second));
        }
        FixedPointOp::AveragePool { ref window, low, high } => task.fill(out, |number| {
            let (sum, count) = window_sum(task, window, number);
            Levels { zero_point: 0, low, high }.apply(average(sum, count))
        }),
        FixedPointOp::Mean { ref window, input_zero_point, multiplier, output } => task.fill(out, |number| {
            let (sum, count) = window_sum(task, window, number);
            output.apply(multiplier.apply(sum.wrapping_sub(input_zero_point.wrapping_mul(count))))
        }),
        FixedPointOp::Softmax { multiplier, radius } => {
            let len = task.output.shape()[task.output.rank() - 1];
            for (input, output) in task.input(0)[task.first..].chunks(len).zip(out.chunks_mut(len)) {
                softmax(multiplier, radius, input, output);
            }
        }
        FixedPointOp::Lookup { ref table, .. } => {
            task.fill(out, |number| table[usize::from(task.inputs[0][number])].cast_signed());
        }
        FixedPointOp::Quantize(affine) => {
            let floats = task.input(0);
            task.fill(out, |number| quantize(floats[number], affine.scale, affine.zero_point));
        }
    }
}

fn rescale_sums(task: Task<'_>, rescale: &Rescale, out: &mut [i8]) {
    let Rescale { axis, biases, .. } = rescale;
    let (sums, stride) = (task.input::<i32>(0), task.output.stride(*axis));
    let (mut channel, mut left) = (task.first / stride % biases.len(), stride - task.first % stride);
    for (level, sum) in out.iter_mut().zip(&sums[task.first..]) {
        *level = rescale.apply(channel, *sum);
        left -= 1;
        if left == 0 {
            (channel, left) = (if channel + 1 == biases.len() { 0 } else { channel + 1 }, stride);
        }
    }
}

fn broadcast(task: Task<'_>, out: &mut [i8], function: impl Fn(i8, i8) -> i8) {
    let [first, second] = [0, 1].map(|input| Layout::dense(task.shape(input)).broadcast(task.output.shape()));
    Walk::new(&[&first, &second]).zip((task.input(0), task.input(1)), out, task.first, function);
}

/// The sum and the number of the taps that are not padding, for the output with this number.
fn window_sum(task: Task<'_>, window: &Window, number: usize) -> (i32, i32) {
    let plane: &[i8] = &task.input(0)[number / window.outputs() * window.inputs()..];
    let place = number % window.outputs();
    let sources = (0..window.taps()).filter_map(|tap| window.source(place, tap));
    sources
        .fold((0, 0), |(sum, count), source| (sum.wrapping_add(plane[source].into()), count.wrapping_add(1)))
}
