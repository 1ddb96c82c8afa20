//! What a window does with the values that it sees.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::{Simd, at_least, load};

/// How the taps at one vector of channels become an output.
pub(super) trait Reducer {
    /// A value that leaves the result as it is.
    const PADDING: f32 = 0.0;
    /// Whether accumulating a partial result equals accumulating its taps, so that windows can share a column's result.
    const SHARES_COLUMNS: bool = false;

    #[inline(always)]
    fn initial<I: Isa>(&self, isa: I, _channel: usize) -> I::F32 {
        isa.f32().zero()
    }
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32;
    fn finish<I: Isa>(&self, isa: I, result: I::F32, row: usize, channel: usize) -> I::F32;
    /// The `len` weights of `tap` from `channel` on.
    #[inline(always)]
    fn weights(&self, _tap: usize, _channel: usize, _len: usize) -> Option<&[f32]> {
        None
    }
    fn finish_row(&self, _simd: Simd, _row: &mut [f32]) {}
}

pub(super) struct Max;

impl Reducer for Max {
    const PADDING: f32 = f32::NEG_INFINITY;
    const SHARES_COLUMNS: bool = true;

    #[inline(always)]
    fn initial<I: Isa>(&self, isa: I, _: usize) -> I::F32 {
        isa.f32().splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        // NaN wins, on either side.
        isa.f32().select(at_least(isa, value, so_far), value, isa.f32().eq(value, value))
    }

    #[inline(always)]
    fn finish<I: Isa>(&self, _: I, result: I::F32, _: usize, _: usize) -> I::F32 {
        result
    }
}

pub(super) struct Average<'a> {
    /// The reciprocal of the divisor of each output of an image.
    pub scales: &'a [f32],
    pub first_output: usize,
}

impl Reducer for Average<'_> {
    #[inline(always)]
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        isa.f32().add(so_far, value)
    }

    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, result: I::F32, row: usize, _: usize) -> I::F32 {
        let Self { scales, first_output } = self;
        isa.f32().mul(result, isa.f32().splat(scales[(first_output + row) % scales.len()]))
    }
}

pub(super) struct Weighted<'a> {
    pub weights: &'a [f32],
    pub channels: usize,
    pub epilogue: BoundEpilogue<'a>,
}

impl Reducer for Weighted<'_> {
    #[inline(always)]
    fn initial<I: Isa>(&self, isa: I, channel: usize) -> I::F32 {
        if let Some(bias) = self.epilogue.bias { load(isa, &bias[channel..]) } else { isa.f32().zero() }
    }

    #[inline(always)]
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32 {
        isa.f32().mul_add(value, weight, so_far)
    }

    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, mut result: I::F32, row: usize, channel: usize) -> I::F32 {
        if let Some(residual) = self.epilogue.residual {
            result =
                isa.f32().add(result, load(isa, &residual[row * self.epilogue.residual_stride + channel..]));
        }
        self.epilogue.clip(isa, result)
    }

    #[inline(always)]
    fn weights(&self, tap: usize, channel: usize, len: usize) -> Option<&[f32]> {
        Some(&self.weights[tap * self.channels + channel..][..len])
    }

    #[inline(always)]
    fn finish_row(&self, simd: Simd, row: &mut [f32]) {
        self.epilogue.activate(simd, row);
    }
}
