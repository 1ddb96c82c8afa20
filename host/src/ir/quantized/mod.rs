//! The primitives of linear quantisation, in which an integer `q` stands for `(q - zero_point) * scale`.

mod affine;
mod fused;
mod product;

pub(crate) use affine::{Affine, Granularity, levels};
pub(crate) use fused::{AveragePool, LevelMap};
pub(crate) use product::{IntegerProduct, ProductInputs, ProductKind, ProductOutput};
use smallvec::smallvec;

use super::{Op, joined};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Shape, TensorType};

/// A constant vector of up to so many elements, such as a bias, is dequantised when compiling.
const FOLDED_VECTOR_ELEMENTS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QuantizedOp {
    /// Floats, scales and zero points, to the type of the zero points. There may be one zero point for all the scales.
    Quantize(Granularity),
    /// Integers, scales and zero points likewise, to floats.
    Dequantize(Granularity),
    /// The least and the greatest of zero and all the elements, as a vector of two. NaN is skipped.
    Range,
    /// The scale that spreads a [range](Self::Range) over uint8.
    DynamicScale,
    /// The zero point that goes with that scale.
    DynamicZeroPoint,
    Product(IntegerProduct),
    Map(LevelMap),
    AveragePool(AveragePool),
}

impl From<QuantizedOp> for Op {
    fn from(op: QuantizedOp) -> Self {
        Self::Quantized(op)
    }
}

impl QuantizedOp {
    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let x = inputs[0];
        let (dtype, shape) = match self {
            Self::Quantize(granularity) => {
                granularity.check(x, inputs[1], inputs[2])?;
                let dtype = inputs[2].dtype();
                ensure!(!dtype.is_packed(), "quantising to {dtype} must go through a wider type");
                return Ok(float(x)?.with_dtype(dtype));
            }
            Self::Dequantize(granularity) => {
                granularity.check(x, inputs[1], inputs[2])?;
                check_zero_point_type(x, inputs[2])?;
                return Ok(x.with_dtype(DType::F32));
            }
            Self::Range => (float(x)?.dtype(), smallvec![2]),
            Self::DynamicScale => (DType::F32, Shape::new()),
            Self::DynamicZeroPoint => (DType::U8, Shape::new()),
            Self::Product(product) => return product.output_type(inputs),
            Self::Map(map) => return Ok(x.with_dtype(map.dtype)),
            Self::AveragePool(pool) => {
                let spatial: Shape = pool.window.0.iter().map(|axis| axis.output).collect();
                (pool.dtype, joined([&x.shape()[..2], &spatial]))
            }
        };
        TensorType::new(dtype, shape)
    }

    pub(super) fn operations(&self, inputs: &[&TensorType], output: &TensorType) -> u64 {
        match self {
            Self::Product(product) => output.elements() as u64 * product.kind.depth(inputs).max(1) as u64,
            Self::AveragePool(pool) => output.elements() as u64 * pool.window.taps() as u64,
            _ => output.elements().max(inputs[0].elements()) as u64,
        }
    }

    /// Whether folding must leave it to the run, since it would expand a weight into floats of type `output`.
    pub(super) fn expands_weight(&self, output: &TensorType) -> bool {
        let is_vector = output.shape().iter().filter(|&&len| len > 1).count() <= 1;
        matches!(self, Self::Dequantize(_)) && !(is_vector && output.elements() <= FOLDED_VECTOR_ELEMENTS)
    }
}

pub(crate) fn is_8_bit(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

fn float(ty: &TensorType) -> Result<&TensorType> {
    ensure!(ty.dtype() == DType::F32, "an input is {}, where float32 is needed", ty.dtype());
    Ok(ty)
}

fn check_zero_point_type(values: &TensorType, zero_point: &TensorType) -> Result<()> {
    let (dtype, own) = (values.dtype(), zero_point.dtype());
    ensure!(own == dtype, "the zero point is {own}, for values that are {dtype}");
    Ok(())
}
