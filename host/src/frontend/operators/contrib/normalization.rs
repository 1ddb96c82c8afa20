//! Normalisations that take in the sum before them, or the activation after.

use super::{expand, node, width};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::Call;
use crate::frontend::operators::movement::as_matrix;
use crate::frontend::operators::normalization::{inverse_deviation, mean_square, moments};
use crate::ir::{Binary, Op, Operands, RowOp, Unary, Value};

/// The default epsilon of the operators that were made for BERT.
pub const SKIP_EPSILON: f32 = 1e-12;

/// Layer normalisation along the last axis.
pub fn normalize_rows(
    c: &mut Call<'_>,
    x: Value,
    scale: Value,
    bias: Option<Value>,
    epsilon: f32,
) -> Result<Value> {
    let inputs: Operands = [x, scale].into_iter().chain(bias).collect();
    for &parameter in &inputs[1..] {
        c.check_shape(parameter, "gamma or beta", &[width(c, x)?])?;
    }
    c.apply(Op::Row(RowOp::Normalize { epsilon }), &inputs)
}

/// The reciprocal of the root of the mean square, over the axes from `axis` on.
fn inverse_root(c: &mut Call<'_>, x: Value, axis: usize, epsilon: f32) -> Result<Value> {
    let mean = mean_square(c, x, &Vec::from_iter(axis..c.rank(x)))?;
    inverse_deviation(c, mean, epsilon)
}

fn root_mean_square(c: &mut Call<'_>, x: Value, scale: Value, axis: i64, epsilon: f32) -> Result<Value> {
    let node = node("RMSNormalization").attribute("axis", axis).attribute("epsilon", epsilon);
    expand(c, node, &[Some(x), Some(scale)])
}

pub fn simplified(c: &mut Call<'_>) -> Result<Value> {
    // The statistics are never less precise than float32, nor than the input.
    c.attribute::<i64>("stash_type")?;
    let (x, scale, epsilon) = (c.input(0)?, c.input(1)?, c.attribute_or("epsilon", 1e-5)?);
    let axis = c.axis(x, -1)?;
    if c.node.output_count > 1 {
        c.node.further_outputs = vec![inverse_root(c, x, axis, epsilon)?];
    }
    root_mean_square(c, x, scale, axis as i64, epsilon)
}

/// The first two inputs and the bias, which all fuse into a product that makes the first.
fn skip_sum(c: &mut Call<'_>, bias_position: usize) -> Result<Value> {
    let (x, skip, bias) = (c.input(0)?, c.input(1)?, c.optional(bias_position));
    width(c, x)?;
    let biased = c.plus(x, bias)?;
    c.plus(biased, Some(skip))
}

pub fn skip_layer(c: &mut Call<'_>) -> Result<Value> {
    let (sum, scale, bias) = (skip_sum(c, 4)?, c.input(2)?, c.optional(3));
    let (axis, epsilon) = (c.rank(sum) - 1, c.attribute_or("epsilon", SKIP_EPSILON)?);
    if c.node.output_count > 1 {
        let (mean, variance) = moments(c, sum, &[axis])?;
        c.node.further_outputs = vec![mean, inverse_deviation(c, variance, epsilon)?, sum];
    }
    normalize_rows(c, sum, scale, bias, epsilon)
}

pub fn skip_simplified(c: &mut Call<'_>) -> Result<Value> {
    let (sum, scale, epsilon) = (skip_sum(c, 3)?, c.input(2)?, c.attribute_or("epsilon", SKIP_EPSILON)?);
    if c.node.output_count > 1 {
        let factor = inverse_root(c, sum, c.rank(sum) - 1, epsilon)?;
        c.node.further_outputs = vec![c.zeros(factor, &c.shape(factor))?, factor, sum];
    }
    root_mean_square(c, sum, scale, -1, epsilon)
}

/// GatedRMSNorm, over each run of as many elements as the scale has.
pub fn gated(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale, gate, epsilon) = (c.input(0)?, c.input(1)?, c.input(2)?, c.attribute_or("epsilon", 1e-5)?);
    let activations = [("silu", Unary::Silu), ("swish", Unary::Silu), ("sigmoid", Unary::Sigmoid)];
    let (activation, [len], shape) =
        (c.choice("activation", &activations)?, c.dims(scale, "the scale")?, c.shape(x));
    ensure!(len > 0 && width(c, x)? % len == 0, "the rows of {shape:?} do not split into runs of {len}");
    c.check_shape(gate, "the gate", &shape)?;
    let runs = c.reshape(x, [c.ty(x).elements() / len, len])?;
    let runs = root_mean_square(c, runs, scale, -1, epsilon)?;
    let (normalized, gate) = (c.reshape(runs, shape)?, c.unary(activation, gate)?);
    c.binary(Binary::Mul, normalized, gate)
}

/// GroupNorm, or SkipGroupNorm.
pub fn group(c: &mut Call<'_>, has_skip: bool) -> Result<Value> {
    let (input, scale, bias) = (c.input(0)?, c.input(1)?, c.input(2)?);
    c.dims::<4>(input, "the input")?;
    let is_channels_last = c.flag("channels_last", true)?;
    let [inward, outward] = if is_channels_last { [[0, 3, 1, 2], [0, 2, 3, 1]] } else { [[0, 1, 2, 3]; 2] };
    let mut x = c.transpose(input, inward)?;
    if has_skip {
        let skip = c.input(3)?;
        let skip = match c.shape(skip)[..] {
            [batch, channels] => c.reshape(skip, [batch, channels, 1, 1])?,
            _ => c.transpose(skip, inward)?,
        };
        let bias = c.optional(4).map(|bias| c.along(bias, 1, x)).transpose()?;
        x = c.plus(x, Some(skip)).and_then(|sum| c.plus(sum, bias))?;
        c.node.further_outputs = vec![c.transpose(x, outward)?];
    }
    let node = node("GroupNormalization")
        .attribute("num_groups", c.required::<i64>("groups")?)
        .attribute("epsilon", c.attribute_or("epsilon", 1e-5)?);
    let y = expand(c, node, &[Some(x), Some(scale), Some(bias)])?;
    let y = match c.required::<i64>("activation")? {
        0 => y,
        1 => c.unary(Unary::Silu, y)?,
        other => return Err(invalid!("activation is {other}, outside the range from 0 to 1")),
    };
    c.transpose(y, outward)
}

/// The softmax over all the axes from `axis` on. Each row of the bias serves a run of the input's, or the bias repeats.
pub fn bias_softmax(c: &mut Call<'_>) -> Result<Value> {
    let (x, bias) = (c.input(0)?, c.input(1)?);
    let (shape, is_inner) = (c.shape(x), c.required::<i64>("is_inner_broadcast")? != 0);
    let [rows, len] = as_matrix(&shape, c.axis(x, 1)?);
    let own = (c.ty(bias).elements() / len.max(1)).max(1);
    ensure!(rows % own == 0, "the bias {:?} does not fit {shape:?}", c.shape(bias));
    let (x_shape, bias_shape) = if is_inner {
        ([own, rows / own, len], [own, 1, len])
    } else {
        ([rows / own, own, len], [1, own, len])
    };
    let (x, bias) = (c.reshape(x, x_shape)?, c.reshape(bias, bias_shape)?);
    let sum = c.binary(Binary::Add, x, bias)?;
    let y = c.apply(Op::Row(RowOp::Softmax), &[sum])?;
    c.reshape(y, shape)
}
