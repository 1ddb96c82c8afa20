//! What a window does with the values that it sees.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::kernels::activation::{Activate, Finish};
use crate::kernels::simd::{Simd, at_least, load};

/// How the taps at one vector of channels become an output.
pub(super) trait Rule {
    /// A value that leaves the result as it is.
    const PADDING: f32 = 0.0;
    /// Whether taking a result as a value equals taking its taps, so that windows can share a column's result.
    const SHARES_COLUMNS: bool = false;

    #[inline(always)]
    fn start<I: Isa>(&self, isa: I, _channel: usize) -> I::F32 {
        isa.f32().zero()
    }
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32;
    fn end<I: Isa>(&self, isa: I, result: I::F32, row: usize, channel: usize) -> I::F32;
    /// The `len` weights of `tap` from `channel` on.
    #[inline(always)]
    fn weights(&self, _tap: usize, _channel: usize, _len: usize) -> Option<&[f32]> {
        None
    }
    fn end_row(&self, _simd: Simd, _row: &mut [f32]) {}
}

pub(super) struct Max;

impl Rule for Max {
    const PADDING: f32 = f32::NEG_INFINITY;
    const SHARES_COLUMNS: bool = true;

    #[inline(always)]
    fn start<I: Isa>(&self, isa: I, _: usize) -> I::F32 {
        isa.f32().splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        // NaN wins, on either side.
        isa.f32().select(at_least(isa, value, so_far), value, isa.f32().eq(value, value))
    }

    #[inline(always)]
    fn end<I: Isa>(&self, _: I, result: I::F32, _: usize, _: usize) -> I::F32 {
        result
    }
}

/// With the reciprocal of each output's divisor, and the number of the first output.
pub(super) struct Average<'a>(pub &'a [f32], pub usize);

impl Rule for Average<'_> {
    #[inline(always)]
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        isa.f32().add(so_far, value)
    }

    #[inline(always)]
    fn end<I: Isa>(&self, isa: I, result: I::F32, row: usize, _: usize) -> I::F32 {
        let Self(scales, first_patch) = self;
        isa.f32().mul(result, isa.f32().splat(scales[(first_patch + row) % scales.len()]))
    }
}

pub(super) struct Weighted<'a> {
    pub weights: &'a [f32],
    pub channels: usize,
    pub bias: Option<&'a [f32]>,
    pub residual: Option<(&'a [f32], usize)>,
    pub finish: Finish,
}

impl Rule for Weighted<'_> {
    #[inline(always)]
    fn start<I: Isa>(&self, isa: I, channel: usize) -> I::F32 {
        if let Some(bias) = self.bias { load(isa, &bias[channel..]) } else { isa.f32().zero() }
    }

    #[inline(always)]
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32 {
        isa.f32().mul_add(value, weight, so_far)
    }

    #[inline(always)]
    fn end<I: Isa>(&self, isa: I, mut result: I::F32, row: usize, channel: usize) -> I::F32 {
        if let Some((residual, stride)) = self.residual {
            result = isa.f32().add(result, load(isa, &residual[row * stride + channel..]));
        }
        self.finish.clip(isa, result)
    }

    #[inline(always)]
    fn weights(&self, tap: usize, channel: usize, len: usize) -> Option<&[f32]> {
        Some(&self.weights[tap * self.channels + channel..][..len])
    }

    #[inline(always)]
    fn end_row(&self, simd: Simd, row: &mut [f32]) {
        if let Some(unary) = self.finish.afterwards {
            simd.run(Activate(unary, row));
        }
    }
}
