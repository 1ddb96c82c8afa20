//! Recurrent weights of 8 bits. At each step, the batch's states are quantised to uint8 to multiply them.

use std::ops::Range;

use super::{Recurrence, RowLayout, StepMath};
use crate::ir::{Affine, Unary};
use crate::tensor::typed;

/// The states that are quantised at once, on the stack. Their products are summed exactly.
const CHUNK: usize = 1024;

pub(crate) struct QuantizedWeights<'a, F> {
    hidden: usize,
    is_signed: bool,
    weights: &'a [u8],
    scales: &'a [f32],
    zero_points: &'a [u8],
    activate: F,
}

impl<'a, F> QuantizedWeights<'a, F> {
    /// From all the primitive's `inputs`, and a function that applies an activation.
    pub fn new(hidden: usize, is_signed: bool, inputs: &[&'a [u8]], activate: F) -> Self {
        let own = &inputs[Recurrence::WEIGHTS..];
        Self { hidden, is_signed, weights: own[0], scales: typed(own[1]), zero_points: own[2], activate }
    }
}

impl<F: Fn(Unary, &mut [f32])> StepMath<f32> for QuantizedWeights<'_, F> {
    #[inline(always)]
    fn multiply(&mut self, rows: &mut [f32], layout: RowLayout, source: usize, gates: Range<usize>) {
        let (hidden, units) = (self.hidden, gates.start * self.hidden..gates.end * self.hidden);
        let states = rows.chunks(layout.len).flat_map(|row| &row[source..][..hidden]);
        let Affine { scale, zero_point } =
            Affine::spanning(states.fold([0.0; 2], |[min, max], &state| [state.min(min), state.max(max)]));
        let (lowest, highest) = (-zero_point as f32, (255 - zero_point) as f32);
        let mut levels = [0i16; CHUNK];
        for row in rows.chunks_mut(layout.len) {
            row[layout.gates..][units.clone()].fill(0.0);
            for first in (0..hidden).step_by(CHUNK) {
                let levels = &mut levels[..CHUNK.min(hidden - first)];
                for (level, state) in levels.iter_mut().zip(&row[source + first..]) {
                    *level = (state / scale).round_ties_even().max(lowest).min(highest) as i16;
                }
                let total: i32 = levels.iter().map(|&level| i32::from(level)).sum();
                for unit in units.clone() {
                    let (weights, zero_point) =
                        (&self.weights[unit * hidden + first..], self.zero_points[unit]);
                    let sum = if self.is_signed {
                        dot::<i8>(levels, typed(weights)) - total * i32::from(zero_point as i8)
                    } else {
                        dot(levels, weights) - total * i32::from(zero_point)
                    };
                    row[layout.gates + unit] += sum as f32 * (scale * self.scales[unit]);
                }
            }
        }
    }

    #[inline(always)]
    fn activate(&self, unary: Unary, values: &mut [f32]) {
        (self.activate)(unary, values);
    }
}

#[inline(always)]
fn dot<T: Copy + Into<i16>>(levels: &[i16], weights: &[T]) -> i32 {
    levels.iter().zip(weights).map(|(&level, &weight)| i32::from(level) * i32::from(weight.into())).sum()
}
