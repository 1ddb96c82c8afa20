//! The losses, each with the gradient that starts the backward pass.

use std::fmt;

use super::targets::{Targets, are_alike, without};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Function, Instruction, Op, Program, Reduction, RowOp, Unary, Value, ViewOp};
use crate::tensor::{DType, Tensor, TensorType};

/// How far an output is from its label, as a mean over the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The output holds logits, and the label an int64 class for each row of them, or a probability for each logit.
    CrossEntropy,
    /// The label is float32, and has the output's shape but for axes of length 1.
    MeanSquaredError,
}

/// A loss, and its gradient with respect to `source`.
pub struct Seed {
    pub loss: Value,
    pub source: Value,
    pub gradient: Value,
}

const NAME: &str = "loss";
const GRADIENT_NAME: &str = "loss gradient";

impl Loss {
    /// `cross-entropy` or `mse`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CrossEntropy => "cross-entropy",
            Self::MeanSquaredError => "mse",
        }
    }

    pub(crate) fn label_dtype(self) -> DType {
        match self {
            Self::CrossEntropy => DType::I64,
            Self::MeanSquaredError => DType::F32,
        }
    }

    /// The label's type where no example gives it.
    pub(super) fn usual_label(self, prediction: &TensorType) -> Result<TensorType> {
        let shape = prediction.shape();
        match self {
            Self::CrossEntropy => TensorType::new(DType::I64, without(shape, usize::from(shape.len() > 1))),
            Self::MeanSquaredError => Ok(prediction.clone()),
        }
    }

    /// The values of an `example` of the label may be needed to tell which axis has the classes.
    pub(super) fn emit(
        self,
        program: &mut Program,
        prediction: Value,
        label: Value,
        example: Option<&Tensor>,
    ) -> Result<Seed> {
        let ty = program.ty(prediction);
        ensure!(
            ty.dtype() == DType::F32 && ty.elements() > 0,
            "it is {ty}, where some float32 values are needed"
        );
        match self {
            Self::CrossEntropy => cross_entropy(program, prediction, label, example),
            Self::MeanSquaredError => mean_squared_error(program, prediction, label),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

fn reshape(program: &mut Program, x: Value, shape: &[usize]) -> Result<Value> {
    program.apply(NAME, Op::View(ViewOp::Reshape(shape.to_vec())), &[x])
}

fn mean_squared_error(program: &mut Program, prediction: Value, label: Value) -> Result<Seed> {
    let (ty, label_shape) = (program.ty(prediction).clone(), program.ty(label).shape());
    ensure!(are_alike(ty.shape(), label_shape), "it is {:?}, but the label is {label_shape:?}", ty.shape());
    let [sub, mul] = [Binary::Sub, Binary::Mul].map(|binary| Op::Map(Function::Binary(binary)));
    let label = reshape(program, label, ty.shape())?;
    let errors = program.apply(NAME, sub, &[prediction, label])?;
    let squares = program.apply(NAME, mul.clone(), &[errors, errors])?;
    let squares = reshape(program, squares, &[ty.elements()])?;
    let mean = program.apply(NAME, Op::Reduce { reduction: Reduction::Mean, axis: 0 }, &[squares])?;
    let loss = reshape(program, mean, &[])?;
    let factor = program.add_constant(GRADIENT_NAME, Tensor::scalar(2.0 / ty.elements() as f32));
    Ok(Seed { loss, source: prediction, gradient: program.apply(GRADIENT_NAME, mul, &[errors, factor])? })
}

fn cross_entropy(
    program: &mut Program,
    prediction: Value,
    label: Value,
    example: Option<&Tensor>,
) -> Result<Seed> {
    let ty = program.ty(prediction).clone();
    let targets = Targets::of(ty.shape(), program.ty(label), example)?;
    let (axis, classes) = (targets.axis(), ty.shape()[targets.axis()]);
    let rows = ty.elements() / classes;
    let as_rows = |program: &mut Program, x| {
        let order = (0..ty.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let x = program.apply(NAME, Op::View(ViewOp::Transpose(order)), &[x])?;
        reshape(program, x, &[rows, classes])
    };
    let source = before_softmax(program, prediction, classes).and_then(|logits| as_rows(program, logits))?;
    let logarithms = program.apply(NAME, Op::Row(RowOp::LogSoftmax), &[source])?;
    if let Targets::Classes(_) = targets {
        let inputs = [logarithms, reshape(program, label, &[rows])?];
        let loss = program.apply(NAME, Op::CrossEntropy, &inputs)?;
        return Ok(Seed {
            loss,
            source,
            gradient: program.apply(GRADIENT_NAME, Op::CrossEntropyGradient, &inputs)?,
        });
    }
    let label = program.apply(NAME, Op::Map(Function::Cast(DType::F32)), &[label])?;
    let label = reshape(program, label, ty.shape()).and_then(|label| as_rows(program, label))?;
    soft_cross_entropy(program, source, logarithms, label)
}

/// With `t = label / rows`, the loss is `-Σ t·log p`, and its gradient `p·Σ t - t` along each row.
fn soft_cross_entropy(program: &mut Program, source: Value, logarithms: Value, label: Value) -> Result<Seed> {
    let [sub, mul] = [Binary::Sub, Binary::Mul].map(|binary| Op::Map(Function::Binary(binary)));
    let sum_along = |axis| Op::Reduce { reduction: Reduction::Sum, axis };
    let share = program.add_constant(NAME, Tensor::scalar(1.0 / program.ty(label).shape()[0] as f32));
    let shares = program.apply(NAME, mul.clone(), &[label, share])?;
    // A class that a logit of -∞ rules out, and whose share is 0, adds nothing.
    let lowest = program.add_constant(NAME, Tensor::scalar(f32::MIN));
    let finite = program.apply(NAME, Op::Map(Function::Binary(Binary::Max)), &[logarithms, lowest])?;
    let terms = program.apply(NAME, mul.clone(), &[shares, finite])?;
    let terms = reshape(program, terms, &[program.ty(terms).elements()])?;
    let sum = program.apply(NAME, sum_along(0), &[terms]).and_then(|sum| reshape(program, sum, &[]))?;
    let zero = program.add_constant(NAME, Tensor::scalar(0f32));
    let loss = program.apply(NAME, sub.clone(), &[zero, sum])?;

    let probabilities = program.apply(GRADIENT_NAME, Op::Map(Function::Unary(Unary::Exp)), &[logarithms])?;
    let totals = program.apply(GRADIENT_NAME, sum_along(1), &[shares])?;
    let expected = program.apply(GRADIENT_NAME, mul, &[probabilities, totals])?;
    Ok(Seed { loss, source, gradient: program.apply(GRADIENT_NAME, sub, &[expected, shares])? })
}

/// The logits behind `prediction` if that is a softmax over `classes`, however rearranged; otherwise itself.
fn before_softmax(program: &mut Program, prediction: Value, classes: usize) -> Result<Value> {
    let (mut value, mut views) = (prediction, Vec::new());
    while let Some(Instruction { op, inputs, .. }) =
        program.producer(value).map(|at| program.instructions[at].clone())
    {
        value = inputs[0];
        match op {
            Op::View(ViewOp::Reshape(_) | ViewOp::Transpose(_)) => views.push(op),
            Op::Row(RowOp::Softmax | RowOp::LogSoftmax)
                if program.ty(value).shape().ends_with(&[classes]) =>
            {
                return views.into_iter().rev().try_fold(value, |x, view| program.apply(NAME, view, &[x]));
            }
            _ => break,
        }
    }
    Ok(prediction)
}
