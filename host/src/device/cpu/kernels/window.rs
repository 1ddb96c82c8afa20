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

/// The vectors of channels that are worked on together.
const VECTORS: usize = 4;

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
    fn start<I: Isa>(&self, isa: I, _channel: usize) -> I::F32 {
        isa.f32().zero()
    }
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: impl Fn() -> I::F32) -> I::F32;
    fn end<I: Isa>(&self, isa: I, result: I::F32, row: usize, channel: usize) -> I::F32;
    /// The `len` weights of `tap` from `channel` on.
    fn weights(&self, _tap: usize, _channel: usize, _len: usize) -> &[f32] {
        &[]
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
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: impl Fn() -> I::F32) -> I::F32 {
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
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, _: impl Fn() -> I::F32) -> I::F32 {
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
    fn take<I: Isa>(&self, isa: I, so_far: I::F32, value: I::F32, weight: impl Fn() -> I::F32) -> I::F32 {
        isa.f32().mul_add(value, weight(), so_far)
    }

    #[inline(always)]
    fn end<I: Isa>(&self, isa: I, mut result: I::F32, row: usize, channel: usize) -> I::F32 {
        if let Some((residual, stride)) = self.residual {
            result = isa.f32().add(result, load(isa, &residual[row * stride + channel..]));
        }
        self.finish.clip(isa, result)
    }

    #[inline(always)]
    fn weights(&self, tap: usize, channel: usize, len: usize) -> &[f32] {
        &self.weights[tap * self.channels + channel..][..len]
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
        let (kernel, lanes) = (self.kernel, isa.f32().len());
        let channels = kernel.patches.depth;
        let mut origins = kernel.patches.origins(kernel.first_patch);
        for row in 0..self.out.count() {
            let mut origin = origins.advance();
            origin.offset = origin.offset.wrapping_add(kernel.offset);
            let mut channel = 0;
            while channel + VECTORS * lanes <= channels {
                self.vectors::<I, VECTORS>(isa, &origin, row, channel, VECTORS * lanes);
                channel += VECTORS * lanes;
            }
            while channel < channels {
                self.vectors::<I, 1>(isa, &origin, row, channel, lanes.min(channels - channel));
                channel += lanes;
            }
            self.rule.end_row(kernel.simd, self.out.row(row));
        }
    }
}

impl<R: Rule> Sweep<'_, R> {
    /// Computes `len` channels of one output, which take `N` vectors.
    #[inline(always)]
    fn vectors<I: Isa, const N: usize>(
        &mut self,
        isa: I,
        origin: &Origin,
        row: usize,
        channel: usize,
        len: usize,
    ) {
        let (patches, lanes) = (&*self.kernel.patches, isa.f32().len());
        let mut results = [isa.f32().zero(); N];
        for (vector, result) in results.iter_mut().enumerate() {
            *result = self.rule.start(isa, channel + vector * lanes);
        }
        for (number, tap) in patches.taps.iter().enumerate() {
            if origin.is_inside || patches.sees(origin, tap) {
                let values = &self.image[origin.offset.wrapping_add(tap.offset) + channel..][..len];
                let weights = self.rule.weights(number, channel, len);
                for (vector, result) in results.iter_mut().enumerate() {
                    let value = load(isa, &values[vector * lanes..]);
                    *result = self.rule.take(
                        isa,
                        *result,
                        value,
                        #[inline(always)]
                        || load(isa, &weights[vector * lanes..]),
                    );
                }
            }
        }
        let out = &mut self.out.row(row)[channel..][..len];
        for (vector, result) in results.into_iter().enumerate() {
            store(isa, self.rule.end(isa, result, row, channel + vector * lanes), &mut out[vector * lanes..]);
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
