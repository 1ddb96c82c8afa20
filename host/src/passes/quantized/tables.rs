//! Makes one lookup of any elementwise formula between a tensor of bytes and an 8-bit quantisation.
//!
//! A formula may pass through lookups made before, so `x · sigmoid(x)` is one table, though each step is quantised.

use std::sync::Arc;

use super::rewriter::Rewriter;
use crate::error::Result;
use crate::ir::{Affine, Binary, FixedPointOp, Function, Instruction, Op, Value, is_8_bit};
use crate::tensor::DType;

/// How many functions deep a formula is followed.
const DEPTH_LIMIT: usize = 4;

/// Floats as a function of the bytes of `source`. A scalar has none.
struct Table {
    source: Option<Value>,
    floats: [f32; 256],
}

/// `x` quantised to `dtype`, if it is such a formula and that changes its levels.
pub fn quantized(r: &mut Rewriter<'_>, x: Value, output: Affine, dtype: DType) -> Result<Option<Value>> {
    if !is_8_bit(dtype) || r.levels(x).is_some_and(|(levels, own)| (own, r.dtype(levels)) == (output, dtype))
    {
        return Ok(None);
    }
    match tabulate(r, x, 0) {
        Some(Table { source: Some(source), floats }) if r.shape(source) == r.shape(x) => {
            let table = Arc::new(floats.map(|float| output.quantize(float, dtype) as u8));
            r.apply(FixedPointOp::Lookup { table, dtype }.into(), &[source]).map(Some)
        }
        _ => Ok(None),
    }
}

fn tabulate(r: &Rewriter<'_>, x: Value, depth: usize) -> Option<Table> {
    if let Some(scalar) = r.program.known_scalar(x) {
        return Some(Table { source: None, floats: [scalar; 256] });
    }
    if let Some((levels, affine)) = r.levels(x) {
        return dequantized(r, levels, affine);
    }
    let Instruction { op, inputs, .. } = r.producer(x).filter(|_| depth < DEPTH_LIMIT)?;
    match *op {
        Op::Map(Function::Unary(unary)) => {
            let table = tabulate(r, inputs[0], depth + 1)?;
            Some(Table { floats: table.floats.map(|float| unary.apply(float)), ..table })
        }
        Op::Map(Function::Binary(binary)) => {
            let function: fn(f32, f32) -> f32 = match binary {
                Binary::Add => |a, b| a + b,
                Binary::Sub => |a, b| a - b,
                Binary::Mul => |a, b| a * b,
                Binary::Div => |a, b| a / b,
                _ => return None,
            };
            let (a, b) = (tabulate(r, inputs[0], depth + 1)?, tabulate(r, inputs[1], depth + 1)?);
            let has_one_source = a.source.zip(b.source).is_none_or(|(first, second)| first == second);
            has_one_source.then(|| Table {
                source: a.source.or(b.source),
                floats: std::array::from_fn(|byte| function(a.floats[byte], b.floats[byte])),
            })
        }
        _ => None,
    }
}

fn dequantized(r: &Rewriter<'_>, levels: Value, affine: Affine) -> Option<Table> {
    let dtype = Some(r.dtype(levels)).filter(|&dtype| is_8_bit(dtype))?;
    let (source, bytes) = match r.producer(levels) {
        Some(Instruction { op: Op::FixedPoint(FixedPointOp::Lookup { table, .. }), inputs, .. }) => {
            (inputs[0], **table)
        }
        _ => (levels, std::array::from_fn(|byte| byte as u8)),
    };
    let level = |byte: u8| if dtype == DType::I8 { byte.cast_signed().into() } else { byte.into() };
    Some(Table { source: Some(source), floats: bytes.map(|byte| affine.dequantize(level(byte))) })
}
