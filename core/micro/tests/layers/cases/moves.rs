//! Random layers that only move bytes.

use anabranch_micro::layers::{Axis, Fill, Gather, Stride};
use anabranch_micro::portable;
use fastrand::Rng;

use super::bench::{Access, Tensors, Trial};
use super::shapes::{between, channels, height, pick};
use super::slots::JUNK;

pub fn fill(trial: &mut Trial<'_>) {
    let rng = &mut trial.rng;
    let words = [rng.u32(..), u32::from_le_bytes([rng.u8(..); 4])];
    let (height, layer) = (height(rng), Fill { row_bytes: channels(rng), word: pick(rng, words) });
    let expected =
        trial.slots.table(height * layer.row_bytes, |i| layer.word.to_le_bytes()[i % layer.row_bytes % 4]);
    let tensors =
        Tensors::<u8, _> { y: Axis::pointwise(height), inputs: &[], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| portable::fill(&layer));
}

/// Nests the axes in a random order, with gaps of whole `unit`s. Gives their steps, and the bytes that they span.
fn nest(rng: &mut Rng, lens: [usize; 3], run_bytes: usize, unit: usize) -> ([usize; 3], usize) {
    let (mut steps, mut span) = ([0; 3], run_bytes);
    for axis in pick(rng, [[2, 1, 0], [1, 2, 0], [0, 2, 1], [0, 1, 2]]) {
        steps[axis] = span + unit * between(rng, 0..=1);
        span += (lens[axis] - 1) * steps[axis];
    }
    (steps, span)
}

pub fn gather(trial: &mut Trial<'_>) {
    let rng = &mut trial.rng;
    let (height, unit, longest) = (height(rng), pick(rng, [1, 2, 4]), pick(rng, [1, 4, 40]));
    let (run_bytes, offset) = (unit * between(rng, 1..=longest), unit * between(rng, 0..=3));
    let lens = [3, 3, 5].map(|most| between(rng, 1..=most));
    let ((from, input_bytes), (to, span)) =
        (nest(rng, lens, run_bytes, unit), nest(rng, lens, run_bytes, unit));
    let axes = [0, 1, 2].map(|i| Stride {
        len: lens[i],
        input: from[i] as isize * pick(rng, [1, 1, 1, -1, 0]),
        output: to[i],
    });
    let layer = Gather { row_bytes: offset + span + unit * between(rng, 0..=2), offset, axes, run_bytes };
    let origin = axes.iter().map(|axis| (axis.len - 1) * axis.input.min(0).unsigned_abs()).sum();

    let input = trial.random(height * input_bytes, |rng| rng.u8(..));
    let expected = trial.slots.table(height * layer.row_bytes, |_| JUNK);
    for (input, output) in input.chunks(input_bytes).zip(expected.chunks_mut(layer.row_bytes)) {
        for mut run in 0..lens.iter().product() {
            let (mut source, mut destination) = (origin as isize, offset);
            for axis in axes {
                source += (run % axis.len) as isize * axis.input;
                destination += run % axis.len * axis.output;
                run /= axis.len;
            }
            output[destination..][..run_bytes].copy_from_slice(&input[source as usize..][..run_bytes]);
        }
    }
    let tensors =
        Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Gather(origin) };
    trial.run(&layer, &tensors, |_| portable::gather(&layer));
}
