//! MoE: a mixture of experts, each of two layers, of which a router picks a few for each token.
//!
//! Every expert computes every token, so that all shapes are fixed and the weights are packed once.

use super::pointwise::swish;
use super::{only_default, refuse_inputs, width};
use crate::error::{Result, ensure, unsupported};
use crate::frontend::operators::call::{Call, count};
use crate::ir::{Binary, Op, Reduction, RowOp, SearchOp, Unary, Value};
use crate::tensor::Span;

#[derive(Clone, Copy)]
enum Activation {
    Identity,
    Plain(Unary),
    SwiGlu,
}

const ACTIVATIONS: [(&str, Activation); 5] = [
    ("relu", Activation::Plain(Unary::RELU)),
    ("gelu", Activation::Plain(Unary::GeluTanh)),
    ("silu", Activation::Plain(Unary::Silu)),
    ("identity", Activation::Identity),
    ("swiglu", Activation::SwiGlu),
];

pub fn mixture(c: &mut Call<'_>) -> Result<Value> {
    refuse_inputs(c, 6, &["fc3_experts_weights", "fc3_experts_bias"])?;
    only_default(c, "use_sparse_mixer", 0i64)?;
    only_default(c, "swiglu_limit_after_activation", 0i64)?;
    let (input, logits) = (c.input(0)?, c.input(1)?);
    let ([tokens, experts], size) = (c.dims(logits, "router_probs")?, width(c, input)?);

    let x = c.reshape(input, [1, tokens, size])?;
    let hidden = layer(c, x, 2, experts)?;
    let hidden = activate(c, hidden)?;
    let outputs = layer(c, hidden, 4, experts)?;
    c.check_shape(outputs, "the experts' output", &[experts, tokens, size])?;

    let [is_picked, shares] = route(c, logits)?;
    let (weighted, zero) = (c.binary(Binary::Mul, outputs, shares)?, c.zero(outputs)?);
    // An expert that is passed over may have overflowed.
    let weighted = c.select(is_picked, weighted, zero)?;
    let sum = c.apply(Op::Reduce { reduction: Reduction::Sum, axis: 0 }, &[weighted])?;
    c.reshape(sum, c.shape(input))
}

/// Each expert's layer, whose weights are the input at `position`, and whose bias is the next.
fn layer(c: &mut Call<'_>, x: Value, position: usize, experts: usize) -> Result<Value> {
    let (weights, bias) = (c.input(position)?, c.optional(position + 1));
    let [_, outputs, _] = c.dims(weights, "the experts' weight")?;
    c.check_shape(weights, "the experts' weight", &[experts, outputs, width(c, x)?])?;
    let product = c.multiply(x, weights, true)?;
    let bias = bias.map(|bias| c.reshape(bias, [experts, 1, outputs])).transpose()?;
    c.plus(product, bias)
}

fn activate(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let alpha = c.attribute_or("activation_alpha", 1f32)?;
    let beta = c.attribute_or("activation_beta", 0f32)?;
    let limit = c.attribute_or("swiglu_limit", f32::INFINITY)?;
    let (fusion, len) = (c.attribute_or("swiglu_fusion", 0i64)?, width(c, x)? / 2);
    let (step, second) = match (c.choice("activation_type", &ACTIVATIONS)?, fusion) {
        (Activation::Identity, _) => return Ok(x),
        (Activation::Plain(function), _) => return c.unary(function, x),
        (Activation::SwiGlu, 1) => (2, 1),
        (Activation::SwiGlu, 2) => (1, len),
        (Activation::SwiGlu, _) => return Err(unsupported!("SwiGLU needs a swiglu_fusion of 1 or 2")),
    };
    ensure!(len > 0 && 2 * len == width(c, x)?, "SwiGLU needs pairs of a gate and a value");
    let mut clipped = |start, min| {
        let half = c.slice(x, 2, Span { start, step, len })?;
        c.unary(Unary::clip(min, limit), half)
    };
    let (gate, linear) = (clipped(0, f32::NEG_INFINITY)?, clipped(second, -limit)?);
    let (gate, linear) = (swish(c, gate, alpha)?, c.with_float(Binary::Add, linear, beta)?);
    c.binary(Binary::Mul, gate, linear)
}

/// Whether each expert takes each token, and with what share if so; both `[experts, tokens, 1]`.
fn route(c: &mut Call<'_>, logits: Value) -> Result<[Value; 2]> {
    let [tokens, experts] = c.dims(logits, "router_probs")?;
    let k = count("k", c.attribute_or("k", 1)?, 1)?;
    let picks = c.apply(Op::Search(SearchOp::TopK { k, largest: true }), &[logits])?;
    let numbers = c.table([experts, 1, 1], |expert| expert as i64)?;
    let matches = c.binary(Binary::Equal, numbers, picks)?;
    let is_picked = c.apply(Op::Reduce { reduction: Reduction::Max, axis: 2 }, &[matches])?;

    let mut shares = c.apply(Op::Row(RowOp::Softmax), &[logits])?;
    if c.flag("normalize_routing_weights", false)? {
        let picked = c.apply(Op::GatherElements { axis: 1 }, &[shares, picks])?;
        let total = c.apply(Op::Reduce { reduction: Reduction::Sum, axis: 1 }, &[picked])?;
        shares = c.binary(Binary::Div, shares, total)?;
    }
    let shares = c.transpose(shares, [1, 0])?;
    Ok([is_picked, c.reshape(shares, [experts, tokens, 1])?])
}
