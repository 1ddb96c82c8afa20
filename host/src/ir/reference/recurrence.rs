//! Recurrent layers, with plain products.

use std::ops::Range;

use super::Task;
use super::reduce::sum;
use super::scalar::Scalar;
use crate::error::Result;
use crate::ir::{Affine, Real, Recurrence, RowLayout, Sequences, StepMath, Unary};
use crate::tensor::DType;

struct PlainWeights<'a, T> {
    weights: &'a [T],
    hidden: usize,
}

impl<T: Scalar + Real> StepMath<T> for PlainWeights<'_, T> {
    fn multiply(&mut self, rows: &mut [T], layout: RowLayout, source: usize, gates: Range<usize>) {
        let Self { weights, hidden } = *self;
        for row in rows.chunks_mut(layout.len) {
            for unit in gates.start * hidden..gates.end * hidden {
                let pairs = row[source..][..hidden].iter().zip(&weights[unit * hidden..]);
                row[layout.gates + unit] = sum(pairs.map(|(&state, &weight)| state * weight));
            }
        }
    }

    fn activate(&self, unary: Unary, values: &mut [T]) {
        values.iter_mut().for_each(|value| *value = unary.apply(*value));
    }
}

struct QuantizedWeights<'a> {
    task: Task<'a>,
    hidden: usize,
}

impl StepMath<f32> for QuantizedWeights<'_> {
    fn multiply(&mut self, rows: &mut [f32], layout: RowLayout, source: usize, gates: Range<usize>) {
        let (&Self { task, hidden }, first) = (&*self, Recurrence::WEIGHTS);
        let level = |input: usize, at: usize| task.types[input].dtype().get(task.inputs[input], at).to_i32();
        let states = rows.chunks(layout.len).flat_map(|row| &row[source..][..hidden]);
        let affine =
            Affine::spanning(states.fold([0.0; 2], |[min, max], state| [state.min(min), state.max(max)]));
        for row in rows.chunks_mut(layout.len) {
            for unit in gates.start * hidden..gates.end * hidden {
                let products = row[source..][..hidden].iter().zip(unit * hidden..).map(|(&state, at)| {
                    (affine.quantize(state, DType::U8) - affine.zero_point)
                        * (level(first, at) - level(first + 2, unit))
                });
                row[layout.gates + unit] =
                    sum(products) as f32 * (affine.scale * task.input::<f32>(first + 1)[unit]);
            }
        }
    }

    fn activate(&self, unary: Unary, values: &mut [f32]) {
        values.iter_mut().for_each(|value| *value = unary.apply(*value));
    }
}

fn sequences<T: Real>(task: Task<'_>) -> Sequences<'_, T> {
    let (first, inputs) = (task.first / task.output.shape()[1], &task.types[0]);
    Sequences {
        gate_inputs: task.input(0).get(first * inputs.shape()[2]..).unwrap_or_default(),
        step_stride: inputs.stride(0),
        steps: inputs.shape()[0],
        initial_states: &task.input(1)[first * task.shape(1)[1]..],
        lengths: &task.input(2)[first..],
        vectors: task.input(3),
    }
}

pub(super) fn run<T: Scalar + Real>(task: Task<'_>, recurrence: &Recurrence, out: &mut [T]) -> Result<()> {
    let mut weights = PlainWeights { weights: task.input(Recurrence::WEIGHTS), hidden: recurrence.hidden };
    recurrence.run(&mut weights, &sequences(task), out)
}

pub(super) fn run_quantized(task: Task<'_>, recurrence: &Recurrence, out: &mut [f32]) -> Result<()> {
    recurrence.run(&mut QuantizedWeights { task, hidden: recurrence.hidden }, &sequences(task), out)
}
