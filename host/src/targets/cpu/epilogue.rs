//! The operands of the epilogue of a GEMM or a convolution.

use std::ops::Range;

use anabranch_core::Access;

use super::CpuLowering;
use super::view::Matrix;
use crate::error::Result;
use crate::ir::{Epilogue, Instruction};
use crate::kernels::FusedEpilogue;
use crate::lower::Lowering;

/// An epilogue, with its bias as one row and its residual as rows like the output's.
#[derive(Default)]
pub struct EpilogueOperands {
    epilogue: Epilogue,
    bias: Option<Matrix>,
    residual: Option<Matrix>,
}

impl EpilogueOperands {
    /// What a block of the output needs of them.
    pub fn reads(&self, rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = Access> + use<> {
        let bias = self.bias.map(|bias| bias.block(0..1, columns.clone()).read());
        bias.into_iter().chain(self.residual.map(|residual| residual.block(rows, columns).read()))
    }

    pub fn fused(&self) -> FusedEpilogue {
        FusedEpilogue {
            epilogue: self.epilogue,
            residual_stride: self.residual.map_or(0, |rows| rows.strides[0]),
        }
    }
}

impl CpuLowering<'_> {
    /// `order` is the output's.
    pub fn epilogue(
        &mut self,
        inst: &Instruction,
        epilogue: Epilogue,
        order: &[usize],
    ) -> Result<EpilogueOperands> {
        let (bias, residual) = epilogue.split(&inst.inputs[inst.op.epilogue_start()..]);
        let mut rows = |value, order| {
            let view = self.operand(value);
            self.rows_in(view, order)
        };
        let bias = bias.map(|bias| rows(bias, &[0])).transpose()?;
        let residual = residual.map(|residual| rows(residual, order)).transpose()?;
        Ok(EpilogueOperands { epilogue, bias, residual })
    }
}
