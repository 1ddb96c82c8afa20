//! Windows that keep the channels apart: poolings and depthwise convolutions.

use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::activation::{Activate, Finish};
use super::patches::{Origin, Patches};
use super::simd::{Simd, load, store};
use crate::device::hosted::Rows;
use crate::ops::plain::typed;
use crate::ops::{Epilogue, Window};

/// The outputs in a line that are worked on together, so that they share each tap's weights and checks.
const PIXELS: usize = 4;

#[derive(Clone)]
pub enum Combine {
    Max,
    /// With the reciprocal of each output's divisor.
    Average(Arc<[f32]>),
    /// With weights of `[taps, channels]`.
    Weighted {
        epilogue: Epilogue,
        residual_stride: usize,
    },
}

pub struct WindowKernel {
    pub simd: Simd,
    pub patches: Arc<Patches>,
    pub combine: Combine,
    pub first_patch: usize,
    /// Added to the patches' offsets. It may wrap below zero.
    pub offset: usize,
}

impl WindowKernel {
    pub fn run(&self, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (kernel, out, image) = (self, out.of(self.patches.depth), typed(reads[0]));
        match self.combine {
            Combine::Max => self.simd.run(Sweep { kernel, image, out, rule: Max }),
            Combine::Average(ref scales) => {
                self.simd.run(Sweep { kernel, image, out, rule: Average(scales, self.first_patch) })
            }
            Combine::Weighted { epilogue, residual_stride } => {
                let (bias, residual) = epilogue.split(&reads[2..]);
                let rule = Weighted {
                    weights: typed(reads[1]),
                    channels: self.patches.depth,
                    bias: bias.map(typed),
                    residual: residual.map(|residual| (typed(residual), residual_stride)),
                    finish: Finish::new(epilogue.activation),
                };
                self.simd.run(Sweep { kernel, image, out, rule });
            }
        }
    }
}

/// How the taps at one vector of channels become an output.
trait Rule {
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

struct Max;

impl Rule for Max {
    #[inline(always)]
    fn start<I: Isa>(&self, isa: I, _: usize) -> I::F32 {
        isa.f32().splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        isa.f32().max(value, so_far)
    }

    #[inline(always)]
    fn end<I: Isa>(&self, _: I, result: I::F32, _: usize, _: usize) -> I::F32 {
        result
    }
}

struct Average<'a>(&'a [f32], usize);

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

struct Weighted<'a> {
    weights: &'a [f32],
    channels: usize,
    bias: Option<&'a [f32]>,
    residual: Option<(&'a [f32], usize)>,
    finish: Finish,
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

struct Sweep<'a, R> {
    kernel: &'a WindowKernel,
    image: &'a [f32],
    out: Rows<'a, f32>,
    rule: R,
}

impl<R: Rule> SimdOp for Sweep<'_, R> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (kernel, mut row) = (self.kernel, 0);
        let mut origins = kernel.patches.origins(kernel.first_patch);
        while row < self.out.count() {
            let mut origin = origins.advance();
            origin.offset = origin.offset.wrapping_add(kernel.offset);
            row += if row + PIXELS <= self.out.count() && origins.skip_alike(&origin, PIXELS - 1) {
                self.pixels::<I, PIXELS, 2>(isa, &origin, row)
            } else {
                self.pixels::<I, 1, 4>(isa, &origin, row)
            };
        }
    }
}

impl<R: Rule> Sweep<'_, R> {
    /// Computes `ROWS` outputs, `VECTORS` vectors of channels at a time, and returns that number.
    #[inline(always)]
    fn pixels<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        isa: I,
        origin: &Origin,
        row: usize,
    ) -> usize {
        let (channels, lanes, mut channel) = (self.kernel.patches.depth, isa.f32().len(), 0);
        while channel + VECTORS * lanes <= channels {
            self.tile::<I, ROWS, VECTORS>(isa, origin, row, channel, VECTORS * lanes);
            channel += VECTORS * lanes;
        }
        while channel + lanes <= channels {
            self.tile::<I, ROWS, 1>(isa, origin, row, channel, lanes);
            channel += lanes;
        }
        if channel < channels {
            self.tile::<I, ROWS, 1>(isa, origin, row, channel, channels - channel);
        }
        for row in row..row + ROWS {
            self.rule.end_row(self.kernel.simd, self.out.row(row));
        }
        ROWS
    }

    /// Computes `len` channels, which take `VECTORS` vectors.
    #[inline(always)]
    fn tile<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        isa: I,
        origin: &Origin,
        first_row: usize,
        channel: usize,
        len: usize,
    ) {
        let (ops, patches, lanes) = (isa.f32(), &*self.kernel.patches, isa.f32().len());
        let (mut starts, step) = ([ops.zero(); VECTORS], patches.step());
        for (vector, start) in starts.iter_mut().enumerate() {
            *start = self.rule.start(isa, channel + vector * lanes);
        }
        let (mut results, span) = ([starts; ROWS], step.saturating_mul(ROWS - 1).saturating_add(len));
        for (number, tap) in patches.taps.iter().enumerate() {
            if origin.is_inside || patches.sees(origin, tap) {
                let pixels = &self.image[origin.offset.wrapping_add(tap.offset) + channel..][..span];
                let weights = self.rule.weights(number, channel, len);
                for vector in 0..VECTORS {
                    let weight =
                        if let Some(all) = weights { load(isa, &all[vector * lanes..]) } else { ops.zero() };
                    for (row, results) in results.iter_mut().enumerate() {
                        // SAFETY: `pixels` was cut to hold `len` values at each of `ROWS` steps.
                        let values = unsafe { pixels.get_unchecked(row * step..row * step + len) };
                        results[vector] = self.rule.take(
                            isa,
                            results[vector],
                            load(isa, &values[vector * lanes..]),
                            weight,
                        );
                    }
                }
            }
        }
        for (results, row) in results.iter().zip(first_row..) {
            let out = &mut self.out.row(row)[channel..][..len];
            for (vector, &result) in results.iter().enumerate() {
                store(
                    isa,
                    self.rule.end(isa, result, row, channel + vector * lanes),
                    &mut out[vector * lanes..],
                );
            }
        }
    }
}

/// The second half of a transposed convolution: sums, for the output pixels from number `first` on, the
/// `[pixels, groups, taps, width]` products that land on them.
pub fn overlap_add(
    window: &Window,
    (groups, width): (usize, usize),
    products: &[f32],
    out: &mut Rows<'_, f32>,
    first: usize,
) {
    let (inputs, outputs, taps) = (window.outputs(), window.inputs(), window.taps());
    for (row, pixel) in (0..out.count()).zip(first..) {
        let row = out.row(row);
        row.fill(0.0);
        for (tap, source) in (0..taps).filter_map(|tap| Some((tap, window.target(pixel % outputs, tap)?))) {
            for (sums, group) in row.chunks_mut(width).zip((pixel / outputs * inputs + source) * groups..) {
                sums.iter_mut()
                    .zip(&products[(group * taps + tap) * width..])
                    .for_each(|(sum, product)| *sum += product);
            }
        }
    }
}
