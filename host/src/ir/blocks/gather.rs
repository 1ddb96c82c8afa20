//! A table, such as of embeddings, that is quantised in blocks along one axis.

use crate::error::{Result, ensure};
use crate::ir::Op;
use crate::tensor::{DType, ElementType, Shape, TensorType};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockGather {
    /// Of the codes and the zero points. Their tensors' own elements may each hold several, along the last axis.
    pub element: &'static ElementType,
    /// The shape of the table's floats.
    pub shape: Shape,
    pub gather_axis: usize,
    pub block_axis: usize,
    pub block: usize,
    /// Whether one zero point serves for all the blocks.
    pub shares_zero_point: bool,
}

impl BlockGather {
    pub fn blocks(&self) -> usize {
        self.shape[self.block_axis].div_ceil(self.block)
    }

    /// How many codes an element of `ty` holds.
    pub fn codes_in(&self, ty: &TensorType) -> usize {
        ty.dtype().element().bits / self.element.bits
    }

    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let (codes, indices, scales, zero_points) = (inputs[0], inputs[1], inputs[2], inputs[3]);
        let mut needed = self.shape.clone();
        needed[self.block_axis] = self.blocks();
        let fits = scales.dtype().is_float() && *scales.shape() == *needed;
        ensure!(fits, "the scales are {scales}, where floats of {needed:?} are needed");
        needed[self.block_axis] = self.blocks().div_ceil(self.codes_in(codes));
        let fits = zero_points.dtype() == codes.dtype() && *zero_points.shape() == *needed;
        ensure!(
            fits || self.shares_zero_point,
            "the zero points are {zero_points}, where {} {needed:?} is needed",
            codes.dtype()
        );
        Op::Gather { axis: self.gather_axis }
            .output_type(&[&TensorType::new(DType::F32, &self.shape)?, indices])
    }
}
