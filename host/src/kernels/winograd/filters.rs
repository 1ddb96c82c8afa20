//! The filter transform, which takes a convolution's weights to the points when compiling.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::algorithm::Algorithm;
use crate::allocate::zeroed;
use crate::error::Result;
use crate::kernels::{PanelLayout, Simd};

/// Turns weights of `[filters, channels, taps]` into panels of `[points, channels, panel_width]`.
#[derive(Clone, Copy, PartialEq)]
pub struct FilterTransform {
    pub algorithms: [Algorithm; 2],
    pub filters: usize,
    pub channels: usize,
    pub panel_width: usize,
}

impl FilterTransform {
    pub fn panel_len(&self) -> usize {
        self.algorithms[0].points() * self.algorithms[1].points() * self.channels * self.panel_width
    }

    pub fn transformed_len(&self) -> usize {
        self.filters.div_ceil(self.panel_width) * self.panel_len()
    }

    pub fn run(&self, weights: &[f32], out: &mut [f32]) -> Result<()> {
        let (simd, width) = (Simd::for_packing(self.panel_width), self.panel_width);
        let [down, across] = self.algorithms;
        let [vertical, horizontal] = self.algorithms.map(Algorithm::filter_matrix);
        let layout = PanelLayout::of_filters(self.filters, weights.len() / self.filters, width);
        let mut taps = zeroed(layout.panel_len())?;
        let mut line = zeroed(layout.panel_len() / down.taps())?;
        for (number, panel) in out.chunks_exact_mut(self.panel_len()).enumerate() {
            layout.pack(simd, weights, &mut taps, number);
            let mut points = panel.chunks_exact_mut(self.channels * width);
            for shares in &vertical {
                simd.run(WeighTaps { shares, taps: &taps, tap_len: across.taps() * width, out: &mut line });
                for (shares, out) in horizontal.iter().zip(&mut points) {
                    simd.run(WeighTaps { shares, taps: &line, tap_len: width, out });
                }
            }
        }
        Ok(())
    }
}

/// Takes `[channels, taps, tap_len]` to `[channels, tap_len]`, with a share for each tap.
struct WeighTaps<'a> {
    shares: &'a [f32],
    taps: &'a [f32],
    tap_len: usize,
    out: &'a mut [f32],
}

impl SimdOp for WeighTaps<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (pair, tap_len, shares) = (2 * isa.f32().len(), self.tap_len, self.shares);
        // With the usual sizes as constants, the inner loops need neither counters nor checks.
        match shares.len() {
            3 if tap_len == pair => self.weigh(isa, &shares[..3], pair),
            3 if tap_len == 3 * pair => self.weigh(isa, &shares[..3], 3 * pair),
            _ => self.weigh(isa, shares, tap_len),
        }
    }
}

impl WeighTaps<'_> {
    #[inline(always)]
    fn weigh<I: Isa>(self, isa: I, shares: &[f32], tap_len: usize) {
        let ops = isa.f32();
        let channels = self.taps.chunks_exact(shares.len() * tap_len);
        for (taps, out) in channels.zip(self.out.chunks_exact_mut(tap_len)) {
            for at in (0..tap_len).step_by(2 * ops.len()) {
                let mut sums = [ops.zero(); 2];
                for (tap, &share) in shares.iter().enumerate() {
                    for (sum, vector) in sums.iter_mut().zip(ops.load_many::<2>(&taps[tap * tap_len + at..]))
                    {
                        *sum = ops.mul_add(ops.splat(share), vector, *sum);
                    }
                }
                ops.store(sums[0], &mut out[at..]);
                ops.store(sums[1], &mut out[at + ops.len()..]);
            }
        }
    }
}
