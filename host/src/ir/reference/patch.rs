//! Im2col, col2im and the gradient of max pooling, which move values between an image and the taps of a window.

use super::Task;
use super::reduce::sum;
use crate::ir::{PatchOp, Window};

pub(super) fn run(task: Task<'_>, patch_op: PatchOp, window: &Window, out: &mut [f32]) {
    let (x, inputs, outputs, taps) = (task.input::<f32>(0), window.inputs(), window.outputs(), window.taps());
    match patch_op {
        PatchOp::Im2Col => task.fill(out, |number| {
            let channels = task.shape(0)[1];
            let (patch, tap) = (number / channels / taps, number / channels % taps);
            let plane = patch / outputs * channels + number % channels;
            window.source(patch % outputs, tap).map_or(0.0, |source| x[plane * inputs + source])
        }),
        PatchOp::Col2Im => task.fill(out, |number| {
            let channels = task.shape(0)[3];
            let (image, channel) = (number / inputs / channels, number / inputs % channels);
            sum(window
                .taps_on(number % inputs)
                .map(|(tap, output)| x[((image * outputs + output) * taps + tap) * channels + channel]))
        }),
        PatchOp::MaxPoolGrad => task.fill(out, |number| {
            let (plane, maxima, gradient) = (number / inputs, task.input::<f32>(1), task.input::<f32>(2));
            let winner = |output: usize| {
                let maximum = maxima[plane * outputs + output];
                let value = |tap| window.source(output, tap).map(|source| x[plane * inputs + source]);
                if maximum.is_nan() {
                    (0..taps).rfind(|&tap| value(tap).is_some_and(f32::is_nan))
                } else {
                    (0..taps).find(|&tap| value(tap) == Some(maximum))
                }
            };
            let won = window.taps_on(number % inputs).filter(|&(tap, output)| winner(output) == Some(tap));
            sum(won.map(|(_, output)| gradient[plane * outputs + output]))
        }),
    }
}
