//! Moves a quantisation into what makes its floats from integers, so that those floats are never stored.

use super::products::TERM_LIMIT;
use super::rewriter::Rewriter;
use super::tables;
use crate::error::Result;
use crate::ir::{
    Affine, AveragePool, Binary, Function, Granularity, Instruction, IntegerProduct, LevelMap, Op, Operands,
    Pooling, ProductOutput, QuantizedOp, Reduction, Unary, Value, ViewOp, Window, WindowAxis, is_8_bit,
    levels,
};
use crate::tensor::DType;

/// How many views and concatenations a quantisation is moved through.
const NESTING_LIMIT: usize = 8;

/// A longer mean stays in floats, since a pooling keeps a table of its taps.
const MEAN_LIMIT: usize = 1 << 14;

/// A product's own levels, before its residual is added, are at most so many times as wide as those of the sum.
const WIDEST_RESIDUAL_STEP: f32 = 4.0;

/// Whose kernels are to run what is fused.
#[derive(Clone, Copy, PartialEq)]
pub enum Kernels {
    Host,
    /// Their arithmetic broadcasts and takes no activation but a clip, and their products take no residual.
    Chip,
}

/// The parameters of a quantisation of a whole tensor.
#[derive(Clone, Copy)]
struct Output {
    scale: Value,
    zero_point: Value,
    dtype: DType,
    kernels: Kernels,
}

pub fn fuse(r: &mut Rewriter<'_>, inst: &Instruction, kernels: Kernels) -> Result<Option<Value>> {
    let (Op::Quantized(QuantizedOp::Quantize(Granularity::Tensor)), &[x, scale, zero_point]) =
        (&inst.op, &inst.inputs[..])
    else {
        return Ok(None);
    };
    fused(r, x, Output { scale, zero_point, dtype: r.dtype(zero_point), kernels }, 0)
}

/// `x` quantised, if that takes no instruction of its own.
fn fused(r: &mut Rewriter<'_>, x: Value, output: Output, nesting: usize) -> Result<Option<Value>> {
    if output.kernels == Kernels::Host
        && let Some(affine) = r.affine(output.scale, output.zero_point)
        && let Some(levels) = tables::quantized(r, x, affine, output.dtype)?
    {
        return Ok(Some(levels));
    }
    if r.quantized(x).is_some() {
        return elementwise(r, x, None, output);
    }
    let Some(Instruction { op, inputs, .. }) = r.sole_producer(x).filter(|_| nesting < NESTING_LIMIT) else {
        return Ok(None);
    };
    match op {
        Op::View(ViewOp::Expand(_)) => Ok(None),
        Op::View(_) => {
            fused(r, inputs[0], output, nesting + 1)?.map(|levels| r.apply(op, &[levels])).transpose()
        }
        Op::Concat { .. } => concatenation(r, op, &inputs, output, nesting),
        Op::Quantized(QuantizedOp::Product(product))
            if product.epilogue.residual && output.kernels == Kernels::Chip =>
        {
            sum_with_residual(r, product, inputs, output)
        }
        Op::Quantized(QuantizedOp::Product(product)) => requantized_product(r, product, inputs, output),
        Op::Map(Function::Unary(activation)) => elementwise(r, inputs[0], Some(activation), output),
        Op::Map(Function::Binary(_)) => elementwise(r, x, None, output),
        Op::Pool { pooling: Pooling::Average { count_padding }, window } => {
            average(r, inputs[0], window, count_padding, output)
        }
        Op::Reduce { reduction: Reduction::Mean, axis: axis @ 2.. }
            if r.shape(inputs[0])[axis] <= MEAN_LIMIT =>
        {
            let own = |(at, &len): (usize, &usize)| match at == axis {
                true => WindowAxis { input: len, kernel: len, ..WindowAxis::UNIT },
                false => WindowAxis { input: len, output: len, ..WindowAxis::UNIT },
            };
            let window = Window(r.shape(inputs[0]).iter().enumerate().skip(2).map(own).collect());
            average(r, inputs[0], window, false, output)
        }
        _ => Ok(None),
    }
}

/// Quantises each part, if that is free for any.
fn concatenation(
    r: &mut Rewriter<'_>,
    op: Op,
    parts: &[Value],
    output: Output,
    nesting: usize,
) -> Result<Option<Value>> {
    let fused_parts =
        parts.iter().map(|&part| fused(r, part, output, nesting + 1)).collect::<Result<Vec<_>>>()?;
    if fused_parts.iter().all(Option::is_none) {
        return Ok(None);
    }
    let quantize = |(&part, fused): (&Value, Option<Value>)| match fused {
        Some(levels) => Ok(levels),
        None => r.apply(
            QuantizedOp::Quantize(Granularity::Tensor).into(),
            &[part, output.scale, output.zero_point],
        ),
    };
    let parts = parts.iter().zip(fused_parts).map(quantize).collect::<Result<Operands>>()?;
    r.apply(op, &parts).map(Some)
}

/// The `activation` of `x`, which is dequantised, or is arithmetic on two values that are.
fn elementwise(
    r: &mut Rewriter<'_>,
    x: Value,
    activation: Option<Unary>,
    output: Output,
) -> Result<Option<Value>> {
    let (operands, binary) = match r.sole_producer(x) {
        Some(Instruction {
            op: Op::Map(Function::Binary(binary @ (Binary::Add | Binary::Sub | Binary::Mul))),
            inputs,
            ..
        }) => (inputs, Some(binary)),
        _ => (Operands::from_slice(&[x]), None),
    };
    let is_for_chip = output.kernels == Kernels::Chip;
    if is_for_chip && binary.is_some() && !matches!(activation, None | Some(Unary::Clip { .. })) {
        return Ok(None);
    }
    // A constant would be stored at its full, broadcast size.
    let fits = |&(levels, _): &(Value, Affine)| {
        r.shape(levels) == r.shape(x) || (is_for_chip && !r.program.is_constant(levels))
    };
    let levels_of = |&operand: &Value| r.levels(operand).filter(fits);
    let levels: Option<(Operands, Vec<Affine>)> = operands.iter().map(levels_of).collect();
    let (Some((levels, affines)), Some(affine)) = (levels, r.affine(output.scale, output.zero_point)) else {
        return Ok(None);
    };
    let binary = binary.map(|binary| (binary, affines[1]));
    if (binary, activation, affines[0], r.dtype(levels[0])) == (None, None, affine, output.dtype) {
        return Ok(Some(levels[0]));
    }
    let (map, shape) =
        (LevelMap { input: affines[0], binary, activation, output: affine, dtype: output.dtype }, r.shape(x));
    let spread = |own| if r.shape(own) == shape { Ok(own) } else { r.expand(own, &shape) };
    let levels = levels.into_iter().map(spread).collect::<Result<Operands>>()?;
    r.apply(QuantizedOp::Map(map).into(), &levels).map(Some)
}

/// Gives the product levels of its own, which span all that can leave the sum unsaturated, and then adds levels.
fn sum_with_residual(
    r: &mut Rewriter<'_>,
    mut product: IntegerProduct,
    mut inputs: Operands,
    output: Output,
) -> Result<Option<Value>> {
    let (residual, activation) =
        (inputs.pop().and_then(|last| r.levels(last)), product.epilogue.activation.take());
    let (Some((residual, addend)), Some(sum), None | Some(Unary::Clip { .. })) =
        (residual, r.affine(output.scale, output.zero_point), activation)
    else {
        return Ok(None);
    };
    let range = |affine: Affine, dtype| {
        [*levels(dtype).start(), *levels(dtype).end()].map(|level| affine.dequantize(level))
    };
    let ([low, high], [least, greatest]) = (range(sum, output.dtype), range(addend, r.dtype(residual)));
    let own = Affine::spanning([low - greatest, high - least]);
    if own.scale > WIDEST_RESIDUAL_STEP * sum.scale {
        return Ok(None);
    }
    product.epilogue.residual = false;
    let (scale, zero_point) = (r.scalar(own.scale), r.scalar(own.zero_point as u8));
    let Some(term) =
        requantized_product(r, product, inputs, Output { scale, zero_point, dtype: DType::U8, ..output })?
    else {
        return Ok(None);
    };
    let map = LevelMap {
        input: own,
        binary: Some((Binary::Add, addend)),
        activation,
        output: sum,
        dtype: output.dtype,
    };
    r.apply(QuantizedOp::Map(map).into(), &[term, residual]).map(Some)
}

fn average(
    r: &mut Rewriter<'_>,
    x: Value,
    window: Window,
    count_padding: bool,
    output: Output,
) -> Result<Option<Value>> {
    match (r.levels(x), r.affine(output.scale, output.zero_point)) {
        (Some((levels, input)), Some(affine)) if is_8_bit(r.dtype(levels)) && is_8_bit(output.dtype) => {
            let pool = AveragePool { window, count_padding, input, output: affine, dtype: output.dtype };
            r.apply(QuantizedOp::AveragePool(pool).into(), &[levels]).map(Some)
        }
        _ => Ok(None),
    }
}

/// Divides the product's scale, its bias and the bounds of its clip by the output's scale.
fn requantized_product(
    r: &mut Rewriter<'_>,
    mut product: IntegerProduct,
    mut inputs: Operands,
    output: Output,
) -> Result<Option<Value>> {
    let Some(divisor) = r.program.known_scalar(output.scale).filter(|scale| (1e-30..1e30).contains(scale))
    else {
        return Ok(None);
    };
    if product.epilogue.residual || !is_8_bit(output.dtype) {
        return Ok(None);
    }
    match &mut product.epilogue.activation {
        Some(Unary::Clip { min, max, .. }) => (*min, *max) = (*min / divisor, *max / divisor),
        Some(_) => return Ok(None),
        None => (),
    }
    let (scale, depth) = (inputs[4], product.kind.depth(&[r.ty(inputs[0]), r.ty(inputs[1])]));
    if let Some(bias) = inputs.get_mut(5).filter(|bias| r.dtype(**bias) == DType::F32) {
        *bias = match integer_bias(r, *bias, scale, depth)? {
            Some(integers) => integers,
            None => r.with_float(Binary::Div, *bias, divisor)?,
        };
    }
    inputs[4] = r.with_float(Binary::Div, scale, divisor)?;
    inputs.push(output.zero_point);
    product.output = ProductOutput::Requantized;
    r.apply(QuantizedOp::Product(product).into(), &inputs).map(Some)
}

/// A quantiser gives a bias the scale of the sums. If this one had it, these are the integers that it was folded
/// from. Adding those to the sums rounds once less, and as onnxruntime does.
fn integer_bias(r: &mut Rewriter<'_>, bias: Value, scale: Value, depth: usize) -> Result<Option<Value>> {
    if !r.program.is_constant(bias) || !r.program.is_constant(scale) {
        return Ok(None);
    }
    let granularity = if r.ty(scale).elements() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
    let zero = r.scalar(0i32);
    let integers = r.apply(QuantizedOp::Quantize(granularity).into(), &[bias, scale, zero])?;
    let [Some(floats), Some(levels), Some(scales)] =
        [bias, integers, scale].map(|value| r.program.known(value))
    else {
        return Ok(None);
    };
    let room = (i32::MAX as usize).saturating_sub(depth.saturating_mul(TERM_LIMIT));
    let mut channels = floats
        .values::<f32>()?
        .iter()
        .zip(levels.values::<i32>()?)
        .zip(scales.values::<f32>()?.iter().cycle());
    let is_exact = channels.all(|((float, &level), scale)| {
        level.unsigned_abs() as usize <= room
            && (level as f32 * scale - float).abs() <= float.abs() * f32::EPSILON
    });
    Ok(is_exact.then_some(integers))
}
