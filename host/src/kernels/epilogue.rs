//! What follows a GEMM or a convolution within its kernel: a bias, a residual and an activation.

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::activation::Activate;
use super::simd::{Simd, at_least, at_most};
use crate::ir::reference::typed;
use crate::ir::{Epilogue, Unary};

/// The bias and the residual are a kernel's last reads. Each starts at the kernel's first row and column.
#[derive(Clone, Copy, Debug)]
pub struct FusedEpilogue {
    pub epilogue: Epilogue,
    pub residual_stride: usize,
}

/// An epilogue with its operands. A clip is done in registers, and any other activation afterwards, from the cache.
#[derive(Clone, Copy)]
pub(super) struct BoundEpilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub residual: Option<&'a [f32]>,
    pub residual_stride: usize,
    min: f32,
    max: f32,
    pub afterwards: Option<Unary>,
}

impl FusedEpilogue {
    #[inline(always)]
    pub(super) fn bind<'a>(&self, last_reads: &[&'a [u8]]) -> BoundEpilogue<'a> {
        let (bias, residual) = self.epilogue.split(last_reads);
        let (min, max, afterwards) = match self.epilogue.activation {
            Some(Unary::Clip { min, max, .. }) => (min, max, None),
            other => (f32::NEG_INFINITY, f32::INFINITY, other),
        };
        let residual_stride = self.residual_stride;
        BoundEpilogue {
            bias: bias.map(typed),
            residual: residual.map(typed),
            residual_stride,
            min,
            max,
            afterwards,
        }
    }
}

impl BoundEpilogue<'_> {
    #[inline(always)]
    pub fn clip<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        at_most(isa, ops.splat(self.max), at_least(isa, ops.splat(self.min), x))
    }

    /// Takes one sum through the bias, the residual and the clip.
    #[inline(always)]
    pub fn apply_to_one(&self, mut sum: f32, row: usize, column: usize) -> f32 {
        if let Some(bias) = self.bias {
            sum += bias[column];
        }
        if let Some(residual) = self.residual {
            sum += residual[row * self.residual_stride + column];
        }
        Unary::clip(self.min, self.max).apply(sum)
    }

    /// Applies the activation that is not done in registers.
    #[inline(always)]
    pub fn activate(&self, simd: Simd, values: &mut [f32]) {
        if let Some(unary) = self.afterwards {
            simd.run(Activate(unary, values));
        }
    }
}
