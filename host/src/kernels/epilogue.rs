//! What follows a GEMM or a convolution within its kernel: a bias, a residual and an activation.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::Rows;
use super::activation::Activate;
use super::simd::{Simd, at_least, at_most, load_vectors, store};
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
    /// For sums that are not yet whole.
    #[inline]
    pub fn only_bias(self) -> Self {
        Self { residual: None, min: f32::NEG_INFINITY, max: f32::INFINITY, afterwards: None, ..self }
    }

    #[inline(always)]
    pub fn clip<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        at_most(isa, ops.splat(self.max), at_least(isa, ops.splat(self.min), x))
    }

    /// The bias of `width` columns.
    #[inline(always)]
    pub fn bias<I: Isa, const VECTORS: usize>(
        &self,
        isa: I,
        column: usize,
        width: usize,
    ) -> [I::F32; VECTORS] {
        match self.bias {
            Some(bias) => load_vectors(isa, &bias[column..][..width]),
            None => [isa.f32().zero(); VECTORS],
        }
    }

    /// Fetches a tile's residual while the tile is being summed.
    #[inline(always)]
    pub fn prefetch_residual<I: Isa>(&self, isa: I, rows: &[usize], column: usize) {
        if let Some(residual) = self.residual {
            for &row in rows {
                isa.f32().prefetch(residual.as_ptr().wrapping_add(row * self.residual_stride + column));
            }
        }
    }

    /// Adds the residual to a register tile that has its bias, clips it, and stores `width` columns of it. With that a
    /// constant, the loads and stores need no masks.
    #[inline(always)]
    pub fn store_tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: I,
        mut sums: [[I::F32; VECTORS]; ROWS],
        out: &mut Rows<'_, f32>,
        rows: [usize; ROWS],
        column: usize,
        width: usize,
    ) {
        let ops = isa.f32();
        if let Some(residual) = self.residual {
            for (row, sums) in sums.iter_mut().enumerate() {
                let residual = &residual[column..][rows[row] * self.residual_stride..][..width];
                for (sum, residual) in sums.iter_mut().zip(load_vectors::<I, VECTORS>(isa, residual)) {
                    *sum = ops.add(*sum, residual);
                }
            }
        }
        // Comparisons take the multipliers' turns, so a bound that is not there is skipped.
        if self.min > f32::NEG_INFINITY {
            for sum in sums.as_flattened_mut() {
                *sum = at_least(isa, ops.splat(self.min), *sum);
            }
        }
        if self.max < f32::INFINITY {
            for sum in sums.as_flattened_mut() {
                *sum = at_most(isa, ops.splat(self.max), *sum);
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            let out = &mut out.row(rows[row])[column..][..width];
            for (vector, &sum) in sums.iter().enumerate() {
                store(isa, sum, &mut out[width.min(vector * ops.len())..]);
            }
        }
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

    /// The same for a block of the output.
    pub fn activate_block(
        &self,
        simd: Simd,
        out: &mut Rows<'_, f32>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        if self.afterwards.is_none() {
            return;
        }
        if columns.len() == out.row_len()
            && let Some(values) = out.joined(rows.clone())
        {
            return self.activate(simd, values);
        }
        rows.for_each(|row| self.activate(simd, &mut out.row(row)[columns.clone()]));
    }
}
