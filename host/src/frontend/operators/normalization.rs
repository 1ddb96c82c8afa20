//! Normalisations, and softmax.

use super::call::{Call, count};
use super::definition::{Definition, define};
use super::movement::as_matrix;
use super::reduction::over;
use crate::error::{Result, ensure, unsupported};
use crate::ir::{Binary, Op, Operands, Pooling, Reduction, RowOp, Unary, Value, Window, WindowAxis, joined};

pub(super) const OPERATORS: &[Definition] = &[
    define("BatchNormalization", batch),
    define("GroupNormalization", group),
    define("InstanceNormalization", instance),
    define("LRN", local_response),
    define("LayerNormalization", layer),
    define("LogSoftmax", |c| softmax(c, RowOp::LogSoftmax)),
    define("RMSNormalization", root_mean_square),
    define("Softmax", |c| softmax(c, RowOp::Softmax)),
];

pub fn softmax(c: &mut Call<'_>, op: RowOp) -> Result<Value> {
    let x = c.input(0)?;
    if c.opset() >= 13 {
        let axis = c.axis(x, -1)?;
        return c.along_axis(Op::Row(op), x, axis);
    }
    let axis = c.axis(x, 1)?;
    on_rows(c, op, x, axis, &[])
}

/// Applies `op` with all the axes from `axis` on as one row.
fn on_rows(c: &mut Call<'_>, op: RowOp, x: Value, axis: usize, parameters: &[Value]) -> Result<Value> {
    let shape = c.shape(x);
    let rows = c.reshape(x, joined([&shape[..axis], &as_matrix(&shape, axis)[1..]]))?;
    let result = c.apply(Op::Row(op), &[rows].iter().chain(parameters).copied().collect::<Operands>())?;
    c.reshape(result, shape)
}

fn epsilon(c: &mut Call<'_>) -> Result<f32> {
    if c.attribute_or("stash_type", 1i64)? != 1 {
        return Err(unsupported!("attribute \"stash_type\" is supported only as float32"));
    }
    c.attribute_or("epsilon", 1e-5)
}

/// The mean and the variance.
fn moments(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = over(c, Reduction::Mean, x, axes)?;
    let centred = c.binary(Binary::Sub, x, mean)?;
    Ok((mean, mean_square(c, centred, axes)?))
}

fn mean_square(c: &mut Call<'_>, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = c.binary(Binary::Mul, x, x)?;
    over(c, Reduction::Mean, squares, axes)
}

fn inverse_deviation(c: &mut Call<'_>, variance: Value, epsilon: f32) -> Result<Value> {
    let padded = c.with_float(Binary::Add, variance, epsilon)?;
    let deviation = c.unary(Unary::Sqrt, padded)?;
    c.unary(Unary::Reciprocal, deviation)
}

/// `x * scale + bias`, neither of which may make `x` larger.
fn affine(c: &mut Call<'_>, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let scaled = c.binary(Binary::Mul, x, scale)?;
    let result = bias.map_or(Ok(scaled), |bias| c.binary(Binary::Add, scaled, bias))?;
    ensure!(c.shape(result) == c.shape(x), "the scale or the bias does not broadcast to {:?}", c.shape(x));
    Ok(result)
}

pub fn layer(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale, bias, epsilon) = (c.input(0)?, c.input(1)?, c.optional(2), epsilon(c)?);
    let (shape, axis) = (c.shape(x), c.axis(x, -1)?);
    if c.node.output_count > 1 {
        let (mean, variance) = moments(c, x, &(axis..shape.len()).collect::<Vec<_>>())?;
        c.node.further_outputs = vec![mean, inverse_deviation(c, variance, epsilon)?];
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
    let normalized = c.binary(Binary::Mul, x, factor)?;
    affine(c, normalized, scale, None)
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

pub fn batch(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let shape = c.shape(x);
    // A vector is a batch of one channel.
    let x = if let [len] = shape[..] { c.reshape(x, [len, 1])? } else { x };
    normalize_channels(c, x).and_then(|y| c.reshape(y, shape))
}

fn normalize_channels(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let epsilon = c.attribute_or("epsilon", 1e-5)?;
    let momentum = c.attribute_or("momentum", 0.9)?;
    let is_training = c.flag("training_mode", false)?;
    if !c.flag("spatial", true)? || (c.node.output_count > 1 && !is_training) {
        return Err(unsupported!(
            "\"spatial\" = 0, and statistics as outputs without \"training_mode\", are not supported"
        ));
    }
    let mut parameter = |position| c.input(position).and_then(|vector| c.along(vector, 1, x));
    let scale = parameter(1)?;
    let bias = parameter(2)?;
    let mut mean = parameter(3)?;
    let mut variance = parameter(4)?;
    if is_training {
        let shape = c.shape(x);
        let current = moments(c, x, &(0..shape.len()).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for (running, current) in [(mean, current.0), (variance, current.1)] {
            let old = c.with_float(Binary::Mul, running, momentum)?;
            let new = c.with_float(Binary::Mul, current, 1.0 - momentum)?;
            let updated =
                c.binary(Binary::Add, old, new).and_then(|updated| c.reshape(updated, [shape[1]]))?;
            c.node.further_outputs.push(updated);
        }
        (mean, variance) = current;
    }
    // With constant statistics all but the last line folds, and fusion moves that into the producer.
    let inverse_deviation = inverse_deviation(c, variance, epsilon)?;
    let factor = c.binary(Binary::Mul, scale, inverse_deviation)?;
    let shift = c
        .binary(Binary::Mul, mean, factor)
        .and_then(|scaled_mean| c.binary(Binary::Sub, bias, scaled_mean))?;
    affine(c, x, factor, Some(shift))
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
