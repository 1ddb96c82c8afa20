//! Gives float weights to the products whose results are not quantised, for a chip.

use super::rewriter::{Quantized, Rewriter};
use crate::error::Result;
use crate::ir::{
    Binary, Granularity, Instruction, IntegerProduct, Op, Operands, ProductKind, ProductOutput, QuantizedOp,
    Value, reference,
};
use crate::tensor::DType;

pub fn restate(r: &mut Rewriter<'_>, inst: &Instruction) -> Result<Option<Value>> {
    match &inst.op {
        Op::Quantized(QuantizedOp::Dequantize(_)) => folded(r, &inst.op, &inst.inputs),
        Op::Quantized(QuantizedOp::Product(product)) if product.output == ProductOutput::Scaled => {
            float_product(r, product, &inst.inputs)
        }
        _ => Ok(None),
    }
}

/// The result as a constant, if the inputs are. Folding itself never expands a weight.
fn folded(r: &mut Rewriter<'_>, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let inputs: Option<Vec<_>> = inputs.iter().map(|&input| r.program.known(input)).collect();
    let result = inputs.map(|inputs| reference::evaluate(op, &inputs)).transpose()?;
    Ok(result.map(|result| r.constant(result)))
}

/// The weights take in the whole scale, so the other operand only loses its zero point.
fn float_product(r: &mut Rewriter<'_>, product: &IntegerProduct, inputs: &[Value]) -> Result<Option<Value>> {
    let (own, epilogue) = (product.inputs(inputs), product.epilogue);
    let (op, axis) = match product.kind.clone() {
        ProductKind::Conv { window, groups } => (Op::Conv { window, groups, epilogue }, 0),
        ProductKind::MatMul { transposed_rhs } => {
            (Op::MatMul { transposed_rhs, epilogue }, r.rank(own.rhs) - 1 - usize::from(transposed_rhs))
        }
    };
    let scale = r.expand(own.scale.expect("the product is scaled"), [r.shape(own.rhs)[axis]])?;
    let zero_point = r.reshape(own.rhs_zero, [r.ty(own.rhs_zero).elements()])?;
    let dequantize = QuantizedOp::Dequantize(Granularity::Axis(axis)).into();
    let Some(weights) = folded(r, &dequantize, &[own.rhs, scale, zero_point])? else { return Ok(None) };

    let (one, granularity) = (r.scalar(1f32), Granularity::Tensor);
    let centred =
        r.dequantize(Quantized { levels: own.lhs, scale: one, zero_point: own.lhs_zero, granularity })?;
    let bias = match own.bias {
        Some(bias) if r.dtype(bias) == DType::I32 => {
            Some(r.cast(bias, DType::F32).and_then(|bias| r.binary(Binary::Mul, bias, scale))?)
        }
        bias => bias,
    };
    let inputs: Operands = [centred, weights].into_iter().chain(bias).chain(own.residual).collect();
    r.apply(op, &inputs).map(Some)
}
