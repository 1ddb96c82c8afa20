//! `vpmaddwd` on pairs, and VNNI's `vpdpbusd` on quads.

use std::arch::x86_64::*;

use super::{Block, Dot, DotProduct};

/// Defines a [`Dot`] from its functions for one vector, and a function that multiplies a block with it.
macro_rules! dot {
    ($name:ident, $kind:ident, $features:literal, [$vector:ty; $count:literal], $load:expr, $add:expr) => {
        struct $kind;

        // SAFETY: the vectors have 16 lanes of 32 bits in all.
        unsafe impl Dot for $kind {
            const KIND: DotProduct = DotProduct::$kind;
            type Sums = [$vector; $count];
            type Weights = [$vector; $count];

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn load(weights: *const u8) -> Self::Weights {
                // SAFETY: the parts make up one step of the panel.
                std::array::from_fn(|part| $load(unsafe { read_part(weights, part) }))
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn add_products(sums: Self::Sums, lhs: u32, weights: Self::Weights) -> Self::Sums {
                std::array::from_fn(|part| $add(sums[part], lhs.cast_signed(), weights[part]))
            }
        }

        #[target_feature(enable = $features)]
        pub fn $name(block: Block<'_>) {
            // SAFETY: this function has the features.
            unsafe { block.multiply::<$kind>() }
        }
    };
}

/// # Safety
///
/// More than `part` of `T` start at `bytes`.
#[inline(always)]
unsafe fn read_part<T>(bytes: *const u8, part: usize) -> T {
    // SAFETY: the caller has promised it.
    unsafe { bytes.cast::<T>().add(part).read_unaligned() }
}

dot!(avx2, Avx2, "avx2", [__m256i; 2], _mm256_cvtepi8_epi16, |sums, lhs, weights| {
    _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_set1_epi32(lhs), weights))
});

dot!(avx512, Avx512, "avx512bw", [__m512i; 1], _mm512_cvtepi8_epi16, |sums, lhs, weights| {
    _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_set1_epi32(lhs), weights))
});

dot!(avx_vnni, AvxVnni, "avxvnni", [__m256i; 2], std::convert::identity, |sums, lhs, weights| {
    _mm256_dpbusd_avx_epi32(sums, _mm256_set1_epi32(lhs), weights)
});

dot!(avx512_vnni, Avx512Vnni, "avx512vnni", [__m512i; 1], std::convert::identity, |sums, lhs, weights| {
    _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(lhs), weights)
});
