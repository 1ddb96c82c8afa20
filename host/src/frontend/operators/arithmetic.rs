//! Elementwise arithmetic.

use super::call::{Call, axis_in};
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Unary, Value};
use crate::tensor::{Class, DType};

pub(super) const OPERATORS: &[Definition] = &[
    define("Abs", abs),
    define("Add", |c| binary(c, Binary::Add)),
    define("Ceil", |c| unary(c, Unary::Ceil)),
    define("Clip", clip),
    define("Div", |c| binary(c, Binary::Div)),
    define("Erf", erf),
    define("Exp", |c| unary(c, Unary::Exp)),
    define("Floor", |c| unary(c, Unary::Floor)),
    define("Log", |c| unary(c, Unary::Log)),
    define("Max", |c| variadic(c, Binary::Max)),
    define("Mean", mean),
    define("Min", |c| variadic(c, Binary::Min)),
    define("Mod", modulo),
    define("Mul", |c| binary(c, Binary::Mul)),
    define("Neg", neg),
    define("Pow", pow),
    define("Reciprocal", |c| unary(c, Unary::Reciprocal)),
    define("Round", |c| unary(c, Unary::Round)),
    define("Sign", sign),
    define("Sqrt", |c| unary(c, Unary::Sqrt)),
    define("Sub", |c| binary(c, Binary::Sub)),
    define("Sum", |c| variadic(c, Binary::Add)),
];

pub fn unary(c: &mut Call<'_>, unary: Unary) -> Result<Value> {
    let x = c.input(0)?;
    c.unary(unary, x)
}

pub fn binary(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let (a, b) = operands(c)?;
    c.binary(binary, a, b)
}

/// The two inputs. Before opset 7, the second might be lined up with the first from a stated `axis` on.
pub fn operands(c: &mut Call<'_>) -> Result<(Value, Value)> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    if c.opset() >= 7 {
        return Ok((a, b));
    }
    let (broadcasts, axis) = (c.flag("broadcast", false)?, c.attribute("axis")?);
    let Some(axis) = axis.filter(|_| broadcasts && c.ty(b).elements() != 1) else { return Ok((a, b)) };
    let (mut shape, rank) = (c.shape(b), c.rank(a) - axis_in(axis, c.rank(a))?);
    ensure!(shape.len() <= rank, "{shape:?} does not fit {:?} from axis {axis} on", c.shape(a));
    shape.resize(rank, 1);
    Ok((a, c.reshape(b, shape)?))
}

/// Floats as they are, and integers as float64.
pub fn as_float(c: &mut Call<'_>, x: Value) -> Result<Value> {
    if c.dtype(x).is_integer() { c.cast(x, DType::F64) } else { Ok(x) }
}

pub fn scaled(c: &mut Call<'_>, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    ensure!(c.dtype(x).is_float() || factor.fract() == 0.0, "integers cannot be scaled by {factor}");
    let factor = c.scalar_like(x, factor)?;
    c.binary(Binary::Mul, x, factor)
}

fn variadic(c: &mut Call<'_>, binary: Binary) -> Result<Value> {
    let inputs = c.variadic()?;
    inputs[1..].iter().try_fold(inputs[0], |a, &b| c.binary(binary, a, b))
}

fn mean(c: &mut Call<'_>) -> Result<Value> {
    let (count, sum) = (c.variadic()?.len(), variadic(c, Binary::Add)?);
    c.with_float(Binary::Div, sum, count as f64)
}

fn neg(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x).is_float() {
        return c.unary(Unary::Neg, x);
    }
    let zero = c.zero(x)?;
    c.binary(Binary::Sub, zero, x)
}

pub fn abs(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x).is_float() {
        return c.unary(Unary::Abs, x);
    }
    if c.dtype(x).element().class == Class::Unsigned {
        return Ok(x);
    }
    let negated = neg(c)?;
    c.binary(Binary::Max, x, negated)
}

fn sign(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let zero = c.zero(x)?;
    let (is_positive, is_negative) = (c.binary(Binary::Less, zero, x)?, c.binary(Binary::Less, x, zero)?);
    let (plus, minus) = (c.cast(is_positive, c.dtype(x))?, c.cast(is_negative, c.dtype(x))?);
    let sign = c.binary(Binary::Sub, plus, minus)?;
    if !c.dtype(x).is_float() {
        return Ok(sign);
    }
    // Only comparisons read `x`, so no gradient reaches it.
    let (is_nan, nan) = (c.binary(Binary::NotEqual, x, x)?, c.scalar_like(x, f32::NAN)?);
    c.select(is_nan, nan, sign)
}

fn erf(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let float = if c.dtype(x).is_float() { x } else { c.cast(x, DType::F32)? };
    let result = c.unary(Unary::Erf, float)?;
    c.cast(result, c.dtype(x))
}

fn modulo(c: &mut Call<'_>) -> Result<Value> {
    let operation = if c.flag("fmod", false)? { Binary::Remainder } else { Binary::Modulo };
    binary(c, operation)
}

fn clip(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.opset() < 11 {
        let (min, max) = (c.attribute_or("min", f32::MIN)?, c.attribute_or("max", f32::MAX)?);
        return c.unary(clamp(min, max), x);
    }
    let (low, high) = (c.unless_empty(1), c.unless_empty(2));
    let known =
        |bound: Option<Value>, absent| bound.map_or(Some(absent), |bound| c.program.known_scalar(bound));
    if let (DType::F32, Some(min), Some(max)) =
        (c.dtype(x), known(low, f32::NEG_INFINITY), known(high, f32::INFINITY))
    {
        return c.unary(clamp(min, max), x);
    }
    [(Binary::Max, low), (Binary::Min, high)].into_iter().try_fold(x, |x, (limit, bound)| match bound {
        Some(bound) => c.reshape(bound, []).and_then(|bound| c.binary(limit, x, bound)),
        None => Ok(x),
    })
}

/// PyTorch's `clamp` passes its gradient at a bound. Its ReLU6 and Hardtanh do not, and only their bounds tell them apart.
fn clamp(min: f32, max: f32) -> Unary {
    let is_activation = [(0.0, 6.0), (-1.0, 1.0)].contains(&(min, max));
    Unary::Clip { min, max, is_closed: min <= max && !is_activation }
}

fn pow(c: &mut Call<'_>) -> Result<Value> {
    let (base, exponent) = operands(c)?;
    let dtype = c.dtype(base);
    let common = match (dtype, c.dtype(exponent)) {
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        (_, other) if other == dtype || !other.is_integer() => return power(c, base, exponent),
        _ if dtype.is_integer() => DType::I64,
        _ => return float_to_integer_power(c, base, exponent),
    };
    let (base, exponent) = (c.cast(base, common)?, c.cast(exponent, common)?);
    c.binary(Binary::Pow, base, exponent).and_then(|power| c.cast(power, dtype))
}

fn float_to_integer_power(c: &mut Call<'_>, base: Value, exponent: Value) -> Result<Value> {
    let (exponent, rounded) = (c.cast(exponent, DType::I64)?, c.cast(exponent, DType::F32)?);
    let result = power(c, base, rounded)?;
    // A float drops the last digits of a large exponent, and those decide the sign.
    let dropped = c.cast(rounded, DType::I64).and_then(|kept| c.binary(Binary::Sub, exponent, kept))?;
    if c.program.known(dropped).is_some_and(|dropped| dropped.iter_f64().all(|rest| rest == 0.0)) {
        return Ok(result);
    }
    let (is_negative, dropped) = (c.with_float(Binary::Less, base, 0.0)?, c.cast(dropped, DType::F32)?);
    let (minus_one, one) = (c.scalar(-1f32), c.scalar(1f32));
    let sign = c.select(is_negative, minus_one, one).and_then(|unit| c.binary(Binary::Pow, unit, dropped))?;
    c.binary(Binary::Mul, result, sign)
}

fn power(c: &mut Call<'_>, base: Value, exponent: Value) -> Result<Value> {
    let is_plain = c.dtype(base) == DType::F32 && c.rank(exponent) <= c.rank(base);
    match c.program.known_scalar(exponent).filter(|_| is_plain) {
        Some(2.0) => c.binary(Binary::Mul, base, base),
        Some(3.0) => c.binary(Binary::Mul, base, base).and_then(|square| c.binary(Binary::Mul, square, base)),
        _ => c.binary(Binary::Pow, base, exponent),
    }
}
