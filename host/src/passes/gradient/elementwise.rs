//! Gradients of elementwise functions.

use super::{Backward, masked, unbroadcast};
use crate::error::Result;
use crate::ir::{Binary, Emitter, Function, Op, Unary, Value};

pub fn unary(e: &mut Emitter<'_>, unary: Unary, back: Backward<'_>) -> Result<Value> {
    if let Unary::Clip { is_closed: true, .. } = unary {
        let is_within = e.binary(Binary::Equal, back.input(), back.output)?;
        return masked(e, is_within, back.gradient);
    }
    let at = if unary.backward_uses_output() { back.output } else { back.input() };
    e.apply(Op::Map(Function::UnaryGrad(unary)), &[back.gradient, at])
}

pub fn binary(e: &mut Emitter<'_>, binary: Binary, back: Backward<'_>) -> Result<Value> {
    let (a, b, y, gradient) = (back.inputs[0], back.inputs[1], back.output, back.gradient);
    let slope = match (binary, back.position) {
        (Binary::Sub, 1) => return unbroadcast(e, gradient, b).and_then(|sum| e.unary(Unary::Neg, sum)),
        (Binary::Div, 0) => return e.binary(Binary::Div, gradient, b).and_then(|all| unbroadcast(e, all, a)),
        (Binary::Mul, position) => back.inputs[1 - position],
        (Binary::Div, _) => e.unary(Unary::Neg, b).and_then(|negated| e.binary(Binary::Div, y, negated))?,
        (Binary::Remainder | Binary::Modulo, 1) => {
            e.binary(Binary::Sub, y, a).and_then(|removed| e.binary(Binary::Div, removed, b))?
        }
        (Binary::Pow, _) => power_slope(e, back)?,
        (Binary::Max | Binary::Min, _) => {
            // A tie shares the gradient.
            let (is_tie, wins) = (e.binary(Binary::Equal, a, b)?, e.binary(Binary::Equal, back.input(), y)?);
            let (half, one) = (e.scalar(0.5f32), e.scalar(1f32));
            masked(e, wins, one).and_then(|outright| e.select(is_tie, half, outright))?
        }
        (Binary::PRelu, position) => {
            let is_bent = e.with_float(Binary::LessOrEqual, a, 0.0)?;
            let elsewhere = e.scalar(f32::from(position == 0));
            e.select(is_bent, back.inputs[1 - position], elsewhere)?
        }
        // Sums and dividends; no gradient reaches a comparison.
        _ => return unbroadcast(e, gradient, back.input()),
    };
    let all = e.binary(Binary::Mul, gradient, slope)?;
    unbroadcast(e, all, back.input())
}

/// Where the other operand is zero the slope is too, though the formulas give NaN.
fn power_slope(e: &mut Emitter<'_>, back: Backward<'_>) -> Result<Value> {
    let (base, exponent) = (back.inputs[0], back.inputs[1]);
    let slope = if back.position == 0 {
        let lowered = e.with_float(Binary::Sub, exponent, 1.0)?;
        e.binary(Binary::Pow, base, lowered).and_then(|power| e.binary(Binary::Mul, power, exponent))?
    } else {
        e.unary(Unary::Log, base).and_then(|logarithm| e.binary(Binary::Mul, back.output, logarithm))?
    };
    let counts = e.with_float(Binary::NotEqual, back.inputs[1 - back.position], 0.0)?;
    masked(e, counts, slope)
}

pub fn select(e: &mut Emitter<'_>, back: Backward<'_>) -> Result<Value> {
    let zero = e.scalar(0f32);
    let (yes, no) = if back.position == 1 { (back.gradient, zero) } else { (zero, back.gradient) };
    let chosen = e.select(back.inputs[0], yes, no)?;
    unbroadcast(e, chosen, back.input())
}
