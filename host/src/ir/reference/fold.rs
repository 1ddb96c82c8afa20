//! ONNX's Col2Im, a plane and a row at a time.

use super::Task;
use super::scalar::Scalar;
use crate::ir::{Window, WindowAxis};

pub(super) fn run<T: Scalar>(task: Task<'_>, window: &Window, out: &mut [T]) {
    let (inner, outer) = window.0.split_last().expect("a window has an axis");
    let (pixels, blocks, taps) = (window.inputs(), window.outputs(), window.taps());
    out.fill(T::ZERO);
    for (image, plane) in out.chunks_exact_mut(pixels).zip(task.first / pixels..) {
        for tap in 0..taps {
            let values = &task.input::<T>(0)[(plane * taps + tap) * blocks..][..blocks];
            // The blocks of a row whose tap falls within the image are all those from `skipped` on that fit.
            let padding = -inner.reach(0, tap % inner.kernel);
            let skipped = (padding.max(0) as usize).div_ceil(inner.stride).min(inner.output);
            let start = inner.reach(skipped, tap % inner.kernel).clamp(0, inner.input as isize) as usize;
            for (row, values) in values.chunks(inner.output.max(1)).enumerate() {
                if let Some(row) = WindowAxis::source(outer, row, tap / inner.kernel) {
                    let sums = &mut image[row * inner.input..][start..inner.input];
                    add_spaced(sums, inner.stride, &values[skipped..]);
                }
            }
        }
    }
}

fn add_spaced<T: Scalar>(sums: &mut [T], stride: usize, values: &[T]) {
    let add = |(sum, &value): (&mut T, &T)| *sum = sum.add(value);
    // The compiler vectorises only the first.
    if stride == 1 {
        sums.iter_mut().zip(values).for_each(add);
    } else {
        sums.iter_mut().step_by(stride).zip(values).for_each(add);
    }
}
