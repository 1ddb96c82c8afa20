//! The primitives of TFLite's integer arithmetic. They hold the constants of the chips' layers, and are evaluated by the
//! same functions, so the host gives a chip's bits.

use std::sync::Arc;

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::layers::Addend;

use super::{Affine, Op, Window, broadcast_shapes, is_8_bit, joined};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Shape, TensorType};

/// Inputs and outputs are int8, unless a variant says otherwise. Images have their channels first.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FixedPointOp {
    /// Of the int32 sums of a product.
    Rescale(Arc<Rescale>),
    /// A sum or a difference of two inputs, which broadcast.
    Add { addends: [Addend; 2], multiplier: Multiplier, output: Levels },
    /// Their product.
    Mul { zero_points: [i32; 2], multiplier: Multiplier, output: Levels },
    /// The mean of the taps that are not padding, clamped.
    AveragePool { window: Window, low: i32, high: i32 },
    /// The sum over a window that has no padding, times a multiplier that holds the division.
    Mean { window: Window, input_zero_point: i32, multiplier: Multiplier, output: Levels },
    /// Along the last axis.
    Softmax { multiplier: Multiplier, radius: i32 },
    /// Any function of a byte. The input and `dtype` may also be uint8.
    Lookup { table: Arc<[u8; 256]>, dtype: DType },
    /// Of float32, with ties away from zero.
    Quantize(Affine),
}

/// Adds a bias to each sum and scales it. There is a bias and a multiplier for each channel along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rescale {
    pub axis: usize,
    pub biases: Vec<i32>,
    pub multipliers: Vec<Multiplier>,
    pub output: Levels,
}

impl Rescale {
    #[inline]
    pub fn apply(&self, channel: usize, sum: i32) -> i8 {
        self.output.apply(self.multipliers[channel].apply(sum.wrapping_add(self.biases[channel])))
    }
}

impl From<FixedPointOp> for Op {
    fn from(op: FixedPointOp) -> Self {
        Self::FixedPoint(op)
    }
}

impl FixedPointOp {
    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let x = inputs[0];
        let needed = match self {
            Self::Rescale(_) => DType::I32,
            Self::Quantize(_) => DType::F32,
            Self::Lookup { .. } if is_8_bit(x.dtype()) => x.dtype(),
            _ => DType::I8,
        };
        for input in inputs {
            ensure!(input.dtype() == needed, "an input is {}, where {needed} is needed", input.dtype());
        }
        let shape = match self {
            Self::Lookup { dtype, .. } => return Ok(x.with_dtype(*dtype)),
            Self::Add { .. } | Self::Mul { .. } => broadcast_shapes(x.shape(), inputs[1].shape())?,
            Self::AveragePool { window, .. } | Self::Mean { window, .. } => {
                joined([&x.shape()[..2], &window.output_shape()])
            }
            Self::Rescale(_) | Self::Softmax { .. } | Self::Quantize(_) => Shape::from_slice(x.shape()),
        };
        TensorType::new(DType::I8, shape)
    }

    /// How many elements of an input each output reads.
    pub fn taps(&self) -> usize {
        match self {
            Self::AveragePool { window, .. } | Self::Mean { window, .. } => window.taps(),
            _ => 1,
        }
    }
}
