//! The operators of com.microsoft from quantised tensors to quantised tensors. Most dequantise, compute in floats, and
//! quantise again.

use super::call::{Call, axes_in, axis_in};
use super::definition::{Definition, define};
use super::movement::drop_axes;
use super::normalization::on_rows;
use super::quantized::{dequantize, dequantize_linear, or_zero, qlinear_conv, quantize, quantize_linear};
use super::reduction::over;
use super::spatial::window;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Granularity, Op, Operands, Pooling, Reduction, RowOp, Unary, Value};
use crate::tensor::{PerAxis, inverse};

pub(super) const OPERATORS: &[Definition] = &[
    define("com.microsoft.DequantizeLinear", dequantize_linear),
    define("com.microsoft.NhwcMaxPool", nhwc_max_pool),
    define("com.microsoft.QLinearAdd", |c| binary(c, Binary::Add)),
    define("com.microsoft.QLinearAveragePool", average_pool),
    define("com.microsoft.QLinearConcat", concat),
    define("com.microsoft.QLinearConv", |c| on_image(c, qlinear_conv)),
    define("com.microsoft.QLinearGlobalAveragePool", global_average_pool),
    define("com.microsoft.QLinearLeakyRelu", leaky_relu),
    define("com.microsoft.QLinearMul", |c| binary(c, Binary::Mul)),
    define("com.microsoft.QLinearReduceMean", reduce_mean),
    define("com.microsoft.QLinearSigmoid", |c| unary(c, Unary::Sigmoid)),
    define("com.microsoft.QLinearSoftmax", softmax),
    define("com.microsoft.QLinearWhere", select),
    define("com.microsoft.QuantizeLinear", quantize_linear),
];

/// `levels` as floats, by the scale that is input `scale_at` and the zero point that may follow it.
fn to_floats(c: &mut Call<'_>, levels: Value, scale_at: usize) -> Result<Value> {
    let (scale, zero_point) = (c.input(scale_at)?, c.optional(scale_at + 1));
    dequantize(c, levels, scale, zero_point, Granularity::Tensor)
}

/// The reverse. With no zero point, the result is of the type of the first input.
fn to_levels(c: &mut Call<'_>, floats: Value, scale_at: usize) -> Result<Value> {
    let (first, scale, zero_point) = (c.input(0)?, c.input(scale_at)?, c.optional(scale_at + 1));
    let zero_point = or_zero(c, zero_point, c.dtype(first))?;
    quantize(c, floats, scale, zero_point, Granularity::Tensor)
}

/// The input at `position` as floats, by the two inputs after it.
fn operand(c: &mut Call<'_>, position: usize) -> Result<Value> {
    let levels = c.input(position)?;
    to_floats(c, levels, position + 1)
}

fn unary(c: &mut Call<'_>, function: Unary) -> Result<Value> {
    let x = operand(c, 0)?;
    let result = c.unary(function, x)?;
    to_levels(c, result, 3)
}

fn leaky_relu(c: &mut Call<'_>) -> Result<Value> {
    let alpha = c.attribute_or("alpha", 0.01)?;
    unary(c, Unary::LeakyRelu { alpha })
}

fn binary(c: &mut Call<'_>, function: Binary) -> Result<Value> {
    let (a, b) = (operand(c, 0)?, operand(c, 3)?);
    let result = c.binary(function, a, b)?;
    to_levels(c, result, 6)
}

fn select(c: &mut Call<'_>) -> Result<Value> {
    let (condition, yes, no) = (c.input(0)?, operand(c, 1)?, operand(c, 4)?);
    let (result, scale, zero_point) = (c.select(condition, yes, no)?, c.input(7)?, c.input(8)?);
    quantize(c, result, scale, zero_point, Granularity::Tensor)
}

fn concat(c: &mut Call<'_>) -> Result<Value> {
    let inputs = c.variadic()?;
    let fits = inputs.len() >= 5 && inputs.len() % 3 == 2;
    ensure!(fits, "there are {} inputs, where two and then three for each part are needed", inputs.len());
    let mut parts = Operands::new();
    for position in (2..inputs.len()).step_by(3) {
        let floats = operand(c, position)?;
        parts.push(quantize(c, floats, inputs[0], inputs[1], Granularity::Tensor)?);
    }
    let axis = axis_in(c.required("axis")?, c.rank(parts[0]))?;
    c.apply(Op::Concat { axis }, &parts)
}

fn softmax(c: &mut Call<'_>) -> Result<Value> {
    let (x, op) = (operand(c, 0)?, RowOp::Softmax);
    let (is_along_one_axis, axis) = (c.required::<i64>("opset")? >= 13, c.axis(x, -1)?);
    let result =
        if is_along_one_axis { c.along_axis(Op::Row(op), x, axis) } else { on_rows(c, op, x, axis, &[]) }?;
    // As in onnxruntime, a probability of 1 is a whole number of levels.
    let (scale, zero_point) = (c.input(3)?, c.input(4)?);
    let levels = c.unary(Unary::Reciprocal, scale)?;
    let levels = c.unary(Unary::Floor, levels)?;
    let scale = c.unary(Unary::Reciprocal, levels)?;
    quantize(c, result, scale, zero_point, Granularity::Tensor)
}

fn reduce_mean(c: &mut Call<'_>) -> Result<Value> {
    let (x, listed) = (operand(c, 0)?, c.required::<PerAxis<i64>>("axes")?);
    let axes = if listed.is_empty() { (0..c.rank(x)).collect() } else { axes_in(&listed, c.rank(x))? };
    let means = over(c, Reduction::Mean, x, &axes)?;
    let means = to_levels(c, means, 3)?;
    if c.flag("keepdims", true)? { Ok(means) } else { drop_axes(c, means, &axes) }
}

/// What works on an image whose channels come second.
type ImageFunction = fn(&mut Call<'_>, Value) -> Result<Value>;

/// Applies `function` to the first input, whose channels are where the attribute `channels_last` says.
fn on_image(c: &mut Call<'_>, function: ImageFunction) -> Result<Value> {
    let x = c.input(0)?;
    if c.flag("channels_last", false)? { on_channels_last(c, x, function) } else { function(c, x) }
}

fn on_channels_last(c: &mut Call<'_>, x: Value, function: ImageFunction) -> Result<Value> {
    ensure!(c.rank(x) >= 2, "the input {:?} is no batch of images", c.shape(x));
    let mut order: PerAxis<_> = (0..c.rank(x)).collect();
    order[1..].rotate_right(1);
    let image = c.transpose(x, &order)?;
    let result = function(c, image)?;
    c.transpose(result, inverse(&order))
}

fn global_average_pool(c: &mut Call<'_>) -> Result<Value> {
    on_image(c, |c, image| {
        let (x, axes) = (to_floats(c, image, 1)?, (2..c.rank(image)).collect::<PerAxis<_>>());
        let means = over(c, Reduction::Mean, x, &axes)?;
        to_levels(c, means, 3)
    })
}

fn average_pool(c: &mut Call<'_>) -> Result<Value> {
    on_image(c, |c, image| {
        let (x, round_up) = (to_floats(c, image, 1)?, c.flag("ceil_mode", false)?);
        let (window, count_padding) = (window(c, x, None, round_up)?, c.flag("count_include_pad", false)?);
        let means = c.apply(Op::Pool { pooling: Pooling::Average { count_padding }, window }, &[x])?;
        to_levels(c, means, 3)
    })
}

fn nhwc_max_pool(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    on_channels_last(c, x, |c, image| {
        let round_up = c.flag("ceil_mode", false)?;
        let window = window(c, image, None, round_up)?;
        c.apply(Op::Pool { pooling: Pooling::Max, window }, &[image])
    })
}
