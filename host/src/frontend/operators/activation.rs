//! The activation functions of neural networks.

use super::arithmetic::{as_float, scaled, unary};
use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Unary, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("Celu", celu),
    define("Elu", |c| c.attribute_or("alpha", 1.0).and_then(|alpha| unary(c, Unary::Elu { alpha }))),
    define("Gelu", gelu),
    define("HardSigmoid", hard_sigmoid),
    define("HardSwish", |c| unary(c, Unary::HardSwish)),
    define("LeakyRelu", |c| {
        c.attribute_or("alpha", 0.01).and_then(|alpha| unary(c, Unary::LeakyRelu { alpha }))
    }),
    define("Mish", mish),
    define("PRelu", prelu),
    define("Relu", relu),
    define("Selu", selu),
    define("Shrink", shrink),
    define("Sigmoid", |c| unary(c, Unary::Sigmoid)),
    define("Softplus", |c| unary(c, Unary::Softplus)),
    define("Softsign", softsign),
    define("SwiGLU", swiglu),
    define("Swish", swish),
    define("ThresholdedRelu", thresholded_relu),
];

fn relu(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    if c.dtype(x).is_float() {
        return c.unary(Unary::RELU, x);
    }
    let zero = c.zero(x)?;
    c.binary(Binary::Max, x, zero)
}

fn prelu(c: &mut Call<'_>) -> Result<Value> {
    let (x, mut slope) = (c.input(0)?, c.input(1)?);
    // Before opset 7, a vector had a slope for each channel.
    if c.opset() < 7 && c.shape(x).get(1..2) == Some(&c.shape(slope)) {
        slope = c.along(slope, 1, x)?;
    }
    let result = c.binary(Binary::PRelu, x, slope)?;
    ensure!(
        c.ty(result).elements() == c.ty(x).elements(),
        "the slope does not broadcast to {:?}",
        c.shape(x)
    );
    Ok(result)
}

fn thresholded_relu(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha) = (c.input(0)?, c.attribute_or("alpha", 1f32)?);
    let (threshold, zero) = (c.scalar_like(x, alpha)?, c.zero(x)?);
    let passes = c.binary(Binary::Less, threshold, x)?;
    c.select(passes, x, zero)
}

fn shrink(c: &mut Call<'_>) -> Result<Value> {
    let (bias, lambda) = (c.attribute_or("bias", 0f32)?, c.attribute_or("lambd", 0.5f32)?);
    let input = c.input(0)?;
    let x = as_float(c, input)?;
    let (threshold, zero) = (c.scalar_like(x, lambda)?, c.zero(x)?);
    let (is_high, lowered) = (c.binary(Binary::Less, threshold, x)?, c.with_float(Binary::Sub, x, bias)?);
    let (is_low, raised) = (c.with_float(Binary::Less, x, -lambda)?, c.with_float(Binary::Add, x, bias)?);
    let shrunk = c.select(is_high, lowered, zero).and_then(|upper| c.select(is_low, raised, upper))?;
    c.cast(shrunk, c.dtype(input))
}

fn selu(c: &mut Call<'_>) -> Result<Value> {
    let (alpha, gamma): (f32, f32) = if c.opset() < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let (alpha, gamma) = (c.attribute_or("alpha", alpha)?, c.attribute_or("gamma", gamma)?);
    let elu = unary(c, Unary::Elu { alpha })?;
    c.with_float(Binary::Mul, elu, gamma)
}

/// Below zero it is `alpha * (exp(x / alpha) - 1)`, which Elu computes without cancelling.
fn celu(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha) = (c.input(0)?, c.attribute_or("alpha", 1f32)?);
    ensure!(alpha != 0.0, "alpha is zero");
    if alpha == 1.0 {
        return c.unary(Unary::Elu { alpha }, x);
    }
    let negative_part = c.unary(Unary::clip(f32::NEG_INFINITY, 0.0), x)?;
    let exponent = c.with_float(Binary::Div, negative_part, alpha.abs())?;
    let mut below = c.unary(Unary::Elu { alpha: alpha.abs() }, exponent)?;
    if alpha < 0.0 {
        // exp(-t) - 1 = (1 - exp(t)) / exp(t)
        below = c.unary(Unary::Exp, exponent).and_then(|growth| c.binary(Binary::Div, below, growth))?;
    }
    let is_below = c.with_float(Binary::Less, x, 0.0)?;
    c.select(is_below, below, x)
}

fn gelu(c: &mut Call<'_>) -> Result<Value> {
    let form = c.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?;
    unary(c, form)
}

fn hard_sigmoid(c: &mut Call<'_>) -> Result<Value> {
    let (alpha, beta) = (c.attribute_or("alpha", 0.2)?, c.attribute_or("beta", 0.5)?);
    unary(c, Unary::HardSigmoid { alpha, beta })
}

fn mish(c: &mut Call<'_>) -> Result<Value> {
    let (x, soft) = (c.input(0)?, unary(c, Unary::Softplus)?);
    let gate = c.unary(Unary::Tanh, soft)?;
    c.binary(Binary::Mul, x, gate)
}

fn softsign(c: &mut Call<'_>) -> Result<Value> {
    let (x, size) = (c.input(0)?, unary(c, Unary::Abs)?);
    let divisor = c.with_float(Binary::Add, size, 1.0)?;
    c.binary(Binary::Div, x, divisor)
}

fn swish(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha) = (c.input(0)?, c.attribute_or("alpha", 1f32)?);
    if alpha == 1.0 {
        return c.unary(Unary::Silu, x);
    }
    let gate = scaled(c, x, alpha).and_then(|logit| c.unary(Unary::Sigmoid, logit))?;
    c.binary(Binary::Mul, x, gate)
}

fn swiglu(c: &mut Call<'_>) -> Result<Value> {
    let (gate, values) = (swish(c)?, c.input(1)?);
    c.binary(Binary::Mul, gate, values)
}
