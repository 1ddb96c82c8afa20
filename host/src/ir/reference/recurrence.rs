//! Recurrent layers, with plain products.

use std::ops::Range;

use super::Task;
use super::reduce::sum;
use super::scalar::Scalar;
use crate::error::Result;
use crate::ir::{Real, Recurrence, RowLayout, Sequences, StepMath, Unary};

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

pub(super) fn run<T: Scalar + Real>(task: Task<'_>, recurrence: &Recurrence, out: &mut [T]) -> Result<()> {
    let (first, inputs) = (task.first / task.output.shape()[1], &task.types[0]);
    let sequences = Sequences {
        gate_inputs: task.input(0).get(first * inputs.shape()[2]..).unwrap_or_default(),
        step_stride: inputs.stride(0),
        steps: inputs.shape()[0],
        initial_states: &task.input(1)[first * task.shape(1)[1]..],
        lengths: &task.input(2)[first..],
        vectors: task.input(3),
    };
    let mut weights = PlainWeights { weights: task.input(Recurrence::WEIGHTS), hidden: recurrence.hidden };
    recurrence.run(&mut weights, &sequences, out)
}
