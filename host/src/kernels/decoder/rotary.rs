//! Rotary embeddings.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Rotary, live_positions};
use crate::kernels::simd::{load, store};

/// Turns rows that are numbered through three axes. It reads the input, the cosines, the sines and any span.
#[derive(Clone, Copy, Debug)]
pub struct RotaryTile {
    pub op: Rotary,
    pub size: usize,
    /// Whether the tables have an angle for each element of a pair.
    pub has_two_angles: bool,
    /// Of the two inner axes.
    pub lens: [usize; 2],
    /// For the input and each table, along the three axes.
    pub strides: [[u32; 3]; 3],
    /// Where the read of the input starts, from its first row.
    pub read_start: usize,
    pub first_row: usize,
    pub span: Option<TokenAxis>,
}

/// The axis along which a span picks the rows of the tables.
#[derive(Clone, Copy, Debug)]
pub struct TokenAxis {
    pub axis: usize,
    pub tokens: usize,
    /// The rows of the tables.
    pub positions: usize,
}

impl RotaryTile {
    #[inline(always)]
    pub fn run<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]) -> Result<()> {
        let Self { op, size, lens: [middle, inner], first_row, .. } = *self;
        let (axis, positions) = match self.span {
            Some(span) => (span.axis, live_positions(typed(reads[3]), span.tokens, span.positions)?),
            None => (0, 0..usize::MAX),
        };
        let mut index = [first_row / inner / middle, first_row / inner % middle, first_row % inner];
        for out in out.chunks_exact_mut(size) {
            if index[axis] < positions.len() {
                let start = |at: usize| {
                    (0..3).map(|axis| index[axis] * self.strides[at][axis] as usize).sum::<usize>()
                };
                let table = |at: usize| {
                    &typed::<f32>(reads[at])[start(at) + positions.start * self.strides[at][axis] as usize..]
                };
                let x = &typed::<f32>(reads[0])[start(0) - self.read_start..][..size];
                let (turned, kept) = out.split_at_mut(2 * op.pairs);
                if op.is_interleaved {
                    self.turn_neighbours(x, table(1), table(2), turned);
                } else {
                    self.turn_halves(isa, x, table(1), table(2), turned);
                }
                kept.iter_mut().zip(&x[2 * op.pairs..]).for_each(|(out, &x)| *out = x);
            } else {
                out.fill(0.0);
            }
            index = match index {
                [i, j, k] if k + 1 < inner => [i, j, k + 1],
                [i, j, _] if j + 1 < middle => [i, j + 1, 0],
                [i, ..] => [i + 1, 0, 0],
            };
        }
        Ok(())
    }

    /// Each product is rounded, as where the embedding is spelt out.
    #[inline(always)]
    fn turn_halves<I: Isa>(&self, isa: I, x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
        let (ops, pairs) = (isa.f32(), self.op.pairs);
        let second = if self.has_two_angles { pairs } else { 0 };
        let ((real, imaginary), (low, high)) = (x.split_at(pairs), out.split_at_mut(pairs));
        for at in (0..pairs).step_by(ops.len()) {
            let (real, imaginary) = (load(isa, &real[at..]), load(isa, &imaginary[at..]));
            let (own, other) =
                (ops.mul(real, load(isa, &cos[at..])), ops.mul(imaginary, load(isa, &sin[at..])));
            store(isa, ops.sub(own, other), &mut low[at..]);
            let (cos, sin) = (load(isa, &cos[second + at..]), load(isa, &sin[second + at..]));
            store(isa, ops.add(ops.mul(imaginary, cos), ops.mul(real, sin)), &mut high[at..]);
        }
    }

    #[inline(always)]
    fn turn_neighbours(&self, x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
        let pairs = out.as_chunks_mut::<2>().0.iter_mut().zip(x.as_chunks::<2>().0);
        if self.has_two_angles {
            for ((out, x), (cos, sin)) in pairs.zip(cos.as_chunks::<2>().0.iter().zip(sin.as_chunks::<2>().0))
            {
                *out = [x[0] * cos[0] - x[1] * sin[0], x[1] * cos[1] + x[0] * sin[1]];
            }
        } else {
            for ((out, x), (cos, sin)) in pairs.zip(cos.iter().zip(sin)) {
                *out = [x[0] * cos - x[1] * sin, x[1] * cos + x[0] * sin];
            }
        }
    }
}
