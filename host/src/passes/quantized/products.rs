//! Finds the integer products whose results are scaled to floats, or rescaled as TFLite does.

use std::sync::Arc;

use super::rewriter::Rewriter;
use crate::error::Result;
use crate::ir::{
    Binary, Epilogue, Function, Granularity, Instruction, IntegerProduct, Op, ProductKind, ProductOutput,
    QuantizedOp, Rescale, Value, is_8_bit,
};
use crate::tensor::DType;

/// The greatest magnitude of one term of a sum.
pub const TERM_LIMIT: usize = 255 * 255;

pub fn of_integers(r: &mut Rewriter<'_>, inst: &Instruction) -> Result<Option<Value>> {
    match (&inst.op, &inst.inputs[..]) {
        (&Op::MatMul { transposed_rhs, epilogue }, inputs) => {
            let channel_axis = r.rank(inputs[1]) - 1 - usize::from(transposed_rhs);
            of_dequantized(r, inputs, ProductKind::MatMul { transposed_rhs }, channel_axis, epilogue)
        }
        (Op::Conv { window, groups, epilogue }, inputs) => of_dequantized(
            r,
            inputs,
            ProductKind::Conv { window: window.clone(), groups: *groups },
            0,
            *epilogue,
        ),
        (Op::Map(Function::Binary(Binary::Mul)), &[a, b]) => match scaled_sums(r, a, b, inst.output)? {
            None => scaled_sums(r, b, a, inst.output),
            product => Ok(product),
        },
        _ => Ok(None),
    }
}

/// `(a · s) ⋆ (b · t) = (a ⋆ b) · st`, where `s` is one scale, and `t` varies only along the `channel_axis` of `b`.
fn of_dequantized(
    r: &mut Rewriter<'_>,
    inputs: &[Value],
    kind: ProductKind,
    channel_axis: usize,
    epilogue: Epilogue,
) -> Result<Option<Value>> {
    let (Some(lhs), Some(rhs)) = (r.quantized(inputs[0]), r.quantized(inputs[1])) else { return Ok(None) };
    let types = [r.ty(lhs.levels), r.ty(rhs.levels)];
    let fits = types.iter().all(|ty| is_8_bit(ty.dtype()))
        && lhs.granularity == Granularity::Tensor
        && [Granularity::Tensor, Granularity::Axis(channel_axis)].contains(&rhs.granularity)
        && kind.depth(&types) <= i32::MAX as usize / TERM_LIMIT;
    if !fits {
        return Ok(None);
    }
    let scale = r.binary(Binary::Mul, lhs.scale, rhs.scale)?;
    let own = [lhs.levels, rhs.levels, lhs.zero_point, rhs.zero_point, flattened(r, scale)?];
    let product = IntegerProduct { kind, output: ProductOutput::Scaled, epilogue };
    r.apply(QuantizedOp::Product(product).into(), &[&own, &inputs[2..]].concat()).map(Some)
}

/// `float(sums + bias) · scale`, with or without the bias, as the dynamic and the QLinear operators have it.
fn scaled_sums(r: &mut Rewriter<'_>, floats: Value, scale: Value, output: Value) -> Result<Option<Value>> {
    let Some(Instruction { op: Op::Map(Function::Cast(DType::F32)), inputs, .. }) = r.sole_producer(floats)
    else {
        return Ok(None);
    };
    let (sums, bias) = match r.sole_producer(inputs[0]) {
        Some(Instruction { op: Op::Map(Function::Binary(Binary::Add)), inputs, .. }) => {
            (inputs[0], Some(inputs[1]))
        }
        _ => (inputs[0], None),
    };
    let Some(Instruction { op: Op::Quantized(QuantizedOp::Product(mut product)), mut inputs, .. }) =
        r.sole_producer(sums)
    else {
        return Ok(None);
    };
    let shape = r.shape(output);
    let channel_axis = product.kind.channel_axis(r.rank(sums));
    let varies_by_channel = |value: Value| {
        let mut axes = r.ty(value).shape().iter().rev().zip((0..shape.len()).rev());
        axes.all(|(&len, axis)| len == 1 || axis == channel_axis)
    };
    let fits = product.output == ProductOutput::Sums && r.shape(sums) == shape;
    if !fits || !varies_by_channel(scale) || !bias.is_none_or(varies_by_channel) {
        return Ok(None);
    }
    inputs.push(flattened(r, scale)?);
    if let Some(bias) = bias {
        let bias = flattened(r, bias)?;
        inputs.push(r.expand(bias, [shape[channel_axis]])?);
    }
    (product.output, product.epilogue.bias) = (ProductOutput::Scaled, bias.is_some());
    r.apply(QuantizedOp::Product(product).into(), &inputs).map(Some)
}

/// TFLite's rescaling of `sums`, within the product that makes them.
pub fn rescaled(r: &mut Rewriter<'_>, sums: Value, rescale: &Arc<Rescale>) -> Result<Option<Value>> {
    match r.sole_producer(sums) {
        Some(Instruction { op: Op::Quantized(QuantizedOp::Product(mut product)), inputs, .. })
            if rescale.axis == product.kind.channel_axis(r.rank(sums)) =>
        {
            product.output = ProductOutput::Rescaled(Arc::clone(rescale));
            r.apply(QuantizedOp::Product(product).into(), &inputs).map(Some)
        }
        _ => Ok(None),
    }
}

fn flattened(r: &mut Rewriter<'_>, vector: Value) -> Result<Value> {
    r.reshape(vector, [r.ty(vector).elements()])
}
