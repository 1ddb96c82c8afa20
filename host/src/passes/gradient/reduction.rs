//! Gradients of reductions, and of functions of whole rows.

use super::{Backward, masked, unbroadcast};
use crate::error::Result;
use crate::ir::{Binary, Emitter, Op, Reduction, RowOp, Unary, Value};
use crate::tensor::DType;

pub fn reduce(e: &mut Emitter<'_>, reduction: Reduction, axis: usize, back: Backward<'_>) -> Result<Value> {
    let (x, shape) = (back.input(), e.shape(back.input()));
    match reduction {
        Reduction::Sum => e.expand(back.gradient, shape),
        Reduction::Mean => {
            let share = e.with_float(Binary::Div, back.gradient, shape[axis] as f32)?;
            e.expand(share, shape)
        }
        Reduction::Product => {
            // The product of the others, found without dividing by zero.
            let (is_zero, one) = (e.with_float(Binary::Equal, x, 0.0)?, e.scalar(1f32));
            let (factors, zero) = (e.select(is_zero, one, x)?, e.cast(is_zero, DType::F32)?);
            let zeros = super::reduce(e, Reduction::Sum, zero, axis)?;
            let has_no_other_zero = e.binary(Binary::Equal, zeros, zero)?;
            let product = super::reduce(e, Reduction::Product, factors, axis)?;
            let scaled = e.binary(Binary::Mul, product, back.gradient)?;
            let others = e.binary(Binary::Div, scaled, factors)?;
            masked(e, has_no_other_zero, others)
        }
        // The extremes share the gradient; none reaches an index.
        Reduction::Max | Reduction::Min | Reduction::Index { .. } => {
            let wins = e.binary(Binary::Equal, x, back.output)?;
            let winners = e.cast(wins, DType::F32)?;
            let winners = super::reduce(e, Reduction::Sum, winners, axis)?;
            let share = e.binary(Binary::Div, back.gradient, winners)?;
            masked(e, wins, share)
        }
    }
}

fn along_rows(e: &mut Emitter<'_>, reduction: Reduction, x: Value) -> Result<Value> {
    super::reduce(e, reduction, x, e.rank(x) - 1)
}

/// `a - b * factor`
fn less_scaled(e: &mut Emitter<'_>, a: Value, b: Value, factor: Value) -> Result<Value> {
    let scaled = e.binary(Binary::Mul, b, factor)?;
    e.binary(Binary::Sub, a, scaled)
}

fn centred(e: &mut Emitter<'_>, x: Value) -> Result<Value> {
    let mean = along_rows(e, Reduction::Mean, x)?;
    e.binary(Binary::Sub, x, mean)
}

fn mean_product(e: &mut Emitter<'_>, a: Value, b: Value) -> Result<Value> {
    let products = e.binary(Binary::Mul, a, b)?;
    along_rows(e, Reduction::Mean, products)
}

pub fn rows(e: &mut Emitter<'_>, op: RowOp, back: Backward<'_>) -> Result<Value> {
    let (y, gradient) = (back.output, back.gradient);
    match op {
        RowOp::Softmax => {
            let weighted = e.binary(Binary::Mul, gradient, y)?;
            let total = along_rows(e, Reduction::Sum, weighted)?;
            less_scaled(e, weighted, y, total)
        }
        RowOp::LogSoftmax => {
            let (probabilities, total) = (e.unary(Unary::Exp, y)?, along_rows(e, Reduction::Sum, gradient)?);
            less_scaled(e, gradient, probabilities, total)
        }
        RowOp::CumSum { exclusive, reverse } => {
            e.apply(Op::Row(RowOp::CumSum { exclusive, reverse: !reverse }), &[gradient])
        }
        RowOp::CumProd { .. } => unreachable!("it has no gradient"),
        RowOp::Normalize { epsilon } => match back.position {
            0 => normalize(e, epsilon, back),
            1 => {
                let normalized = e.apply(Op::Row(op), &back.inputs[..1])?;
                let weighted = e.binary(Binary::Mul, gradient, normalized)?;
                unbroadcast(e, weighted, back.input())
            }
            _ => unbroadcast(e, gradient, back.input()),
        },
    }
}

fn normalize(e: &mut Emitter<'_>, epsilon: f32, back: Backward<'_>) -> Result<Value> {
    let scale = back.inputs.get(1);
    let gradient = scale.map_or(Ok(back.gradient), |&scale| e.binary(Binary::Mul, back.gradient, scale))?;
    let x = centred(e, back.input())?;
    let variance = mean_product(e, x, x)?;
    let variance = e.with_float(Binary::Add, variance, epsilon)?;
    // Whatever would only shift or stretch the row has no effect, and is taken out.
    let stretch = mean_product(e, gradient, x)?;
    let stretch = e.binary(Binary::Div, stretch, variance)?;
    let gradient = centred(e, gradient)?;
    let gradient = less_scaled(e, gradient, x, stretch)?;
    let deviation = e.unary(Unary::Sqrt, variance)?;
    e.binary(Binary::Div, gradient, deviation)
}
