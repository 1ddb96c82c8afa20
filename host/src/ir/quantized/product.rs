//! Matrix products and convolutions of 8-bit integers.

use std::sync::Arc;

use super::{check_zero_point_type, float, is_8_bit};
use crate::error::{Result, ensure};
use crate::ir::{Epilogue, Op, Rescale, Window};
use crate::tensor::{DType, TensorType};

/// Sums `(lhs - lhs_zero) * (rhs - rhs_zero)` in int32, which wraps. Padding counts as `lhs_zero`. See
/// [`ProductInputs`] for the rest.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IntegerProduct {
    pub kind: ProductKind,
    pub output: ProductOutput,
    /// Plain sums have none. A requantised output has no residual, and its activation is a clip.
    pub epilogue: Epilogue,
}

/// The operands are laid out as for the operator of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ProductKind {
    MatMul { transposed_rhs: bool },
    Conv { window: Window, groups: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ProductOutput {
    /// The int32 sums.
    Sums,
    /// Those times a scale, and through the epilogue, as floats.
    Scaled,
    /// Those floats rounded, plus a zero point, and saturated to its type.
    Requantized,
    /// The sums in TFLite's fixed point, as int8. Its axis is that of the channels.
    Rescaled(Arc<Rescale>),
}

/// The inputs of a product, in their order. A channel is a column of a matrix product, or a filter of a convolution.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProductInputs<T> {
    pub lhs: T,
    pub rhs: T,
    /// One element.
    pub lhs_zero: T,
    /// One element, or one for each channel.
    pub rhs_zero: T,
    /// Likewise.
    pub scale: Option<T>,
    /// One element for each channel. It is added before the scale if it is int32, and after it if it is float32.
    pub bias: Option<T>,
    pub residual: Option<T>,
    /// One element.
    pub output_zero: Option<T>,
}

impl ProductKind {
    /// The axis of the output, which has `rank` of them, that the channels lie along.
    pub fn channel_axis(&self, rank: usize) -> usize {
        if let Self::Conv { .. } = self { 1 } else { rank - 1 }
    }

    /// The terms of each sum.
    pub fn depth(&self, inputs: &[&TensorType]) -> usize {
        match self {
            Self::MatMul { .. } => inputs[0].shape()[inputs[0].rank() - 1],
            Self::Conv { .. } => inputs[1].stride(0),
        }
    }

    fn of_floats(&self) -> Op {
        let epilogue = Epilogue::default();
        match self.clone() {
            Self::MatMul { transposed_rhs } => Op::MatMul { transposed_rhs, epilogue },
            Self::Conv { window, groups } => Op::Conv { window, groups, epilogue },
        }
    }
}

impl IntegerProduct {
    pub fn sums(kind: ProductKind) -> Self {
        Self { kind, output: ProductOutput::Sums, epilogue: Epilogue::default() }
    }

    pub fn inputs<T: Copy>(&self, inputs: &[T]) -> ProductInputs<T> {
        let (bias, residual) = self.epilogue.split(inputs.get(5..).unwrap_or_default());
        ProductInputs {
            lhs: inputs[0],
            rhs: inputs[1],
            lhs_zero: inputs[2],
            rhs_zero: inputs[3],
            scale: inputs.get(4).copied(),
            bias,
            residual,
            output_zero: inputs.last().copied().filter(|_| self.output == ProductOutput::Requantized),
        }
    }

    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let ProductInputs { lhs, rhs, lhs_zero, rhs_zero, scale, output_zero, .. } = self.inputs(inputs);
        for (values, zero_point) in [(lhs, lhs_zero), (rhs, rhs_zero)] {
            ensure!(
                is_8_bit(values.dtype()),
                "an input is {}, where int8 or uint8 is needed",
                values.dtype()
            );
            check_zero_point_type(values, zero_point)?;
        }
        let ty =
            self.kind.of_floats().output_type(&[&lhs.with_dtype(DType::F32), &rhs.with_dtype(DType::F32)])?;
        let channels = ty.shape()[self.kind.channel_axis(ty.rank())];
        ensure!(lhs_zero.elements() == 1, "the zero point of the first input is {lhs_zero}, not a scalar");
        for parameter in [Some(rhs_zero), scale.map(float).transpose()?].into_iter().flatten() {
            let fits = parameter.elements() == 1 || parameter.elements() == channels;
            ensure!(fits, "a scale or zero point is {parameter}, for {channels} channels");
        }
        Ok(match (output_zero, &self.output) {
            (Some(zero_point), _) => ty.with_dtype(zero_point.dtype()),
            (None, ProductOutput::Sums) => ty.with_dtype(DType::I32),
            (None, ProductOutput::Rescaled(_)) => ty.with_dtype(DType::I8),
            (None, _) => ty,
        })
    }
}
