//! The losses of a classifier.

use super::call::Call;
use super::definition::{Definition, define};
use super::reduction::over;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Reduction, RowOp, Unary, Value, joined};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[
    define("NegativeLogLikelihoodLoss", |c| c.input(0).and_then(|x| negative_log_likelihood(c, x))),
    define("SoftmaxCrossEntropyLoss", softmax_cross_entropy),
];

fn softmax_cross_entropy(c: &mut Call<'_>) -> Result<Value> {
    let scores = c.input(0)?;
    ensure!(c.rank(scores) >= 2, "the input {:?} has no classes", c.shape(scores));
    let logarithms = c.along_axis(Op::Row(RowOp::LogSoftmax), scores, 1)?;
    c.node.further_outputs = vec![logarithms];
    negative_log_likelihood(c, logarithms)
}

fn negative_log_likelihood(c: &mut Call<'_>, logarithms: Value) -> Result<Value> {
    let labels = c.input(1)?;
    let (shape, sample_shape) = (c.shape(logarithms), c.shape(labels));
    let fits = shape.len() >= 2 && sample_shape == joined([&shape[..1], &shape[2..]]);
    ensure!(
        fits && c.dtype(labels).is_integer(),
        "labels of {} do not fit an input of {shape:?}",
        c.ty(labels)
    );
    let (labels, counts) = counted_labels(c, labels)?;
    let column = c.reshape(labels, joined([&shape[..1], &[1], &shape[2..]]))?;
    let picked = c.apply(Op::GatherElements { axis: 1 }, &[logarithms, column])?;
    let losses = c.reshape(picked, &sample_shape).and_then(|picked| c.unary(Unary::Neg, picked))?;
    let weights = match c.optional(2) {
        Some(weights) => c
            .reshape(weights, [shape[1]])
            .and_then(|weights| c.apply(Op::Gather { axis: 0 }, &[weights, labels]))?,
        None => c.scalar_like(losses, 1.0).and_then(|one| c.expand(one, &sample_shape))?,
    };
    // An ignored sample is masked and not multiplied by zero, since its stand-in's logarithm may be infinite.
    let (losses, zero) = (c.binary(Binary::Mul, losses, weights)?, c.zero(losses)?);
    let (losses, weights) = (c.select(counts, losses, zero)?, c.select(counts, weights, zero)?);
    match c.choice(
        "reduction",
        &[("mean", Some(Reduction::Mean)), ("sum", Some(Reduction::Sum)), ("none", None)],
    )? {
        None => Ok(losses),
        Some(Reduction::Sum) => total(c, losses),
        Some(_) => {
            let (loss, weight) = (total(c, losses)?, total(c, weights)?);
            c.binary(Binary::Div, loss, weight)
        }
    }
}

/// The labels, with class 0 standing in for those that the node ignores; and whether each counts.
fn counted_labels(c: &mut Call<'_>, labels: Value) -> Result<(Value, Value)> {
    let Some(ignored) = c.attribute::<i64>("ignore_index")? else { return Ok((labels, c.scalar(true))) };
    let (labels, ignored, zero) = (c.cast(labels, DType::I64)?, c.scalar(ignored), c.scalar(0i64));
    let counts = c.binary(Binary::NotEqual, labels, ignored)?;
    Ok((c.select(counts, labels, zero)?, counts))
}

fn total(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let axes: Vec<_> = (0..c.rank(x)).collect();
    over(c, Reduction::Sum, x, &axes).and_then(|sum| c.reshape(sum, []))
}
