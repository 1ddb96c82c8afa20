//! Gradients of reductions, and of functions of whole rows.

use super::{Backward, masked, unbroadcast};
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, Reduction, RowOp, Unary, Value};
use crate::tensor::DType;

pub fn reduce(c: &mut Call<'_>, reduction: Reduction, axis: usize, step: Backward<'_>) -> Result<Value> {
    let (x, shape) = (step.input(), c.shape(step.input()));
    match reduction {
        Reduction::Sum => c.stretch(step.gradient, shape),
        Reduction::Mean => {
            let share = c.with_float(Binary::Div, step.gradient, shape[axis] as f32)?;
            c.stretch(share, shape)
        }
        Reduction::Product => {
            // The product of the others, found without dividing by zero.
            let (is_zero, one) = (c.with_float(Binary::Equal, x, 0.0)?, c.scalar(1f32));
            let (factors, zero) = (c.select(is_zero, one, x)?, c.cast(is_zero, DType::F32)?);
            let zeros = super::reduce(c, Reduction::Sum, zero, axis)?;
            let has_no_other_zero = c.binary(Binary::Equal, zeros, zero)?;
            let product = super::reduce(c, Reduction::Product, factors, axis)?;
            let scaled = c.binary(Binary::Mul, product, step.gradient)?;
            let others = c.binary(Binary::Div, scaled, factors)?;
            masked(c, has_no_other_zero, others)
        }
        // The extremes share the gradient; none reaches an index.
        Reduction::Max | Reduction::Min | Reduction::Index { .. } => {
            let wins = c.binary(Binary::Equal, x, step.output)?;
            let winners = c.cast(wins, DType::F32)?;
            let winners = super::reduce(c, Reduction::Sum, winners, axis)?;
            let share = c.binary(Binary::Div, step.gradient, winners)?;
            masked(c, wins, share)
        }
    }
}

fn along_rows(c: &mut Call<'_>, reduction: Reduction, x: Value) -> Result<Value> {
    super::reduce(c, reduction, x, c.shape(x).len() - 1)
}

/// `a - b * factor`
fn less_scaled(c: &mut Call<'_>, a: Value, b: Value, factor: Value) -> Result<Value> {
    let scaled = c.binary(Binary::Mul, b, factor)?;
    c.binary(Binary::Sub, a, scaled)
}

fn centred(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let mean = along_rows(c, Reduction::Mean, x)?;
    c.binary(Binary::Sub, x, mean)
}

fn mean_product(c: &mut Call<'_>, a: Value, b: Value) -> Result<Value> {
    let products = c.binary(Binary::Mul, a, b)?;
    along_rows(c, Reduction::Mean, products)
}

pub fn rows(c: &mut Call<'_>, op: RowOp, step: Backward<'_>) -> Result<Value> {
    let (y, gradient) = (step.output, step.gradient);
    match op {
        RowOp::Softmax => {
            let weighted = c.binary(Binary::Mul, gradient, y)?;
            let total = along_rows(c, Reduction::Sum, weighted)?;
            less_scaled(c, weighted, y, total)
        }
        RowOp::LogSoftmax => {
            let (probabilities, total) = (c.unary(Unary::Exp, y)?, along_rows(c, Reduction::Sum, gradient)?);
            less_scaled(c, gradient, probabilities, total)
        }
        RowOp::CumSum { exclusive, reverse } => {
            c.graph.apply(Op::Row(RowOp::CumSum { exclusive, reverse: !reverse }), &[gradient])
        }
        RowOp::Normalize { epsilon } => match step.position {
            0 => normalize(c, epsilon, step),
            1 => {
                let normalized = c.graph.apply(Op::Row(op), &step.inputs[..1])?;
                let weighted = c.binary(Binary::Mul, gradient, normalized)?;
                unbroadcast(c, weighted, step.input())
            }
            _ => unbroadcast(c, gradient, step.input()),
        },
    }
}

fn normalize(c: &mut Call<'_>, epsilon: f32, step: Backward<'_>) -> Result<Value> {
    let scale = step.inputs.get(1);
    let gradient = scale.map_or(Ok(step.gradient), |&scale| c.binary(Binary::Mul, step.gradient, scale))?;
    let x = centred(c, step.input())?;
    let variance = mean_product(c, x, x)?;
    let variance = c.with_float(Binary::Add, variance, epsilon)?;
    // Whatever would only shift or stretch the row has no effect, and is taken out.
    let stretch = mean_product(c, gradient, x)?;
    let stretch = c.binary(Binary::Div, stretch, variance)?;
    let gradient = centred(c, gradient)?;
    let gradient = less_scaled(c, gradient, x, stretch)?;
    let deviation = c.unary(Unary::Sqrt, variance)?;
    c.binary(Binary::Div, gradient, deviation)
}
