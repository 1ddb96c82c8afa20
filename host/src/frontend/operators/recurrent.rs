//! LSTM, GRU and RNN: for each direction, one product of all the inputs, and then a [`Recurrence`].

use super::call::{Call, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Activation, Binary, Cell, Epilogue, Op, Operands, Recurrence, Unary, Value, joined};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[define("GRU", gru), define("LSTM", lstm), define("RNN", rnn)];

fn rnn(c: &mut Call<'_>) -> Result<Value> {
    with_float_weights(c, Cell::Rnn)
}

fn gru(c: &mut Call<'_>) -> Result<Value> {
    let linear_before_reset = c.flag("linear_before_reset", false)?;
    with_float_weights(c, Cell::Gru { linear_before_reset })
}

fn lstm(c: &mut Call<'_>) -> Result<Value> {
    let cell = lstm_cell(c)?;
    with_float_weights(c, cell)
}

pub(super) fn lstm_cell(c: &mut Call<'_>) -> Result<Cell> {
    Ok(Cell::Lstm { has_peepholes: c.optional(7).is_some(), input_forget: c.flag("input_forget", false)? })
}

fn with_float_weights(c: &mut Call<'_>, cell: Cell) -> Result<Value> {
    let (input_weights, recurrent_weights) = (c.input(1)?, c.input(2)?);
    let hidden = c.shape(recurrent_weights).last().copied().unwrap_or(0);
    let layer = Layer::read(c, cell, hidden)?;
    let width = cell.gates() * layer.hidden;
    let mut results = Operands::new();
    for direction in 0..layer.directions.len() {
        let weights = layer.part(c, "W", input_weights, direction, &[width, layer.input_size])?;
        let matmul = Op::MatMul { transposed_rhs: true, epilogue: Epilogue::default() };
        let product = c.apply(matmul, &[layer.x, weights])?;
        let mut inputs = layer.inputs(c, direction, product)?;
        inputs.push(layer.part(c, "R", recurrent_weights, direction, &[width, layer.hidden])?);
        results.push(c.apply(Op::Recurrence(layer.directions[direction]), &inputs)?);
    }
    layer.outputs(c, &results)
}

/// All of a recurrent node but its two matrices of weights.
pub(super) struct Layer {
    /// As `[steps, batch, input_size]`.
    pub x: Value,
    pub input_size: usize,
    pub hidden: usize,
    pub directions: Vec<Recurrence>,
    steps: usize,
    batch: usize,
    is_batch_first: bool,
}

impl Layer {
    /// `hidden` is the size that the weights imply.
    pub fn read(c: &mut Call<'_>, cell: Cell, hidden: usize) -> Result<Self> {
        let (mut x, is_batch_first) = (c.input(0)?, c.flag("layout", false)?);
        ensure!(c.rank(x) == 3, "the input is {:?}, where 3 dimensions are needed", c.shape(x));
        if is_batch_first {
            x = c.transpose(x, [1, 0, 2])?;
        }
        // This only said whether the first output may be left out.
        c.flag("output_sequence", false)?;
        let hidden = count("hidden_size", c.attribute_or("hidden_size", hidden as i64)?, 1)?;
        let clip = c.attribute::<f32>("clip")?;
        ensure!(clip.is_none_or(|clip| clip > 0.0), "attribute \"clip\" must be above 0");
        let choices: [(_, &[_]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let reversals = c.choice("direction", &choices)?;
        let directions = activations(c, cell, reversals.len())?
            .into_iter()
            .zip(reversals)
            .map(|(activations, &is_reverse)| Recurrence { cell, hidden, activations, clip, is_reverse })
            .collect();
        let shape = c.shape(x);
        Ok(Self {
            x,
            input_size: shape[2],
            hidden,
            directions,
            steps: shape[0],
            batch: shape[1],
            is_batch_first,
        })
    }

    /// The part of `value` for one direction, which must be of `shape`.
    pub fn part(
        &self,
        c: &mut Call<'_>,
        name: &str,
        value: Value,
        direction: usize,
        shape: &[usize],
    ) -> Result<Value> {
        let (given, needed) = (c.shape(value), joined([&[self.directions.len()], shape]));
        ensure!(given == needed, "{name} is {given:?}, where {needed:?} is needed");
        let part = c.slice(value, 0, direction..direction + 1)?;
        c.reshape(part, shape)
    }

    /// A recurrence's inputs before its weights. `product` is that of `x` and this direction's input weights.
    pub fn inputs(&self, c: &mut Call<'_>, direction: usize, product: Value) -> Result<Operands> {
        let cell = self.directions[direction].cell;
        let (gate_inputs, mut vectors) = self.biased(c, direction, product)?;
        if let Cell::Lstm { has_peepholes: true, .. } = cell {
            let peepholes = c.input(7)?;
            vectors = self.part(c, "P", peepholes, direction, &[3 * self.hidden])?;
        }
        let mut states = Operands::new();
        for (name, position) in ["initial_h", "initial_c"].into_iter().zip(5..).take(cell.states()) {
            states.push(self.initial_state(c, name, position, direction)?);
        }
        let states = concat(c, 1, &states)?;
        Ok(Operands::from_slice(&[gate_inputs, states, self.lengths(c)?, vectors]))
    }

    /// Adds the biases to `product`. The recurrent bias that a GRU's reset gate scales is returned beside that.
    fn biased(&self, c: &mut Call<'_>, direction: usize, product: Value) -> Result<(Value, Value)> {
        let cell = self.directions[direction].cell;
        let width = cell.gates() * self.hidden;
        let kept = if matches!(cell, Cell::Gru { .. }) { cell.vectors() * self.hidden } else { 0 };
        let zeros = self.zeros(c, &[kept])?;
        let Some(biases) = c.optional(3) else { return Ok((product, zeros)) };
        let biases = self.part(c, "B", biases, direction, &[2 * width])?;
        let input_bias = c.slice(biases, 0, 0..width)?;
        let mut recurrent_bias = c.slice(biases, 0, width..2 * width - kept)?;
        if kept > 0 {
            recurrent_bias = concat(c, 0, &[recurrent_bias, zeros])?;
        }
        let bias = c.binary(Binary::Add, input_bias, recurrent_bias)?;
        Ok((c.binary(Binary::Add, product, bias)?, c.slice(biases, 0, 2 * width - kept..2 * width)?))
    }

    fn initial_state(
        &self,
        c: &mut Call<'_>,
        name: &str,
        position: usize,
        direction: usize,
    ) -> Result<Value> {
        let shape = [self.batch, self.hidden];
        let Some(mut state) = c.optional(position) else { return self.zeros(c, &shape) };
        if self.is_batch_first {
            state = c.transpose(state, [1, 0, 2])?;
        }
        self.part(c, name, state, direction, &shape)
    }

    fn lengths(&self, c: &mut Call<'_>) -> Result<Value> {
        let Some(lengths) = c.optional(4) else { return c.table([self.batch], |_| self.steps as i64) };
        ensure!(c.dtype(lengths).is_integer(), "sequence_lens is {}, not integers", c.dtype(lengths));
        c.cast(lengths, DType::I64)
    }

    fn zeros(&self, c: &mut Call<'_>, shape: &[usize]) -> Result<Value> {
        let zero = c.zero(self.x)?;
        c.expand(zero, shape)
    }

    /// Cuts the node's outputs from each direction's result.
    pub fn outputs(&self, c: &mut Call<'_>, results: &[Value]) -> Result<Value> {
        let Self { steps, batch, hidden, .. } = *self;
        // These steps of every direction's rows, as `[batch, steps, directions, hidden]`.
        let gather = |c: &mut Call<'_>, first: usize, steps: usize| {
            let mut parts = Operands::new();
            for &result in results {
                let part = c.slice(result, 1, first * hidden..(first + steps) * hidden)?;
                parts.push(c.reshape(part, [batch, steps, 1, hidden])?);
            }
            concat(c, 2, &parts)
        };
        for state in 0..self.directions[0].cell.states() {
            let state = gather(c, steps + state, 1)?;
            let state = c.reshape(state, [batch, results.len(), hidden])?;
            let state = if self.is_batch_first { state } else { c.transpose(state, [1, 0, 2])? };
            c.node.further_outputs.push(state);
        }
        let y = gather(c, 0, steps)?;
        if self.is_batch_first { Ok(y) } else { c.transpose(y, [1, 2, 0, 3]) }
    }
}

fn concat(c: &mut Call<'_>, axis: usize, parts: &[Value]) -> Result<Value> {
    if let [only] = parts { Ok(*only) } else { c.apply(Op::Concat { axis }, parts) }
}

/// Each direction's activations.
fn activations(c: &mut Call<'_>, cell: Cell, directions: usize) -> Result<Vec<[Activation; 3]>> {
    let [sigmoid, tanh] = [Unary::Sigmoid, Unary::Tanh].map(Activation::Unary);
    let (each, first) = match cell {
        Cell::Rnn => (1, tanh),
        Cell::Gru { .. } => (2, sigmoid),
        Cell::Lstm { .. } => (3, sigmoid),
    };
    let mut all = vec![[first, tanh, tanh]; directions];
    let mut alphas = c.attribute_or("activation_alpha", Vec::<f32>::new())?.into_iter();
    let mut betas = c.attribute_or("activation_beta", Vec::<f32>::new())?.into_iter();
    let names = c.attribute_or("activations", Vec::<String>::new())?;
    // An RNN's default has two names, which files repeat whatever the direction.
    let fits = [0, each * directions].contains(&names.len()) || (cell == Cell::Rnn && names.len() == 2);
    ensure!(fits, "there are {} activations, where {} are needed", names.len(), each * directions);
    for (slot, name) in all.iter_mut().flat_map(|three| &mut three[..each]).zip(&names) {
        *slot = activation(name, &mut alphas, &mut betas)?;
    }
    Ok(all)
}

/// The activation called `name`, which takes the next alpha and beta if it has those.
fn activation(
    name: &str,
    alphas: &mut impl Iterator<Item = f32>,
    betas: &mut impl Iterator<Item = f32>,
) -> Result<Activation> {
    let stated = |value: Option<f32>| {
        value.ok_or_else(|| unsupported!("implementations disagree on the default alpha and beta of {name}"))
    };
    let (mut alpha, mut beta) = (|| alphas.next(), || betas.next());
    Ok(match name.to_lowercase().as_str() {
        "affine" => Activation::Affine { alpha: stated(alpha())?, beta: stated(beta())? },
        "elu" => Activation::Unary(Unary::Elu { alpha: alpha().unwrap_or(1.0) }),
        "hardsigmoid" => Activation::Unary(Unary::HardSigmoid {
            alpha: alpha().unwrap_or(0.2),
            beta: beta().unwrap_or(0.5),
        }),
        "leakyrelu" => Activation::Unary(Unary::LeakyRelu { alpha: alpha().unwrap_or(0.01) }),
        "relu" => Activation::Unary(Unary::RELU),
        "scaledtanh" => Activation::ScaledTanh { alpha: stated(alpha())?, beta: stated(beta())? },
        "sigmoid" => Activation::Unary(Unary::Sigmoid),
        "softplus" => Activation::Unary(Unary::Softplus),
        "softsign" => Activation::Softsign,
        "tanh" => Activation::Unary(Unary::Tanh),
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: stated(alpha())? },
        _ => return Err(unsupported!("activation {name:?} is not supported")),
    })
}
