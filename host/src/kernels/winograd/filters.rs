//! Takes a convolution's weights to the points, when compiling.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::form::{Form, POINT_LIMIT};

/// Fills a panel of `[points, channels, width]` from one of `[channels, taps, width]`. The width is two vectors.
pub struct Filters<'a> {
    pub forms: [Form; 2],
    pub taps: &'a [f32],
    pub out: &'a mut [f32],
}

impl SimdOp for Filters<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, [down, across]) = (isa.f32(), self.forms);
        let ([vertical, horizontal], width) = (self.forms.map(Form::filter_matrix), 2 * ops.len());
        let point_len = self.out.len() / (down.points() * across.points());
        for (channel, taps) in self.taps.chunks_exact(down.taps() * across.taps() * width).enumerate() {
            for (row, shares) in vertical.iter().enumerate() {
                let mut line = [[ops.zero(); 2]; POINT_LIMIT];
                for (&share, taps) in shares.iter().zip(taps.chunks_exact(across.taps() * width)) {
                    for (sums, tap) in line.iter_mut().zip(taps.chunks_exact(width)) {
                        add_scaled(isa, sums, share, [ops.load(tap), ops.load(&tap[ops.len()..])]);
                    }
                }
                for (column, shares) in horizontal.iter().enumerate() {
                    let mut sums = [ops.zero(); 2];
                    for (&share, &vectors) in shares.iter().zip(&line) {
                        add_scaled(isa, &mut sums, share, vectors);
                    }
                    let out = &mut self.out[(row * across.points() + column) * point_len + channel * width..];
                    ops.store(sums[0], out);
                    ops.store(sums[1], &mut out[ops.len()..]);
                }
            }
        }
    }
}

#[inline(always)]
fn add_scaled<I: Isa>(isa: I, sums: &mut [I::F32; 2], factor: f32, vectors: [I::F32; 2]) {
    for (sum, vector) in sums.iter_mut().zip(vectors) {
        *sum = isa.f32().mul_add(isa.f32().splat(factor), vector, *sum);
    }
}
