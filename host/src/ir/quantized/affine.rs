//! Scales and zero points, and which elements share one.

use std::ops::RangeInclusive;

use super::float;
use crate::error::{Result, ensure};
use crate::tensor::{Class, DType, Shape, TensorType};

/// One scale with its zero point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Affine {
    pub scale: f32,
    pub zero_point: i32,
}

impl Affine {
    /// What spreads the range from `min` to `max`, which includes zero, over uint8.
    pub fn spanning([min, max]: [f32; 2]) -> Self {
        let scale = if min == max { 1.0 } else { (max - min) / 255.0 };
        Self { scale, zero_point: Self { scale, zero_point: 0 }.quantize(-min, DType::U8) }
    }

    /// Rounds ties to even, and saturates. NaN gives the lowest level.
    pub fn quantize(self, x: f32, dtype: DType) -> i32 {
        let level = f64::from((x / self.scale).round_ties_even()) + f64::from(self.zero_point);
        let (lowest, highest) = levels(dtype).into_inner();
        level.max(lowest.into()).min(highest.into()) as i32
    }

    #[inline(always)]
    pub fn dequantize(self, level: i32) -> f32 {
        level.wrapping_sub(self.zero_point) as f32 * self.scale
    }
}

/// The values of a type that numbers are quantised to.
pub(crate) fn levels(dtype: DType) -> RangeInclusive<i32> {
    let element = dtype.element();
    let highest = i32::MAX >> (32 - element.bits);
    if element.class == Class::Signed { -highest - 1..=highest } else { 0..=2 * highest + 1 }
}

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Granularity {
    Tensor,
    /// The scales are a vector as long as this axis.
    Axis(usize),
    /// The scales have the tensor's shape, but with one entry for each `len` along the axis.
    Block {
        axis: usize,
        len: usize,
    },
}

impl Granularity {
    pub(super) fn check(self, x: &TensorType, scale: &TensorType, zero_point: &TensorType) -> Result<()> {
        let dtype = zero_point.dtype();
        ensure!(
            dtype == DType::I32 || (dtype.is_integer() && dtype.element().bits <= 16),
            "the zero point is {dtype}, where int32 or an integer of at most 16 bits is needed"
        );
        let mut needed = Shape::from_slice(x.shape());
        match self {
            Self::Tensor => needed = Shape::from_elem(1, scale.rank()),
            Self::Axis(axis) => needed = Shape::from_slice(&[needed[axis]]),
            Self::Block { axis, len } => needed[axis] = needed[axis].div_ceil(len),
        }
        let shape = float(scale)?.shape();
        ensure!(*shape == *needed, "the scale is {shape:?}, where {needed:?} is needed for {:?}", x.shape());
        ensure!(
            zero_point.elements() == 1 || zero_point.shape() == shape,
            "the zero point is {:?}, and the scale {shape:?}",
            zero_point.shape()
        );
        Ok(())
    }

    /// The number of the scale of the element with this row-major number.
    pub fn scale_of(self, x: &TensorType, number: usize) -> usize {
        match self {
            Self::Tensor => 0,
            Self::Axis(axis) => number / x.stride(axis) % x.shape()[axis],
            Self::Block { axis, len } => {
                let (inner, axis_len) = (x.stride(axis), x.shape()[axis]);
                let (outer, index) = (number / inner / axis_len, number / inner % axis_len);
                (outer * axis_len.div_ceil(len) + index / len) * inner + number % inner
            }
        }
    }
}
