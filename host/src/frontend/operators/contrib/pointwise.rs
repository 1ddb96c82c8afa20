//! Activations with their biases and gates.

use super::{expand, node, width};
use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::ir::{Binary, Unary, Value};

/// The first input, plus the second if there is one.
fn with_bias(c: &mut Call<'_>) -> Result<Value> {
    let (x, bias) = (c.input(0)?, c.optional(1));
    c.plus(x, bias)
}

pub fn biased(c: &mut Call<'_>, activation: Unary) -> Result<Value> {
    let sum = with_bias(c)?;
    c.unary(activation, sum)
}

pub fn bias_add(c: &mut Call<'_>) -> Result<Value> {
    let (sum, skip) = (with_bias(c)?, c.input(2)?);
    c.plus(sum, Some(skip))
}

pub fn bias_split_gelu(c: &mut Call<'_>) -> Result<Value> {
    let sum = with_bias(c)?;
    let len = width(c, sum)?;
    ensure!(len % 2 == 0, "rows of {len} have no halves");
    let axis = c.rank(sum) - 1;
    let (left, right) = (c.slice(sum, axis, 0..len / 2)?, c.slice(sum, axis, len / 2..len)?);
    let gate = c.unary(Unary::Gelu, right)?;
    c.binary(Binary::Mul, left, gate)
}

/// onnxruntime's optimiser also writes SiLU this way, with an `alpha` of 1.
pub fn quick_gelu(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha) = (c.input(0)?, c.attribute_or("alpha", 1.702f32)?);
    swish(c, x, alpha)
}

pub fn swish(c: &mut Call<'_>, x: Value, alpha: f32) -> Result<Value> {
    expand(c, node("Swish").attribute("alpha", alpha), &[Some(x)])
}

pub fn scaled_silu(c: &mut Call<'_>) -> Result<Value> {
    let (x, alpha) = (c.input(0)?, c.attribute_or("alpha", 1.0f32)?);
    let scaled = match c.optional(1) {
        Some(scale) => c.reshape(scale, []).and_then(|scale| c.binary(Binary::Mul, x, scale))?,
        None => c.times(x, alpha)?,
    };
    c.unary(Unary::Silu, scaled)
}

pub fn gated_add(c: &mut Call<'_>) -> Result<Value> {
    let (x, y, gate) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let gated = c.binary(Binary::Mul, y, gate)?;
    c.plus(x, Some(gated))
}

/// The decay and the rate that LinearAttention takes.
pub fn linear_attention_gate(c: &mut Call<'_>) -> Result<Value> {
    let (step, scale) = (biased(c, Unary::Softplus)?, c.input(2)?);
    if let Some(logit) = c.optional(3) {
        c.node.further_outputs = vec![c.unary(Unary::Sigmoid, logit)?];
    }
    c.check_shape(scale, "decay_scale", &[width(c, step)?])?;
    c.binary(Binary::Mul, step, scale)
}
