//! What an attention does between its two products.

use super::mask::{Bias, HIDDEN};
use super::moves::{is_always, is_float_cast, scaling};
use super::probe::Probe;
use crate::error::{Error, Result, ensure, invalid};
use crate::ir::{Binary, Function, Instruction, Op, RowOp, Unary, Value, ViewOp, reference};
use crate::tensor::{DType, Tensor};

/// The weights of the values are the softmax of `scale * product + bias`, or with a cap, of
/// `cap * tanh(scale * product / cap) + bias`.
pub(super) struct Scores<'p> {
    /// The product of the queries and the keys.
    pub product: &'p Instruction,
    pub scale: f32,
    pub softcap: Option<f32>,
    pub bias: Bias,
}

fn unrecognised(probe: &Probe<'_>, value: Value) -> Error {
    invalid!("{:?} is no step of an attention that is known", probe.program.name(value))
}

impl<'p> Scores<'p> {
    /// Those of which `weights` are the softmax.
    pub fn behind(probe: &'p Probe<'_>, weights: Value) -> Result<Self> {
        let scores = softmax_input(probe, weights)?;
        let (mut steps, mut value) = (Vec::new(), scores);
        let product = loop {
            let inst = probe.producer(value).ok_or_else(|| unrecognised(probe, value))?;
            match Vec::from_iter(inst.inputs.iter().filter(|&&input| probe.is_data(input)))[..] {
                [_, _] if matches!(inst.op, Op::MatMul { .. }) => break inst,
                [&input] if probe.program.ty(input).elements() == probe.program.ty(value).elements() => {
                    value = input
                }
                _ => return Err(unrecognised(probe, value)),
            }
            steps.push(inst);
        };
        let mut formula = Formula { inner_factor: None, factor: 1.0, bias: Tensor::scalar(0f32) };
        steps.into_iter().rev().try_for_each(|inst| formula.apply(probe, inst))?;
        let Formula { inner_factor, factor, bias } = formula;
        Ok(Self {
            product,
            scale: inner_factor.unwrap_or(1.0) * factor,
            softcap: inner_factor.map(|_| factor),
            bias: Bias::new(&bias, probe.shape(scores), probe.past, probe.rows)?,
        })
    }
}

/// Exporters guard a softmax against rows that are all hidden, of which a decoder has none.
fn softmax_input(probe: &Probe<'_>, mut weights: Value) -> Result<Value> {
    let is_nan_test = |condition| {
        probe.producer(condition).is_some_and(|test| {
            test.op == Op::Map(Function::Binary(Binary::NotEqual)) && test.inputs[0] == test.inputs[1]
        })
    };
    loop {
        let inst = probe.producer(weights).ok_or_else(|| unrecognised(probe, weights))?;
        weights = match (&inst.op, &inst.inputs[..]) {
            (Op::Row(RowOp::Softmax), &[scores]) => return Ok(scores),
            (Op::View(ViewOp::Reshape(_)), &[x]) => x,
            (Op::Map(Function::Where), &[condition, _, x]) if is_nan_test(condition) => x,
            (Op::Map(Function::Where), &[condition, x, _]) if is_always(probe, condition) => x,
            _ if is_float_cast(probe, inst) => inst.inputs[0],
            _ => return Err(unrecognised(probe, weights)),
        };
    }
}

/// `factor * product + bias`, or after a tanh, `factor * tanh(inner_factor * product) + bias`.
struct Formula {
    inner_factor: Option<f32>,
    factor: f32,
    /// It broadcasts to the scores.
    bias: Tensor,
}

impl Formula {
    /// Takes in `inst`, which has one input of data.
    fn apply(&mut self, probe: &Probe<'_>, inst: &Instruction) -> Result<()> {
        let data = inst.inputs.iter().position(|&input| probe.is_data(input));
        let hides = |position: usize| {
            probe
                .evaluate(inst.inputs[position])
                .is_ok_and(|fill| fill.iter_f64().all(|fill| fill <= HIDDEN.into()))
        };
        if let Some((_, factor)) = scaling(probe, inst) {
            self.factor *= factor;
            return self.apply_to_bias(probe, inst);
        }
        match (&inst.op, data) {
            (Op::Map(Function::Binary(Binary::Add)), _)
            | (Op::Map(Function::Binary(Binary::Sub)), Some(0)) => self.apply_to_bias(probe, inst),
            (Op::Map(Function::Where), Some(data @ (1 | 2))) if hides(3 - data) => {
                self.apply_to_bias(probe, inst)
            }
            (Op::Map(Function::Binary(Binary::Max)), Some(data)) if hides(1 - data) => {
                self.apply_to_bias(probe, inst)
            }
            (Op::Map(Function::Unary(Unary::Tanh)), _) if self.inner_factor.is_none() => {
                ensure!(
                    self.bias.iter_f64().all(|bias| bias == 0.0),
                    "its scores are capped after their bias"
                );
                self.inner_factor = Some(std::mem::replace(&mut self.factor, 1.0));
                Ok(())
            }
            (Op::View(ViewOp::Reshape(_)), _) if self.bias.shape().is_empty() => Ok(()),
            (Op::View(ViewOp::Reshape(_)), _) => {
                let expand = Op::View(ViewOp::Expand(probe.shape(inst.inputs[0]).into()));
                self.bias = reference::evaluate(&expand, &[&self.bias])?;
                self.apply_to_bias(probe, inst)
            }
            _ if is_float_cast(probe, inst) => Ok(()),
            _ => Err(unrecognised(probe, inst.output)),
        }
    }

    /// Does to the bias what `inst` does to the scores.
    fn apply_to_bias(&mut self, probe: &Probe<'_>, inst: &Instruction) -> Result<()> {
        let operand = |&input: &Value| match probe.program.ty(input).dtype() {
            _ if probe.is_data(input) => Ok(self.bias.clone()),
            DType::Bool => probe.evaluate(input),
            _ => probe.evaluate(input)?.cast(DType::F32),
        };
        let operands = inst.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        self.bias = reference::evaluate(&inst.op, &Vec::from_iter(&operands))?;
        Ok(())
    }
}
