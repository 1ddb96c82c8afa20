//! The losses, each with the gradient that starts the backward pass.

use std::fmt;

use super::targets::{Targets, are_alike, without};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Emitter, Instruction, Op, Program, Reduction, RowOp, Unary, Value, ViewOp};
use crate::tensor::{DType, Shape, Tensor, TensorType};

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
    pub(super) fn default_label_type(self, prediction: &TensorType) -> Result<TensorType> {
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
            Self::CrossEntropy => cross_entropy(&mut Emitter::new(program, NAME), prediction, label, example),
            Self::MeanSquaredError => mean_squared_error(&mut Emitter::new(program, NAME), prediction, label),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

fn mean_squared_error(e: &mut Emitter<'_>, prediction: Value, label: Value) -> Result<Seed> {
    let (shape, label_shape) = (e.shape(prediction), e.shape(label));
    ensure!(are_alike(&shape, &label_shape), "it is {shape:?}, but the label is {label_shape:?}");
    let label = e.reshape(label, shape)?;
    let errors = e.binary(Binary::Sub, prediction, label)?;
    let squares = e.binary(Binary::Mul, errors, errors)?;
    let loss = reduce_all(e, Reduction::Mean, squares)?;

    e.name = GRADIENT_NAME.into();
    let gradient = e.with_float(Binary::Mul, errors, 2.0 / e.ty(errors).elements() as f32)?;
    Ok(Seed { loss, source: prediction, gradient })
}

/// Reduces all of `x` to a scalar.
fn reduce_all(e: &mut Emitter<'_>, reduction: Reduction, x: Value) -> Result<Value> {
    let flat = e.reshape(x, [e.ty(x).elements()])?;
    let result = e.apply(Op::Reduce { reduction, axis: 0 }, &[flat])?;
    e.reshape(result, [])
}

fn cross_entropy(
    e: &mut Emitter<'_>,
    prediction: Value,
    label: Value,
    example: Option<&Tensor>,
) -> Result<Seed> {
    let shape = e.shape(prediction);
    let targets = Targets::of(&shape, e.ty(label), example)?;
    let (axis, classes) = (targets.axis(), shape[targets.axis()]);
    let rows = e.ty(prediction).elements() / classes;
    let as_rows = |e: &mut Emitter<'_>, x| {
        let order: Shape = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let x = e.transpose(x, order)?;
        e.reshape(x, [rows, classes])
    };
    let logits = before_softmax(e, prediction, classes)?;
    let source = as_rows(e, logits)?;
    let logarithms = e.apply(Op::Row(RowOp::LogSoftmax), &[source])?;
    if let Targets::Classes(_) = targets {
        let inputs = [logarithms, e.reshape(label, [rows])?];
        let loss = e.apply(Op::CrossEntropy, &inputs)?;
        e.name = GRADIENT_NAME.into();
        return Ok(Seed { loss, source, gradient: e.apply(Op::CrossEntropyGradient, &inputs)? });
    }
    let label = e.cast(label, DType::F32)?;
    let label = e.reshape(label, &shape)?;
    let label = as_rows(e, label)?;
    soft_cross_entropy(e, source, logarithms, label)
}

/// With `t = label / rows`, the loss is `-Σ t·log p`, and its gradient `p·Σ t - t` along each row.
fn soft_cross_entropy(e: &mut Emitter<'_>, source: Value, logarithms: Value, label: Value) -> Result<Seed> {
    let shares = e.with_float(Binary::Mul, label, 1.0 / e.shape(label)[0] as f32)?;
    // A class that a logit of -∞ rules out, and whose share is 0, adds nothing.
    let finite = e.with_float(Binary::Max, logarithms, f32::MIN)?;
    let terms = e.binary(Binary::Mul, shares, finite)?;
    let sum = reduce_all(e, Reduction::Sum, terms)?;
    let zero = e.scalar(0f32);
    let loss = e.binary(Binary::Sub, zero, sum)?;

    e.name = GRADIENT_NAME.into();
    let probabilities = e.unary(Unary::Exp, logarithms)?;
    let totals = e.apply(Op::Reduce { reduction: Reduction::Sum, axis: 1 }, &[shares])?;
    let expected = e.binary(Binary::Mul, probabilities, totals)?;
    Ok(Seed { loss, source, gradient: e.binary(Binary::Sub, expected, shares)? })
}

/// The logits behind `prediction` if that is a softmax over `classes`, however rearranged; otherwise itself.
fn before_softmax(e: &mut Emitter<'_>, prediction: Value, classes: usize) -> Result<Value> {
    let mut value = prediction;
    let mut views = Vec::new();
    while let Some(at) = e.program.producer(value) {
        let Instruction { op, inputs, .. } = &e.program.instructions[at];
        value = inputs[0];
        match op {
            Op::View(ViewOp::Reshape(_) | ViewOp::Transpose(_)) => views.push(op.clone()),
            Op::Row(RowOp::Softmax | RowOp::LogSoftmax) if e.shape(value).ends_with(&[classes]) => {
                return views.into_iter().rev().try_fold(value, |x, view| e.apply(view, &[x]));
            }
            _ => break,
        }
    }
    Ok(prediction)
}
