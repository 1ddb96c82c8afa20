//! Convolutions and matrix products with the transposes before them, or the activations after.

use super::{expand, forward, inherit, inputs, node};
use crate::error::{Result, ensure, unsupported};
use crate::frontend::Node;
use crate::frontend::operators::Call;
use crate::frontend::operators::product::with_matrices;
use crate::ir::{Binary, Op, Reduction, Unary, Value};
use crate::tensor::{PerAxis, inverse};

/// The activations that a product may name, with their parameters in FusedConv's order.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Clip", &["min", "max"]),
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("ParametricSoftplus", &["alpha", "beta"]),
    ("Relu", &[]),
    ("ScaledTanh", &["alpha", "beta"]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

/// Applies the node's activation. A parameter is in the list `activation_params`, or has an attribute of its own.
fn activate(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let listed = c.attribute::<Vec<f32>>("activation_params")?.unwrap_or_default();
    let Some(name) = c.attribute::<String>("activation")?.filter(|name| !name.is_empty()) else {
        return Ok(x);
    };
    let found = ACTIVATIONS.iter().find(|(known, _)| *known == name);
    let (_, parameters) = found.ok_or_else(|| unsupported!("the activation {name:?} is not supported"))?;
    if name == "Clip" {
        ensure!(listed.len() == 2, "Clip takes 2 activation_params, not {}", listed.len());
        return c.unary(Unary::clip(listed[0], listed[1]), x);
    }
    let mut activation = node(&name);
    for (at, parameter) in parameters.iter().enumerate() {
        if let Some(value) = c.attribute(&format!("activation_{parameter}"))?.or(listed.get(at).copied()) {
            activation = activation.attribute(parameter, value);
        }
    }
    expand(c, activation, &[Some(x)])
}

fn conv_node(c: &mut Call<'_>) -> Result<Node> {
    let conv = inherit::<Vec<i64>>(c, node("Conv"), &["kernel_shape", "strides", "dilations", "pads"])?;
    let conv = inherit::<String>(c, conv, &["auto_pad"])?;
    inherit::<i64>(c, conv, &["group"])
}

pub fn fused_conv(c: &mut Call<'_>) -> Result<Value> {
    let (conv, inputs, residual) = (conv_node(c)?, inputs(c, 3), c.optional(3));
    let y = expand(c, conv, &inputs)?;
    let y = c.plus(y, residual)?;
    activate(c, y)
}

/// NhwcConv, whose weights have their channels last too.
pub fn channels_last_conv(c: &mut Call<'_>) -> Result<Value> {
    let (conv, x, weights, bias) = (conv_node(c)?, c.input(0)?, c.input(1)?, c.optional(2));
    let mut order: PerAxis<_> = (0..c.rank(x)).collect();
    ensure!(order.len() > 2, "the input {:?} has no spatial axis", c.shape(x));
    order[1..].rotate_right(1);
    let inputs = [Some(c.transpose(x, &order)?), Some(c.transpose(weights, &order)?), bias];
    let y = expand(c, conv, &inputs)?;
    c.transpose(y, inverse(&order))
}

pub fn fused_gemm(c: &mut Call<'_>) -> Result<Value> {
    let gemm = inherit::<f32>(c, node("Gemm"), &["alpha", "beta"])?;
    let (gemm, inputs) = (inherit::<i64>(c, gemm, &["transA", "transB"])?, inputs(c, 3));
    let y = expand(c, gemm, &inputs)?;
    activate(c, y)
}

pub fn gemm_fast_gelu(c: &mut Call<'_>) -> Result<Value> {
    let (product, bias) = (forward(c, "MatMul", 2)?, c.optional(2));
    let sum = c.plus(product, bias)?;
    c.unary(Unary::GeluTanh, sum)
}

pub fn fused_matmul(c: &mut Call<'_>) -> Result<Value> {
    let (a, b, alpha) = (c.input(0)?, c.input(1)?, c.attribute_or("alpha", 1.0f32)?);
    let (mut a, b) = (batch_first(c, a, "transBatchA")?, batch_first(c, b, "transBatchB")?);
    // A vector is its own transpose.
    let (is_a_transposed, is_b_transposed) = (c.flag("transA", false)?, c.flag("transB", false)?);
    let mut order: PerAxis<_> = (0..c.rank(a)).collect();
    if let (true, [.., rows, columns]) = (is_a_transposed, &mut order[..]) {
        std::mem::swap(rows, columns);
        a = c.transpose(a, order)?;
    }
    // The scale goes before the product, which can then take in what follows it.
    let a = c.times(a, alpha)?;
    let transposed_rhs = is_b_transposed && c.rank(b) > 1;
    with_matrices(c, a, b, |c, a, b| c.multiply(a, b, transposed_rhs))
}

/// If the attribute `flag` is set, the rows of the matrices in `x` run along its first axis.
fn batch_first(c: &mut Call<'_>, x: Value, flag: &str) -> Result<Value> {
    if !c.flag(flag, false)? {
        return Ok(x);
    }
    let rank = c.rank(x);
    ensure!(rank > 2, "{flag} is set, but {:?} has no batch", c.shape(x));
    let mut order: PerAxis<_> = (0..rank).collect();
    order[..rank - 1].rotate_left(1);
    c.transpose(x, order)
}

/// CDist: the distance of each row of one matrix from each of another, as `|a|² − 2 a·b + |b|²`.
pub fn distances(c: &mut Call<'_>) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    let is_squared = c.choice("metric", &[("sqeuclidean", true), ("euclidean", false)])?;
    let mut squared_norms = |x| {
        c.dims::<2>(x, "an input")?;
        let squares = c.binary(Binary::Mul, x, x)?;
        c.apply(Op::Reduce { reduction: Reduction::Sum, axis: 1 }, &[squares])
    };
    let (a_norms, b_norms) = (squared_norms(a)?, squared_norms(b)?);
    let (a, b_norms) = (c.times(a, -2.0)?, c.reshape(b_norms, [c.shape(b)[0]])?);
    let mut sum = c.multiply(a, b, true)?;
    for norms in [b_norms, a_norms] {
        sum = c.binary(Binary::Add, sum, norms)?;
    }
    // Rounding may leave a little less than nothing.
    let squares = c.unary(Unary::RELU, sum)?;
    if is_squared { Ok(squares) } else { c.unary(Unary::Sqrt, squares) }
}
