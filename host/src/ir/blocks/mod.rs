//! The primitives that read weights which are quantised by block, and never hold them as floats.

mod gather;
mod weights;

use std::sync::Arc;

pub(crate) use gather::BlockGather;
pub(crate) use weights::{BlockWeights, PackedMatrix, activation_scales, peak};

use super::{Epilogue, Op};
use crate::error::Result;
use crate::tensor::{Class, DType, ElementType, TensorType};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BlockOp {
    /// Rows of floats, then the codes, the scales, the zero points and any groups, then the epilogue's inputs.
    MatMul { weights: Arc<BlockWeights>, epilogue: Epilogue },
    /// Codes, indices, scales and zero points, to the floats that the indices pick.
    Gather(Arc<BlockGather>),
}

impl From<BlockOp> for Op {
    fn from(op: BlockOp) -> Self {
        Self::Blocks(op)
    }
}

impl BlockOp {
    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        match self {
            Self::MatMul { weights, epilogue } => weights.product_type(*epilogue, inputs),
            Self::Gather(gather) => gather.output_type(inputs),
        }
    }
}

/// Element `index` of `bytes`, which hold floats of up to 32 bits or integers of up to 8.
#[inline]
pub(crate) fn read_element(element: &ElementType, bytes: &[u8], index: usize) -> f32 {
    let bits = element.bits;
    let at_top = || bytes[index * bits / 8] >> (index * bits % 8) << (8 - bits);
    match element.class {
        Class::Float if bits == 32 => DType::F32.get(bytes, index).to_f32(),
        Class::Float => DType::F16.get(bytes, index).to_f32(),
        Class::BFloat => DType::BF16.get(bytes, index).to_f32(),
        Class::Signed => (at_top() as i8 >> (8 - bits)).into(),
        _ => (at_top() >> (8 - bits)).into(),
    }
}
