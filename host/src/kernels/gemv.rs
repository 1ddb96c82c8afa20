//! The product of one row and the GEMM's panels, which takes as long as reading them does.

use rten_simd::ops::{BitOps, Extend, IntOps, NumOps};
use rten_simd::{Isa, Simd as _, SimdOp};

use super::blocks::Output;
use super::stripes::{Lookahead, STRIPES, prefetch_after, side_by_side, slices_at};
use super::{FusedEpilogue, Rows, Simd};
use crate::tensor::{DType, typed};

/// Reads the row, the panels, and the epilogue's operands.
#[derive(Debug)]
pub struct Gemv {
    pub columns: usize,
    pub panel_dtype: DType,
    pub epilogue: FusedEpilogue,
    pub lookahead: Lookahead,
}

impl Gemv {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        let out = &mut Output { rows: out.of(self.columns), epilogue: self.epilogue.bind(&reads[2..]) };
        let row = typed(reads[0]);
        match self.panel_dtype {
            DType::F32 => simd.run(Product::<f32> { row, panels: typed(reads[1]), out }),
            DType::F16 => simd.run(Product::<half::f16> { row, panels: typed(reads[1]), out }),
            _ => simd.run(Product::<half::bf16> { row, panels: typed(reads[1]), out }),
        }
        self.lookahead.prefetch();
        out.activate(simd, 0..1);
    }
}

/// A type that weights or scales are stored in.
pub trait Widen: Sized {
    /// The first two vectors of `values`.
    fn load_line<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2];
}

impl Widen for f32 {
    #[inline(always)]
    fn load_line<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let ops = isa.f32();
        [ops.load(values), ops.load(&values[ops.len()..])]
    }
}

impl Widen for half::f16 {
    #[inline(always)]
    fn load_line<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let ops = isa.f16();
        let halves = ops.from_bits(isa.u16().load(bytemuck::cast_slice(values)).to_bits());
        [ops.extend_low(halves), ops.extend_high(halves)]
    }
}

impl Widen for half::bf16 {
    #[inline(always)]
    fn load_line<I: Isa>(isa: I, values: &[Self]) -> [I::F32; 2] {
        let (halves, words, floats) = (isa.i16(), isa.i32(), isa.f32());
        let line = halves.load(bytemuck::cast_slice(values));
        [
            floats.from_bits(words.shift_left::<16>(halves.extend_low(line)).to_bits()),
            floats.from_bits(words.shift_left::<16>(halves.extend_high(line)).to_bits()),
        ]
    }
}

struct Product<'a, 'o, T> {
    row: &'a [f32],
    panels: &'a [T],
    out: &'a mut Output<'o>,
}

impl<T: Widen> SimdOp for Product<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { row, panels, out } = self;
        let (ops, width) = (isa.f32(), 2 * isa.f32().len());
        let panel_len = row.len() * width;
        for numbers in side_by_side(panels.len() / panel_len) {
            let stripes = slices_at(panels, numbers.map(|number| number * panel_len), panel_len);
            let mut sums = [[ops.zero(); 2]; STRIPES];
            for (at, &value) in row.iter().enumerate() {
                for (sums, panel) in sums.iter_mut().zip(stripes) {
                    let line = &panel[at * width..][..width];
                    prefetch_after(isa, line);
                    for (sum, weights) in sums.iter_mut().zip(T::load_line(isa, line)) {
                        *sum = ops.mul_add(ops.splat(value), weights, *sum);
                    }
                }
            }
            out.store_stripes(isa, 0, numbers, &sums);
        }
    }
}
