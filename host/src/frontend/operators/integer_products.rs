//! The matrix products of com.microsoft whose operands are both integers, or are quantised on the way in.

use super::call::Call;
use super::definition::{Definition, define};
use super::product::with_matrices;
use super::quantized::{dynamic_quantize, integer_matmul, quantize};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Epilogue, Granularity, IntegerProduct, Op, ProductKind, QuantizedOp, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Definition] = &[
    define("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul),
    define("com.microsoft.MatMulInteger16", matmul_integer_16),
    define("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float),
    define("com.microsoft.QGemm", qgemm),
];

/// An operand of a product.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub levels: Value,
    pub scale: Value,
    pub zero_point: Option<Value>,
}

impl Quantized {
    /// The node's inputs at these positions.
    pub fn read(c: &mut Call<'_>, [levels, scale, zero_point]: [usize; 3]) -> Result<Self> {
        Ok(Self { levels: c.input(levels)?, scale: c.input(scale)?, zero_point: c.optional(zero_point) })
    }

    /// `x`, quantised to fit its values.
    pub fn dynamic(c: &mut Call<'_>, x: Value) -> Result<Self> {
        let [levels, scale, zero_point] = dynamic_quantize(c, x)?;
        Ok(Self { levels, scale, zero_point: Some(zero_point) })
    }
}

/// The product of the floats that the operands stand for, plus `bias`.
pub fn scaled_product(c: &mut Call<'_>, a: Quantized, b: Quantized, bias: Option<Value>) -> Result<Value> {
    let sums = integer_matmul(c, [a.levels, b.levels], [a.zero_point, b.zero_point])?;
    let (floats, scale) = (c.cast(sums, DType::F32)?, c.binary(Binary::Mul, a.scale, b.scale)?);
    let scale = if c.ty(scale).elements() == 1 { c.reshape(scale, [])? } else { scale };
    let product = onto(c, Binary::Mul, floats, scale)?;
    bias.map_or(Ok(product), |bias| onto(c, Binary::Add, product, bias))
}

/// `function` of a product and of an operand that must broadcast to its shape.
fn onto(c: &mut Call<'_>, function: Binary, product: Value, operand: Value) -> Result<Value> {
    let (result, shape) = (c.binary(function, product, operand)?, c.shape(product));
    ensure!(c.shape(result) == shape, "{:?} does not broadcast to {shape:?}", c.shape(operand));
    Ok(result)
}

fn dynamic_quantize_matmul(c: &mut Call<'_>) -> Result<Value> {
    let (x, b, bias) = (c.input(0)?, Quantized::read(c, [1, 2, 3])?, c.optional(4));
    let a = Quantized::dynamic(c, x)?;
    scaled_product(c, a, b, bias)
}

fn matmul_integer_to_float(c: &mut Call<'_>) -> Result<Value> {
    let (a, b, bias) = (Quantized::read(c, [0, 2, 4])?, Quantized::read(c, [1, 3, 5])?, c.optional(6));
    scaled_product(c, a, b, bias)
}

fn matmul_integer_16(c: &mut Call<'_>) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    let dtype = if [c.dtype(a), c.dtype(b)] == [DType::U16; 2] { DType::U32 } else { DType::I32 };
    for own in [c.dtype(a), c.dtype(b)] {
        ensure!(matches!(own, DType::I16 | DType::U16), "an input is {own}, where int16 or uint16 is needed");
    }
    let (a, b) = (c.cast(a, dtype)?, c.cast(b, dtype)?);
    with_matrices(c, a, b, |c, a, b| {
        c.apply(Op::MatMul { transposed_rhs: false, epilogue: Epilogue::default() }, &[a, b])
    })
}

fn qgemm(c: &mut Call<'_>) -> Result<Value> {
    let (mut a, b) = (c.input(0)?, c.input(3)?);
    ensure!([c.rank(a), c.rank(b)] == [2, 2], "{:?} and {:?} are not both matrices", c.shape(a), c.shape(b));
    if c.flag("transA", false)? {
        a = c.transpose(a, [1, 0])?;
    }
    let product = IntegerProduct::sums(ProductKind::MatMul { transposed_rhs: c.flag("transB", false)? });
    let inputs = [a, b, c.input(2)?, c.input(5)?];
    let mut sums = c.apply(QuantizedOp::Product(product).into(), &inputs)?;
    if let Some(bias) = c.optional(6) {
        sums = onto(c, Binary::Add, sums, bias)?;
    }

    let (a_scale, b_scale, alpha) = (c.input(1)?, c.input(4)?, c.attribute_or("alpha", 1.0f32)?);
    let a_scale = c.with_float(Binary::Mul, a_scale, alpha)?;
    let (floats, scale) = (c.cast(sums, DType::F32)?, c.binary(Binary::Mul, a_scale, b_scale)?);
    let (output_scale, zero_point) = (c.optional(7), c.optional(8));
    let Some((output_scale, zero_point)) = output_scale.zip(zero_point) else {
        ensure!(
            output_scale.or(zero_point).is_none(),
            "the output needs both a scale and a zero point, or neither"
        );
        return onto(c, Binary::Mul, floats, scale);
    };
    let multiplier = c.binary(Binary::Div, scale, output_scale)?;
    let (scaled, one) = (onto(c, Binary::Mul, floats, multiplier)?, c.scalar(1f32));
    quantize(c, scaled, one, zero_point, Granularity::Tensor)
}
