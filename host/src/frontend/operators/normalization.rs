//! Normalisations that take their statistics from each sample.

use super::call::{Call, axis_set, count};
use super::definition::{Definition, define};
use super::movement::as_matrix;
use super::reduction::over;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Operands, Pooling, Reduction, RowOp, Unary, Value, Window, WindowAxis, joined};
use crate::tensor::{DType, PerAxis};

pub(super) const OPERATORS: &[Definition] = &[
    define("GroupNormalization", group),
    define("InstanceNormalization", instance),
    define("LRN", local_response),
    define("LayerNormalization", layer),
    define("LpNormalization", lp),
    define("MeanVarianceNormalization", mean_variance),
    define("RMSNormalization", root_mean_square),
];

/// Applies `op` with all the axes from `axis` on as one row.
pub fn on_rows(c: &mut Call<'_>, op: RowOp, x: Value, axis: usize, parameters: &[Value]) -> Result<Value> {
    let shape = c.shape(x);
    let rows = c.reshape(x, joined([&shape[..axis], &as_matrix(&shape, axis)[1..]]))?;
    let result = c.apply(Op::Row(op), &[rows].iter().chain(parameters).copied().collect::<Operands>())?;
    c.reshape(result, shape)
}

/// Also reads `stash_type`, the precision of the statistics, and never computes them in less than float32.
fn epsilon(c: &mut Call<'_>) -> Result<f32> {
    c.attribute::<i64>("stash_type")?;
    c.attribute_or("epsilon", 1e-5)
}

/// The mean and the variance.
pub fn moments(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = over(c, Reduction::Mean, x, axes)?;
    let centred = c.binary(Binary::Sub, x, mean)?;
    Ok((mean, mean_square(c, centred, axes)?))
}

pub fn mean_square(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = c.binary(Binary::Mul, x, x)?;
    over(c, Reduction::Mean, squares, axes)
}

pub fn inverse_deviation(c: &mut Call<'_>, variance: Value, epsilon: f32) -> Result<Value> {
    let padded = c.with_float(Binary::Add, variance, epsilon)?;
    let deviation = c.unary(Unary::Sqrt, padded)?;
    c.unary(Unary::Reciprocal, deviation)
}

/// `x * scale + bias`, neither of which may make `x` larger.
pub fn affine(c: &mut Call<'_>, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let scaled = c.binary(Binary::Mul, x, scale)?;
    let result = bias.map_or(Ok(scaled), |bias| c.binary(Binary::Add, scaled, bias))?;
    ensure!(c.shape(result) == c.shape(x), "the scale or the bias does not broadcast to {:?}", c.shape(x));
    Ok(result)
}

pub fn layer(c: &mut Call<'_>) -> Result<Value> {
    let stash_type = c.dtype_or("stash_type", DType::F32)?;
    let (x, scale, bias, epsilon) = (c.input(0)?, c.input(1)?, c.optional(2), epsilon(c)?);
    let (shape, axis) = (c.shape(x), c.axis(x, -1)?);
    if c.node.output_count > 1 {
        let (mean, variance) = moments(c, x, &(axis..shape.len()).collect::<Vec<_>>())?;
        let inverse_deviation = inverse_deviation(c, variance, epsilon)?;
        c.node.further_outputs = vec![c.cast(mean, stash_type)?, c.cast(inverse_deviation, stash_type)?];
    }
    let op = RowOp::Normalize { epsilon };
    let parameters = [Some(scale), bias].into_iter().flatten();
    if parameters.clone().all(|parameter| c.shape(parameter)[..] == shape[axis..]) {
        let rows: Result<Operands> =
            parameters.map(|parameter| c.reshape(parameter, [as_matrix(&shape, axis)[1]])).collect();
        return on_rows(c, op, x, axis, &rows?);
    }
    let normalized = on_rows(c, op, x, axis, &[])?;
    affine(c, normalized, scale, bias)
}

pub fn root_mean_square(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale, epsilon) = (c.input(0)?, c.input(1)?, epsilon(c)?);
    let axes: Vec<_> = (c.axis(x, -1)?..c.rank(x)).collect();
    let mean_square = mean_square(c, x, &axes)?;
    let factor = inverse_deviation(c, mean_square, epsilon)?;
    let normalized =
        c.binary(Binary::Mul, x, factor).and_then(|normalized| c.cast(normalized, c.dtype(scale)))?;
    affine(c, normalized, scale, None)
}

/// Zeros stay zeros.
fn lp(c: &mut Call<'_>) -> Result<Value> {
    let (x, p) = (c.input(0)?, c.attribute_or("p", 2i64)?);
    ensure!(p == 1 || p == 2, "p is {p}, where 1 or 2 is needed");
    let axis = c.axis(x, -1)?;
    let terms = if p == 1 { c.unary(Unary::Abs, x)? } else { c.binary(Binary::Mul, x, x)? };
    let sum = over(c, Reduction::Sum, terms, &[axis])?;
    let (is_zero, infinity) = (c.with_float(Binary::Equal, sum, 0.0)?, c.scalar_like(x, f32::INFINITY)?);
    let sum = c.select(is_zero, infinity, sum)?;
    let norm = if p == 1 { sum } else { c.unary(Unary::Sqrt, sum)? };
    c.binary(Binary::Div, x, norm)
}

fn mean_variance(c: &mut Call<'_>) -> Result<Value> {
    /// ONNX adds this to the deviation.
    const EPSILON: f64 = 1e-9;
    let x = c.input(0)?;
    let (mut axes, mut normalizes_variance) = (PerAxis::from_slice(&[0, 2, 3]), true);
    if c.opset() < 9 {
        axes.extend(c.flag("across_channels", false)?.then_some(1));
        normalizes_variance = c.flag("normalize_variance", true)?;
    }
    let axes = axis_set(&c.attribute_or("axes", axes)?, c.rank(x))?;
    let centred = over(c, Reduction::Mean, x, &axes).and_then(|mean| c.binary(Binary::Sub, x, mean))?;
    if !normalizes_variance {
        return Ok(centred);
    }
    let deviation = mean_square(c, centred, &axes).and_then(|variance| c.unary(Unary::Sqrt, variance))?;
    let padded = c.with_float(Binary::Add, deviation, EPSILON)?;
    c.binary(Binary::Div, centred, padded)
}

pub fn instance(c: &mut Call<'_>) -> Result<Value> {
    in_groups(c, None, true)
}

pub fn group(c: &mut Call<'_>) -> Result<Value> {
    let groups = count("num_groups", c.required("num_groups")?, 1)?;
    in_groups(c, Some(groups), c.opset() >= 21)
}

/// With no `groups`, each channel is one. The scale and bias are for each channel, or else each group.
fn in_groups(c: &mut Call<'_>, groups: Option<usize>, is_by_channel: bool) -> Result<Value> {
    let (x, scale, bias, epsilon) = (c.input(0)?, c.input(1)?, c.input(2)?, epsilon(c)?);
    let shape = c.shape(x);
    ensure!(shape.len() >= 2, "the input {shape:?} has no channels");
    let groups = groups.unwrap_or(shape[1]);
    ensure!(shape[1].is_multiple_of(groups), "{} channels do not make {groups} groups", shape[1]);
    let rows = c.reshape(x, [shape[0], groups, as_matrix(&shape, 1)[1] / groups.max(1)])?;
    let rows = on_rows(c, RowOp::Normalize { epsilon }, rows, 2, &[])?;
    let normalized = if is_by_channel { c.reshape(rows, &shape)? } else { rows };
    let (scale, bias) = (c.along(scale, 1, normalized)?, c.along(bias, 1, normalized)?);
    affine(c, normalized, scale, Some(bias)).and_then(|result| c.reshape(result, shape))
}

pub fn local_response(c: &mut Call<'_>) -> Result<Value> {
    let (x, kernel) = (c.input(0)?, count("size", c.required("size")?, 1)?);
    let alpha = c.attribute_or("alpha", 1e-4)?;
    let beta = c.attribute_or("beta", 0.75f32)?;
    let bias = c.attribute_or("bias", 1.0)?;
    let shape = c.shape(x);
    ensure!(shape.len() >= 2, "the input {shape:?} has no channels");
    // The channels become the one spatial axis of an average pooling.
    let (pad_before, pad_after) = ((kernel as isize - 1) / 2, kernel as isize / 2);
    let axis =
        WindowAxis { input: shape[1], output: shape[1], kernel, pad_before, pad_after, ..WindowAxis::UNIT };
    let pool = Op::Pool { pooling: Pooling::Average { count_padding: true }, window: Window(vec![axis]) };
    let mut y = c.binary(Binary::Mul, x, x)?;
    y = c.reshape(y, [shape[0], shape[1], as_matrix(&shape, 2)[1]])?;
    y = c.along_axis(pool, y, 1)?;
    y = c.reshape(y, shape)?;
    for (binary, operand) in [(Binary::Mul, alpha), (Binary::Add, bias), (Binary::Pow, -beta)] {
        y = c.with_float(binary, y, operand)?;
    }
    c.binary(Binary::Mul, x, y)
}
