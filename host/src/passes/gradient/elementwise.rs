//! Gradients of elementwise functions.

use super::{Backward, masked, unbroadcast};
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Function, Op, Unary, Value};

pub fn unary(c: &mut Call<'_>, unary: Unary, step: Backward<'_>) -> Result<Value> {
    if let Unary::Clip { is_closed: true, .. } = unary {
        let is_within = c.binary(Binary::Equal, step.input(), step.output)?;
        return masked(c, is_within, step.gradient);
    }
    let at = if unary.backward_uses_output() { step.output } else { step.input() };
    c.graph.apply(Op::Map(Function::UnaryGrad(unary)), &[step.gradient, at])
}

pub fn binary(c: &mut Call<'_>, binary: Binary, step: Backward<'_>) -> Result<Value> {
    let (a, b, y, gradient) = (step.inputs[0], step.inputs[1], step.output, step.gradient);
    let slope = match (binary, step.position) {
        (Binary::Sub, 1) => return unbroadcast(c, gradient, b).and_then(|sum| c.unary(Unary::Neg, sum)),
        (Binary::Div, 0) => return c.binary(Binary::Div, gradient, b).and_then(|all| unbroadcast(c, all, a)),
        (Binary::Mul, position) => step.inputs[1 - position],
        (Binary::Div, _) => c.unary(Unary::Neg, b).and_then(|negated| c.binary(Binary::Div, y, negated))?,
        (Binary::Remainder | Binary::Modulo, 1) => {
            c.binary(Binary::Sub, y, a).and_then(|removed| c.binary(Binary::Div, removed, b))?
        }
        (Binary::Pow, _) => power_slope(c, step)?,
        (Binary::Max | Binary::Min, _) => {
            // A tie shares the gradient.
            let (is_tie, wins) = (c.binary(Binary::Equal, a, b)?, c.binary(Binary::Equal, step.input(), y)?);
            let (half, one) = (c.scalar(0.5f32), c.scalar(1f32));
            masked(c, wins, one).and_then(|outright| c.select(is_tie, half, outright))?
        }
        (Binary::PRelu, position) => {
            let is_bent = c.with_float(Binary::LessOrEqual, a, 0.0)?;
            let elsewhere = c.scalar(f32::from(position == 0));
            c.select(is_bent, step.inputs[1 - position], elsewhere)?
        }
        // Sums and dividends; no gradient reaches a comparison.
        _ => return unbroadcast(c, gradient, step.input()),
    };
    let all = c.binary(Binary::Mul, gradient, slope)?;
    unbroadcast(c, all, step.input())
}

/// Where the other operand is zero the slope is too, though the formulas give NaN.
fn power_slope(c: &mut Call<'_>, step: Backward<'_>) -> Result<Value> {
    let (base, exponent) = (step.inputs[0], step.inputs[1]);
    let slope = if step.position == 0 {
        let lowered = c.with_float(Binary::Sub, exponent, 1.0)?;
        c.binary(Binary::Pow, base, lowered).and_then(|power| c.binary(Binary::Mul, power, exponent))?
    } else {
        c.unary(Unary::Log, base).and_then(|logarithm| c.binary(Binary::Mul, step.output, logarithm))?
    };
    let counts = c.with_float(Binary::NotEqual, step.inputs[1 - step.position], 0.0)?;
    masked(c, counts, slope)
}

pub fn select(c: &mut Call<'_>, step: Backward<'_>) -> Result<Value> {
    let zero = c.scalar(0f32);
    let (yes, no) = if step.position == 1 { (step.gradient, zero) } else { (zero, step.gradient) };
    let chosen = c.select(step.inputs[0], yes, no)?;
    unbroadcast(c, chosen, step.input())
}
