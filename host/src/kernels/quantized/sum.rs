//! The sum of two tensors of 8-bit levels, whose floats never leave the registers.

use rten_simd::{Isa, SimdOp};

use super::lanes::{LANES, level};
use super::narrow::{Narrowing, SETS};

/// The elements that are narrowed together.
const LEN: usize = SETS * LANES;

/// See [`LevelMap::linear_sum`](crate::ir::LevelMap::linear_sum).
pub struct LinearSum<'a> {
    pub terms: [&'a [u8]; 2],
    pub signs: [u8; 2],
    pub factors: [f32; 3],
    pub narrowing: Narrowing,
    pub out: &'a mut [u8],
}

impl SimdOp for LinearSum<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let ([first, second], out) =
            (self.terms.map(<[u8]>::as_chunks::<LEN>), std::mem::take(&mut self.out));
        let (whole, rest) = out.as_chunks_mut::<LEN>();
        for (at, out) in whole.iter_mut().enumerate() {
            *out = self.add(isa, &first.0[at], &second.0[at]);
        }
        let mut last = [[0; LEN]; 2];
        last[0][..rest.len()].copy_from_slice(first.1);
        last[1][..rest.len()].copy_from_slice(second.1);
        rest.copy_from_slice(&self.add(isa, &last[0], &last[1])[..rest.len()]);
    }
}

impl LinearSum<'_> {
    #[inline(always)]
    fn add<I: Isa>(&self, isa: I, first: &[u8; LEN], second: &[u8; LEN]) -> [u8; LEN] {
        let (Self { signs, factors: [a, b, c], .. }, mut floats) = (self, [0f32; LEN]);
        for (at, float) in floats.iter_mut().enumerate() {
            let (x, y) = (level(first[at], signs[0]) as f32, level(second[at], signs[1]) as f32);
            *float = x.mul_add(*a, y.mul_add(*b, *c));
        }
        bytemuck::cast(self.narrowing.apply(isa, bytemuck::cast(floats)))
    }
}
