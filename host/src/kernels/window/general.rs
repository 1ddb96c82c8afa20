//! A window of any shape, tap by tap.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::Sweep;
use super::reducers::Reducer;
use crate::kernels::patches::Origin;
use crate::kernels::simd::{load, store};

/// The outputs in a line that are worked on together, so that they share each tap's weights and checks.
const PIXELS: usize = 4;

impl<R: Reducer> SimdOp for Sweep<'_, R> {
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

impl<R: Reducer> Sweep<'_, R> {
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
        self.reducer.finish_rows(self.simd, &mut self.out, row..row + ROWS);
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
        let (mut starts, stride) = ([ops.zero(); VECTORS], patches.patch_stride());
        for (vector, start) in starts.iter_mut().enumerate() {
            *start = self.reducer.initial(isa, channel + vector * lanes);
        }
        let (mut results, span) = ([starts; ROWS], stride.saturating_mul(ROWS - 1).saturating_add(len));
        for (number, tap) in patches.taps.iter().enumerate() {
            if origin.is_inside || patches.sees(origin, tap) {
                let pixels = &self.image[origin.offset.wrapping_add(tap.offset) + channel..][..span];
                let weights = self.reducer.weights(number, channel, len);
                for vector in 0..VECTORS {
                    let weight =
                        if let Some(all) = weights { load(isa, &all[vector * lanes..]) } else { ops.zero() };
                    for (row, results) in results.iter_mut().enumerate() {
                        // SAFETY: `pixels` was cut to hold `len` values at each of `ROWS` patches.
                        let values = unsafe { pixels.get_unchecked(row * stride..row * stride + len) };
                        results[vector] = self.reducer.accumulate(
                            isa,
                            results[vector],
                            load(isa, &values[vector * lanes..]),
                            weight,
                        );
                    }
                }
            }
        }
        let reducer = self.reducer.starting_at(first_row);
        for (output, results) in results.iter().enumerate() {
            let out = &mut self.out.row(first_row + output)[channel..][..len];
            for (vector, &result) in results.iter().enumerate() {
                store(
                    isa,
                    reducer.finish(isa, result, output, channel + vector * lanes),
                    &mut out[vector * lanes..],
                );
            }
        }
    }
}
