//! The losses, each with the gradient that starts the backward pass.

use std::fmt;

use crate::error::{Result, ensure, invalid};
use crate::model::{Program, Step};
use crate::ops::catalog::Value;
use crate::ops::{Binary, Function, Op, Reduction, RowOp, View};
use crate::tensor::{DType, Tensor, TensorType};

/// How far an output is from its label, as a mean over the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The output holds logits, and the label an int64 class for each row of them.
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

    pub(super) fn label_dtype(self) -> DType {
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

    pub(super) fn emit(self, program: &mut Program, prediction: Value, label: Value) -> Result<Seed> {
        let ty = program.ty(prediction);
        ensure!(
            ty.dtype() == DType::F32 && ty.elements() > 0,
            "it is {ty}, where some float32 values are needed"
        );
        match self {
            Self::CrossEntropy => cross_entropy(program, prediction, label),
            Self::MeanSquaredError => mean_squared_error(program, prediction, label),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

fn without(shape: &[usize], axis: usize) -> Vec<usize> {
    shape.iter().enumerate().filter(|&(other, _)| other != axis).map(|(_, &dim)| dim).collect()
}

/// Whether the shapes differ only in axes of length 1.
fn are_alike(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&dim| dim != 1).eq(b.iter().filter(|&&dim| dim != 1))
}

fn reshape(program: &mut Program, x: Value, shape: &[usize]) -> Result<Value> {
    program.apply(NAME, Op::View(View::Reshape(shape.to_vec())), &[x])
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

fn cross_entropy(program: &mut Program, prediction: Value, label: Value) -> Result<Seed> {
    let (shape, rows) = (program.ty(prediction).shape().to_vec(), program.ty(label).elements());
    let axis = class_axis(&shape, program.ty(label).shape())?;
    let order = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
    let logits = before_softmax(program, prediction, shape[axis])?;
    let logits = program.apply(NAME, Op::View(View::Transpose(order)), &[logits])?;
    let source = reshape(program, logits, &[rows, shape[axis]])?;
    let inputs =
        [program.apply(NAME, Op::Row(RowOp::LogSoftmax), &[source])?, reshape(program, label, &[rows])?];
    let loss = program.apply(NAME, Op::CrossEntropy, &inputs)?;
    Ok(Seed { loss, source, gradient: program.apply(GRADIENT_NAME, Op::CrossEntropyGradient, &inputs)? })
}

/// The axis that the label lacks: the second, as in PyTorch, or the last, as sequence models have it.
pub(crate) fn class_axis(shape: &[usize], label: &[usize]) -> Result<usize> {
    let fits = |&axis: &usize| {
        shape.get(axis).is_some_and(|&dim| dim > 1) && are_alike(&without(shape, axis), label)
    };
    let mut axes = [1, shape.len().saturating_sub(1)].into_iter().filter(fits);
    let axis = axes.next().ok_or_else(|| {
        invalid!("it is {shape:?}, which is not two or more classes for each entry of a label of {label:?}; labels are class numbers, not one-hot rows")
    })?;
    ensure!(
        axes.all(|other| other == axis),
        "it is {shape:?}, whose classes could lie along the second axis or the last; reshape it to [rows, classes]"
    );
    Ok(axis)
}

/// The logits behind `prediction` if that is a softmax over `classes`, however rearranged; otherwise itself.
fn before_softmax(program: &mut Program, prediction: Value, classes: usize) -> Result<Value> {
    let (mut value, mut views) = (prediction, Vec::new());
    while let Some(Step { op, inputs, .. }) = program.producer(value).map(|at| program.steps[at].clone()) {
        value = inputs[0];
        match op {
            Op::View(View::Reshape(_) | View::Transpose(_)) => views.push(op),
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
