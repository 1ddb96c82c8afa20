//! What VNNI computes, in plain Rust.

use bytemuck::cast;

use super::{Dot, DotOp, DotProduct, LANES};

#[derive(Clone, Copy)]
struct Portable;

// SAFETY: its vector is just the lanes.
unsafe impl Dot for Portable {
    const KIND: DotProduct = DotProduct::Portable;
    type Vector = [i32; LANES];

    #[inline(always)]
    fn splat(self, quad: i32) -> Self::Vector {
        [quad; LANES]
    }

    /// It takes the bytes from words of 16 bits, which every processor multiplies in vectors.
    #[inline]
    fn add(self, mut sums: Self::Vector, levels: Self::Vector, weights: Self::Vector) -> Self::Vector {
        let (levels, weights): ([u16; 2 * LANES], [i16; 2 * LANES]) = (cast(levels), cast(weights));
        let mut pairs = [0; 2 * LANES];
        for (word, pair) in pairs.iter_mut().enumerate() {
            let (levels, weights) = (levels[word], weights[word]);
            let low = (levels & 0xff).cast_signed() * (weights << 8 >> 8);
            *pair = i32::from(low) + i32::from((levels >> 8).cast_signed() * (weights >> 8));
        }
        for (lane, sum) in sums.iter_mut().enumerate() {
            *sum = sum.wrapping_add(pairs[2 * lane] + pairs[2 * lane + 1]);
        }
        sums
    }

    #[inline]
    fn add_words(self, mut sums: Self::Vector, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        let (first, second): ([[i16; 2]; LANES], [[i16; 2]; LANES]) = (cast(first), cast(second));
        for (lane, sum) in sums.iter_mut().enumerate() {
            let product = |word: usize| i32::from(first[lane][word]) * i32::from(second[lane][word]);
            *sum = sum.wrapping_add(product(0)).wrapping_add(product(1));
        }
        sums
    }
}

#[inline(never)]
pub fn run(op: impl DotOp) {
    op.eval(Portable);
}
