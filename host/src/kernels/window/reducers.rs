//! What a window does with the values that it sees.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::kernels::Rows;
use crate::kernels::epilogue::BoundEpilogue;
use crate::kernels::simd::{Simd, at_least, load};

/// How the taps at one vector of channels become an output.
pub(super) trait Reducer: Copy {
    const HAS_WEIGHTS: bool = false;

    /// The same reducer for the rest of a line, whose outputs it numbers from that of this row.
    #[inline(always)]
    fn starting_at(self, _row: usize) -> Self {
        self
    }
    #[inline(always)]
    fn initial<I: Isa>(&self, isa: I, _channel: usize) -> I::F32 {
        isa.f32().zero()
    }
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32;
    fn finish<I: Isa>(&self, isa: I, result: I::F32, output: usize, channel: usize) -> I::F32;
    /// The `len` weights of `tap` from `channel` on.
    #[inline(always)]
    fn weights(&self, _tap: usize, _channel: usize, _len: usize) -> Option<&[f32]> {
        None
    }
    fn finish_rows(&self, _simd: Simd, _out: &mut Rows<'_, f32>, _rows: Range<usize>) {}
}

#[derive(Clone, Copy)]
pub(super) struct Max;

impl Reducer for Max {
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

#[derive(Clone, Copy)]
pub(super) struct Average<'a> {
    /// The reciprocal of the divisor of each output of an image.
    pub scales: &'a [f32],
    pub first_output: usize,
}

impl Reducer for Average<'_> {
    #[inline(always)]
    fn starting_at(self, row: usize) -> Self {
        Self { first_output: (self.first_output + row) % self.scales.len(), ..self }
    }

    #[inline(always)]
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        isa.f32().add(so_far, value)
    }

    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, result: I::F32, output: usize, _: usize) -> I::F32 {
        isa.f32().mul(result, isa.f32().splat(self.scales[self.first_output + output]))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Weighted<'a> {
    pub weights: &'a [f32],
    pub channels: usize,
    pub epilogue: BoundEpilogue<'a>,
}

impl Reducer for Weighted<'_> {
    const HAS_WEIGHTS: bool = true;

    #[inline(always)]
    fn starting_at(mut self, row: usize) -> Self {
        self.epilogue.residual =
            self.epilogue.residual.map(|rows| &rows[row * self.epilogue.residual_stride..]);
        self
    }

    #[inline(always)]
    fn initial<I: Isa>(&self, isa: I, channel: usize) -> I::F32 {
        if let Some(bias) = self.epilogue.bias { load(isa, &bias[channel..]) } else { isa.f32().zero() }
    }

    #[inline(always)]
    fn accumulate<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: I::F32) -> I::F32 {
        isa.f32().mul_add(value, weight, so_far)
    }

    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, mut result: I::F32, output: usize, channel: usize) -> I::F32 {
        if let Some(residual) = self.epilogue.residual {
            result = isa
                .f32()
                .add(result, load(isa, &residual[output * self.epilogue.residual_stride + channel..]));
        }
        self.epilogue.clip(isa, result)
    }

    #[inline(always)]
    fn weights(&self, tap: usize, channel: usize, len: usize) -> Option<&[f32]> {
        Some(&self.weights[tap * self.channels + channel..][..len])
    }

    fn finish_rows(&self, simd: Simd, out: &mut Rows<'_, f32>, rows: Range<usize>) {
        self.epilogue.activate_block(simd, out, rows, 0..self.channels);
    }
}
