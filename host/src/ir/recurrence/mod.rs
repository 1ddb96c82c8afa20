//! One direction of a recurrent layer, as a single primitive that loops over time.

mod activation;
mod steps;

use std::ops::Range;

pub(crate) use activation::Activation;
pub(crate) use steps::{Sequences, StepMath};

use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// Its inputs are:
///
/// 0. `[steps, batch, gates × hidden]`: the inputs' share of each gate, with the biases.
/// 1. `[batch, states × hidden]`: the initial hidden state, and then an LSTM's cell state.
/// 2. `[batch]` int64: the length of each sequence.
/// 3. The cell's [vectors](Cell::vectors), one after another.
/// 4. `[gates × hidden, hidden]`: the recurrent weights.
///
/// An LSTM's weights may be 8-bit, and are then followed by a scale and a zero point for each of their rows. At each step,
/// the hidden states of the whole batch are quantised to uint8 to multiply them.
///
/// Its output has a [row](RowLayout) for each sequence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Recurrence {
    pub cell: Cell,
    pub hidden: usize,
    /// ONNX's `f`, `g` and `h`, of which a GRU uses two and an RNN one.
    pub activations: [Activation; 3],
    /// A bound on the size of each gate before its activation.
    pub clip: Option<f32>,
    pub is_reverse: bool,
}

/// The gates are in ONNX's order: input, output, forget and candidate; or update, reset and candidate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Rnn,
    Gru { linear_before_reset: bool },
    Lstm { has_peepholes: bool, input_forget: bool },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }

    /// How many further weights each unit has: an LSTM's peepholes, or the bias that a GRU's reset gate scales.
    pub fn vectors(self) -> usize {
        match self {
            Self::Gru { linear_before_reset: true } => 1,
            Self::Lstm { has_peepholes: true, .. } => 3,
            _ => 0,
        }
    }
}

/// A row of the output: the hidden state at each step, the final states, and room to work out the gates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowLayout {
    /// Where the states start.
    pub states: usize,
    /// Where the gates start.
    pub gates: usize,
    pub len: usize,
}

impl Recurrence {
    /// The position of the recurrent weights among the inputs.
    pub const WEIGHTS: usize = 4;

    /// Whether the primitive with these inputs has 8-bit weights. Its sequences then share a scale, and cannot be parted.
    pub fn is_quantized<T>(inputs: &[T]) -> bool {
        inputs.len() > Self::WEIGHTS + 1
    }

    pub fn row_layout(&self, steps: usize) -> RowLayout {
        let states = steps * self.hidden;
        let gates = states + self.cell.states() * self.hidden;
        RowLayout { states, gates, len: gates + self.cell.gates() * self.hidden }
    }

    /// The elements of these gates, or states.
    #[inline(always)]
    pub fn units(&self, numbers: Range<usize>) -> Range<usize> {
        numbers.start * self.hidden..numbers.end * self.hidden
    }

    pub fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let Self { cell, hidden, .. } = *self;
        let (dtype, width) = (inputs[0].dtype(), cell.gates() * hidden);
        let (steps, batch) = (inputs[0].shape()[0], inputs[0].shape()[1]);
        ensure!(matches!(dtype, DType::F32 | DType::F64), "the input is {dtype}, where floats are needed");
        let weights = if Self::is_quantized(inputs) { inputs[Self::WEIGHTS].dtype() } else { dtype };
        let is_8_bit_lstm =
            matches!((cell, dtype, weights), (Cell::Lstm { .. }, DType::F32, DType::I8 | DType::U8));
        let fits = is_8_bit_lstm || !Self::is_quantized(inputs);
        ensure!(fits, "the input is {dtype}, and the quantised weights {weights}");
        let expected: [(&str, DType, &[usize]); 7] = [
            ("gates' inputs", dtype, &[steps, batch, width]),
            ("initial states", dtype, &[batch, cell.states() * hidden]),
            ("sequence lengths", DType::I64, &[batch]),
            ("peepholes or biases", dtype, &[cell.vectors() * hidden]),
            ("recurrent weights", weights, &[width, hidden]),
            ("recurrent weights' scales", dtype, &[width]),
            ("recurrent weights' zero points", weights, &[width]),
        ];
        for ((what, dtype, shape), &input) in expected.into_iter().zip(inputs) {
            let needed = TensorType::new(dtype, shape)?;
            ensure!(*input == needed, "the {what} are {input}, where {needed} is needed");
        }
        TensorType::new(dtype, [batch, self.row_layout(steps).len])
    }
}
