//! The loop over time and the cells' formulas, which the reference evaluation and the tuned kernels share.

use std::ops::Range;

use super::{Cell, Recurrence, RowLayout};
use crate::error::{Result, ensure};
use crate::ir::{Real, Unary};

/// The costly parts of a step. An implementation holds the recurrent weights, in whatever form suits it.
pub(crate) trait StepMath<T> {
    /// In each of `rows`, sets these `gates` to their weights times the `hidden` elements from `source` on, which are
    /// apart from those gates.
    fn multiply(&mut self, rows: &mut [T], layout: RowLayout, source: usize, gates: Range<usize>);

    fn activate(&self, unary: Unary, values: &mut [T]);
}

/// Some adjacent sequences of a batch. Each of the first three inputs starts at the first of them.
pub(crate) struct Sequences<'a, T> {
    pub gate_inputs: &'a [T],
    /// From one step of `gate_inputs` to the next.
    pub step_stride: usize,
    pub steps: usize,
    pub initial_states: &'a [T],
    pub lengths: &'a [i64],
    pub vectors: &'a [T],
}

#[inline(always)]
fn combine<T: Copy>(values: &mut [T], others: &[T], function: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}

#[inline(always)]
fn combine_pairs<T: Copy>(values: &mut [T], [a, b]: [&[T]; 2], function: impl Fn(T, T, T) -> T) {
    values.iter_mut().zip(a).zip(b).for_each(|((value, &a), &b)| *value = function(*value, a, b));
}

impl Recurrence {
    /// Fills the output's `rows` for `sequences`. Only a length out of range can make it fail.
    #[inline(always)]
    pub fn run<T: Real>(
        &self,
        math: &mut impl StepMath<T>,
        sequences: &Sequences<'_, T>,
        rows: &mut [T],
    ) -> Result<()> {
        let (layout, hidden, gates) = (self.row_layout(sequences.steps), self.hidden, self.cell.gates());
        let longest = self.start(sequences, layout, rows)?;
        let resets_first = self.cell == Cell::Gru { linear_before_reset: false };
        for step in 0..longest {
            // The time that a sequence has reached and its inputs there, unless it has ended.
            let position = |number: usize| {
                let left = (sequences.lengths[number] as usize).checked_sub(step + 1)?;
                let time = if self.is_reverse { left } else { step };
                let start = time * sequences.step_stride + number * gates * hidden;
                Some((time, &sequences.gate_inputs[start..][..gates * hidden]))
            };
            if resets_first {
                math.multiply(rows, layout, layout.states, 0..2);
                for (number, row) in rows.chunks_exact_mut(layout.len).enumerate() {
                    let Some((_, inputs)) = position(number) else { continue };
                    let (state, gates) = row[layout.states..].split_at_mut(hidden);
                    self.open_gru_gates(math, inputs, gates);
                    combine(&mut gates[self.units(1..2)], state, |reset, state| reset * state);
                }
                math.multiply(rows, layout, layout.gates + hidden, 2..3);
            } else {
                math.multiply(rows, layout, layout.states, 0..gates);
            }
            for (number, row) in rows.chunks_exact_mut(layout.len).enumerate() {
                let Some((time, inputs)) = position(number) else { continue };
                let (states, gates) = row[layout.states..].split_at_mut(layout.gates - layout.states);
                self.advance(math, inputs, sequences.vectors, gates, states);
                row.copy_within(layout.states..layout.states + hidden, time * hidden);
            }
        }
        Ok(())
    }

    /// Sets the states, and clears the outputs past each sequence's end. Returns the longest length.
    fn start<T: Real>(
        &self,
        sequences: &Sequences<'_, T>,
        layout: RowLayout,
        rows: &mut [T],
    ) -> Result<usize> {
        let initial_states = sequences.initial_states.chunks(layout.gates - layout.states);
        let (steps, mut longest) = (sequences.steps, 0);
        for ((row, &len), initial) in rows.chunks_mut(layout.len).zip(sequences.lengths).zip(initial_states) {
            ensure!(
                (0..=steps as i64).contains(&len),
                "a sequence's length is {len}, and there are {steps} steps"
            );
            row[len as usize * self.hidden..].fill(T::from(0.0));
            // As in onnxruntime, an empty sequence ends in states of zero.
            if len > 0 {
                row[layout.states..layout.gates].copy_from_slice(initial);
            }
            longest = longest.max(len as usize);
        }
        Ok(longest)
    }

    /// Updates one sequence's `states`, from `gates` that hold the recurrent product.
    #[inline(always)]
    fn advance<T: Real>(
        &self,
        math: &impl StepMath<T>,
        inputs: &[T],
        vectors: &[T],
        gates: &mut [T],
        states: &mut [T],
    ) {
        match self.cell {
            Cell::Rnn => {
                combine_pairs(states, [gates, inputs], |_, product, input| product + input);
                self.activate_gates(math, 0, states);
            }
            Cell::Gru { linear_before_reset } => {
                if linear_before_reset {
                    self.open_gru_gates(math, inputs, gates);
                    let (reset, candidate) = gates[self.hidden..].split_at_mut(self.hidden);
                    combine_pairs(candidate, [vectors, reset], |product, bias, reset| {
                        (product + bias) * reset
                    });
                }
                let (update, candidate) = gates.split_at_mut(2 * self.hidden);
                combine(candidate, &inputs[self.units(2..3)], T::add);
                self.activate_gates(math, 1, candidate);
                combine_pairs(states, [update, candidate], |old, z, new| (T::from(1.0) - z) * new + z * old);
            }
            Cell::Lstm { input_forget, .. } => {
                combine(gates, inputs, T::add);
                self.advance_lstm(math, input_forget, vectors, gates, states);
            }
        }
    }

    /// Finishes the update and reset gates.
    #[inline(always)]
    fn open_gru_gates<T: Real>(&self, math: &impl StepMath<T>, inputs: &[T], gates: &mut [T]) {
        let gates = &mut gates[self.units(0..2)];
        combine(gates, inputs, T::add);
        self.activate_gates(math, 0, gates);
    }

    #[inline(always)]
    fn advance_lstm<T: Real>(
        &self,
        math: &impl StepMath<T>,
        input_forget: bool,
        peepholes: &[T],
        gates: &mut [T],
        states: &mut [T],
    ) {
        let [input, output, forget] = [0, 1, 2].map(|gate| self.units(gate..gate + 1));
        let (state, cell) = states.split_at_mut(self.hidden);
        let (gates, candidate) = gates.split_at_mut(forget.end);
        let peep = |gates: &mut [T], gate: &Range<usize>, cell: &[T]| {
            let (gate, weights) = (&mut gates[gate.clone()], &peepholes[gate.clone()]);
            combine_pairs(gate, [weights, cell], |sum, weight, cell| sum + weight * cell);
            self.activate_gates(math, 0, gate);
        };
        if peepholes.is_empty() {
            self.activate_gates(math, 0, gates);
        } else {
            peep(gates, &input, cell);
            peep(gates, &forget, cell);
        }
        self.activate_gates(math, 1, candidate);
        combine(candidate, &gates[input.clone()], T::mul);
        if input_forget {
            combine_pairs(cell, [&gates[input], candidate], |old, input, new| {
                (T::from(1.0) - input) * old + new
            });
        } else {
            combine_pairs(cell, [&gates[forget], candidate], |old, forget, new| forget * old + new);
        }
        if !peepholes.is_empty() {
            peep(gates, &output, cell);
        }
        state.copy_from_slice(cell);
        self.activations[2].apply(math, state);
        combine(state, &gates[output], T::mul);
    }

    /// Clips `gates`, and applies the activation with this number.
    #[inline(always)]
    fn activate_gates<T: Real>(&self, math: &impl StepMath<T>, number: usize, gates: &mut [T]) {
        if let Some(clip) = self.clip {
            math.activate(Unary::clip(-clip, clip), gates);
        }
        self.activations[number].apply(math, gates);
    }
}
