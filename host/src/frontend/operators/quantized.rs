//! Quantising and dequantising, and the products of quantised tensors.
//!
//! A product is spelt out as int32 sums and what follows them, which fusion joins into one kernel.

use super::call::{Call, axis_in, count};
use super::definition::{Definition, define};
use super::product::with_matrices;
use super::spatial::window;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Granularity, IntegerProduct, ProductKind, QuantizedOp, Value, levels};
use crate::tensor::{Class, DType, Tensor, TensorType};

pub(super) const OPERATORS: &[Definition] = &[
    define("ConvInteger", conv_integer),
    define("DequantizeLinear", dequantize_linear),
    define("DynamicQuantizeLinear", dynamic_quantize_linear),
    define("MatMulInteger", matmul_integer),
    define("QLinearConv", |c| c.input(0).and_then(|x| qlinear_conv(c, x))),
    define("QLinearMatMul", qlinear_matmul),
    define("QuantizeLinear", quantize_linear),
];

/// `(levels - zero_point) * scale`, where no zero point means 0.
pub fn dequantize(
    c: &mut Call<'_>,
    levels: Value,
    scale: Value,
    zero_point: Option<Value>,
    granularity: Granularity,
) -> Result<Value> {
    let zero_point = or_zero(c, zero_point, c.dtype(levels))?;
    c.apply(QuantizedOp::Dequantize(granularity).into(), &[levels, scale, zero_point])
}

/// `round(x / scale) + zero_point`, saturated to the type of the zero point.
pub fn quantize(
    c: &mut Call<'_>,
    x: Value,
    scale: Value,
    zero_point: Value,
    granularity: Granularity,
) -> Result<Value> {
    let (op, dtype) = (QuantizedOp::Quantize(granularity).into(), c.dtype(zero_point));
    if !dtype.is_packed() {
        return c.apply(op, &[x, scale, zero_point]);
    }
    // Types that pack several elements into a byte go through whole bytes.
    let byte = if dtype.element().class == Class::Signed { DType::I8 } else { DType::U8 };
    let zero_point = c.cast(zero_point, byte)?;
    let mut result = c.apply(op, &[x, scale, zero_point])?;
    for (limit, bound) in [(Binary::Max, *levels(dtype).start()), (Binary::Min, *levels(dtype).end())] {
        let bound = c.scalar_like(result, bound)?;
        result = c.binary(limit, result, bound)?;
    }
    c.cast(result, dtype)
}

/// `x` as uint8, with the scale and the zero point that fit its values.
pub fn dynamic_quantize(c: &mut Call<'_>, x: Value) -> Result<[Value; 3]> {
    let range = c.apply(QuantizedOp::Range.into(), &[x])?;
    let scale = c.apply(QuantizedOp::DynamicScale.into(), &[range])?;
    let zero_point = c.apply(QuantizedOp::DynamicZeroPoint.into(), &[range])?;
    Ok([quantize(c, x, scale, zero_point, Granularity::Tensor)?, scale, zero_point])
}

/// The zero point if there is one, or else 0 as a `dtype`.
pub fn or_zero(c: &mut Call<'_>, zero_point: Option<Value>, dtype: DType) -> Result<Value> {
    match zero_point {
        Some(zero_point) => Ok(zero_point),
        None => Ok(c.constant(Tensor::zeros(&TensorType::new(dtype, [])?)?)),
    }
}

/// What the attributes `axis` and `block_size` say.
fn stated_granularity(c: &mut Call<'_>, x: Value, scale: Value) -> Result<Granularity> {
    let (axis, len) = (c.attribute_or("axis", 1)?, count("block_size", c.attribute_or("block_size", 0)?, 0)?);
    if len == 0 && c.ty(scale).elements() == 1 {
        return Ok(Granularity::Tensor);
    }
    let axis = axis_in(axis, c.rank(x))?;
    Ok(if len == 0 { Granularity::Axis(axis) } else { Granularity::Block { axis, len } })
}

fn stated_dtype(c: &mut Call<'_>, name: &str) -> Result<Option<DType>> {
    c.attribute::<i64>(name)?.filter(|&code| code != 0).map(DType::from_onnx).transpose()
}

pub fn quantize_linear(c: &mut Call<'_>) -> Result<Value> {
    // `saturate` affects only 8-bit floats, and the division is in float32 whatever the `precision`.
    c.attribute::<i64>("saturate")?;
    stated_dtype(c, "precision")?;
    let (x, scale, zero_point) = (c.input(0)?, c.input(1)?, c.optional(2));
    let (x, scale) = (c.cast(x, DType::F32)?, c.cast(scale, DType::F32)?);
    let stated = stated_dtype(c, "output_dtype")?;
    let zero_point = or_zero(c, zero_point, stated.unwrap_or(DType::U8))?;
    let dtype = c.dtype(zero_point);
    ensure!(stated.is_none_or(|stated| stated == dtype), "output_dtype is not {dtype}, as the zero point is");
    let granularity = stated_granularity(c, x, scale)?;
    quantize(c, x, scale, zero_point, granularity)
}

pub fn dequantize_linear(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale, zero_point) = (c.input(0)?, c.input(1)?, c.optional(2));
    let dtype = stated_dtype(c, "output_dtype")?.unwrap_or(c.dtype(scale));
    ensure!(dtype.is_float(), "the output would be {dtype}, where a float is needed");
    let (granularity, scale) = (stated_granularity(c, x, scale)?, c.cast(scale, DType::F32)?);
    let floats = dequantize(c, x, scale, zero_point, granularity)?;
    c.store_as(floats, dtype)
}

fn dynamic_quantize_linear(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let [levels, scale, zero_point] = dynamic_quantize(c, x)?;
    c.node.further_outputs = vec![scale, zero_point];
    Ok(levels)
}

/// The int32 product of two 8-bit operands less their zero points, as MatMulInteger has it. Each zero point is one
/// element, or one for each row of `a` or column of `b`.
pub fn integer_matmul(
    c: &mut Call<'_>,
    [a, b]: [Value; 2],
    zero_points: [Option<Value>; 2],
) -> Result<Value> {
    let (a_zero, b_zero) = (or_zero(c, zero_points[0], c.dtype(a))?, or_zero(c, zero_points[1], c.dtype(b))?);
    with_matrices(c, a, b, |c, a, b| matrix_sums(c, [a, b], [a_zero, b_zero]))
}

/// The primitive takes one zero point for `a`, and one vector of them for `b`. Any others are multiplied by the sums
/// of the opposite operand, and subtracted.
fn matrix_sums(c: &mut Call<'_>, operands: [Value; 2], zero_points: [Value; 2]) -> Result<Value> {
    let is_taken =
        |side: usize| c.ty(zero_points[side]).elements() == 1 || (side, c.rank(zero_points[1])) == (1, 1);
    let Some(side) = (0..2).find(|&side| !is_taken(side)) else {
        let product = IntegerProduct::sums(ProductKind::MatMul { transposed_rhs: false });
        return c.apply(QuantizedOp::Product(product).into(), &[operands, zero_points].concat());
    };
    let (operand, mut others) = (operands[side], zero_points);
    let offsets = per_line(c, zero_points[side], operand, side)?;
    ensure!(c.dtype(offsets) == c.dtype(operand), "a zero point's type is not that of its values");
    others[side] = or_zero(c, None, c.dtype(operand))?;
    let sums = matrix_sums(c, operands, others)?;

    let (depth, mut with_ones) = (c.shape(operands[0])[c.rank(operands[0]) - 1], operands);
    let one = c.scalar_like(operand, 1.0)?;
    with_ones[side] = c.expand(one, if side == 0 { [1, depth] } else { [depth, 1] })?;
    let (totals, offsets) = (matrix_sums(c, with_ones, others)?, c.cast(offsets, DType::I32)?);
    let excess = c.binary(Binary::Mul, totals, offsets)?;
    c.binary(Binary::Sub, sums, excess)
}

/// A scale or zero point of the matrices on the left (0) or the right (1), shaped to broadcast over their product.
fn per_line(c: &mut Call<'_>, parameter: Value, operand: Value, side: usize) -> Result<Value> {
    if c.ty(parameter).elements() == 1 {
        return c.reshape(parameter, []);
    }
    let (own, mut lines) = (c.shape(parameter), c.shape(operand));
    let depth_axis = lines.len() - 1 - side;
    lines[depth_axis] = 1;
    let matrix = &lines[lines.len() - 2..];
    if *own == [matrix[side]] {
        return c.reshape(parameter, &matrix[side..]);
    }
    ensure!(own == lines, "a scale or zero point of {own:?} does not fit {:?}", c.shape(operand));
    Ok(parameter)
}

fn matmul_integer(c: &mut Call<'_>) -> Result<Value> {
    let (operands, zero_points) = ([c.input(0)?, c.input(1)?], [c.optional(2), c.optional(3)]);
    integer_matmul(c, operands, zero_points)
}

fn qlinear_matmul(c: &mut Call<'_>) -> Result<Value> {
    let (a, b, zero_points) = (c.input(0)?, c.input(3)?, [c.input(2)?, c.input(5)?]);
    let (a_scale, b_scale) = (c.input(1)?, c.input(4)?);
    with_matrices(c, a, b, |c, a, b| {
        let sums = matrix_sums(c, [a, b], zero_points)?;
        let scales = [per_line(c, a_scale, a, 0)?, per_line(c, b_scale, b, 1)?];
        requantize(c, sums, scales)
    })
}

/// The int32 convolution that the node's attributes describe.
fn conv_sums(c: &mut Call<'_>, [x, weights]: [Value; 2], zero_points: [Value; 2]) -> Result<Value> {
    let window = window(c, x, Some(weights), false)?;
    let groups = count("group", c.attribute_or("group", 1)?, 1)?;
    let product = IntegerProduct::sums(ProductKind::Conv { window, groups });
    c.apply(QuantizedOp::Product(product).into(), &[[x, weights], zero_points].concat())
}

fn conv_integer(c: &mut Call<'_>) -> Result<Value> {
    let (x, weights, x_zero, weight_zero) = (c.input(0)?, c.input(1)?, c.optional(2), c.optional(3));
    let zero_points = [or_zero(c, x_zero, c.dtype(x))?, or_zero(c, weight_zero, c.dtype(weights))?];
    conv_sums(c, [x, weights], zero_points)
}

/// QLinearConv of `x`, in place of the node's first input.
pub fn qlinear_conv(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let (weights, zero_points) = (c.input(3)?, [c.input(2)?, c.input(5)?]);
    let mut sums = conv_sums(c, [x, weights], zero_points)?;
    if let Some(bias) = c.optional(8) {
        let bias = c.along(bias, 1, sums)?;
        sums = c.binary(Binary::Add, sums, bias)?;
    }
    let (x_scale, weight_scale) = (c.input(1)?, c.input(4)?);
    let is_shared = c.ty(weight_scale).elements() == 1;
    let weight_scale = if is_shared { c.reshape(weight_scale, []) } else { c.along(weight_scale, 1, sums) }?;
    let x_scale = c.reshape(x_scale, [])?;
    requantize(c, sums, [x_scale, weight_scale])
}

/// Takes sums to the scale and zero point that are inputs 6 and 7, by one multiplier, as onnxruntime does.
fn requantize(c: &mut Call<'_>, sums: Value, [lhs_scale, rhs_scale]: [Value; 2]) -> Result<Value> {
    let (output_scale, zero_point) = (c.input(6)?, c.input(7)?);
    let (sum_scale, output_scale) =
        (c.binary(Binary::Mul, lhs_scale, rhs_scale)?, c.reshape(output_scale, [])?);
    let (floats, multiplier) = (c.cast(sums, DType::F32)?, c.binary(Binary::Div, sum_scale, output_scale)?);
    let (scaled, one) = (c.binary(Binary::Mul, floats, multiplier)?, c.scalar(1f32));
    quantize(c, scaled, one, zero_point, Granularity::Tensor)
}
