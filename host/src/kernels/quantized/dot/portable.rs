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
        for ((pair, levels), weights) in pairs.iter_mut().zip(levels).zip(weights) {
            let low = (levels & 0xff).cast_signed() * (weights << 8 >> 8);
            *pair = i32::from(low) + i32::from((levels >> 8).cast_signed() * (weights >> 8));
        }
        for (sum, [first, second]) in sums.iter_mut().zip(pairs.as_chunks::<2>().0) {
            *sum = sum.wrapping_add(first + second);
        }
        sums
    }

    #[inline]
    fn add_words(self, mut sums: Self::Vector, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        let (first, second): ([[i16; 2]; LANES], [[i16; 2]; LANES]) = (cast(first), cast(second));
        for ((sum, first), second) in sums.iter_mut().zip(first).zip(second) {
            let product = |word: usize| i32::from(first[word]) * i32::from(second[word]);
            *sum = sum.wrapping_add(product(0)).wrapping_add(product(1));
        }
        sums
    }
}

#[inline(never)]
pub fn run(op: impl DotOp) {
    op.eval(Portable);
}
