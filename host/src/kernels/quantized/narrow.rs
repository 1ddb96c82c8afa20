//! Floats to 8-bit levels, a cache line at a time. x86 does that fastest with its saturating packs.

use rten_simd::Isa;

use super::lanes::{LANES, each, sign_of};
use super::levels::round_within;
use crate::tensor::DType;

/// The sets of lanes whose bytes fill the widest vector.
pub const SETS: usize = 4;

/// Rounds with ties to even, adds a zero point, and clamps. NaN gives the lowest result.
#[derive(Clone, Copy)]
pub struct Narrowing {
    /// These are of unsigned levels, in which `sign` is flipped at the end.
    zero_point: u8,
    lowest: u8,
    highest: u8,
    sign: u8,
}

impl Narrowing {
    /// `clip` bounds the floats.
    pub fn new(dtype: DType, zero_point: u8, clip: [f32; 2]) -> Self {
        let (sign, zero_point) = (sign_of(dtype), zero_point ^ sign_of(dtype));
        let [lowest, highest] = clip.map(|end| (end.round_ties_even() + f32::from(zero_point)) as u8);
        Self { zero_point, lowest, highest, sign }
    }

    /// `x`, if it is not too large for [`apply`](Self::apply), and otherwise a float that saturates as well.
    #[inline(always)]
    pub fn lowered(x: f32) -> f32 {
        if x > 256.0 { 256.0 } else { x }
    }

    /// No float may reach 2³¹.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn apply<I: Isa>(self, isa: I, floats: [[f32; LANES]; SETS]) -> [[u8; LANES]; SETS] {
        #[cfg(target_arch = "x86_64")]
        match rten_simd::ops::BitOps::len(isa.f32()) {
            // SAFETY: only AVX-512 has vectors this wide.
            16 => return unsafe { self.with_avx512(floats) },
            // SAFETY: likewise for AVX2.
            8 => return unsafe { self.with_avx2(floats) },
            _ => (),
        }
        let bound = |level: u8| f32::from(level) - f32::from(self.zero_point);
        let (floor, ceiling, mut levels) = (bound(self.lowest), bound(self.highest), [[0; LANES]; SETS]);
        for (set, levels) in levels.iter_mut().enumerate() {
            *levels = each(|lane| {
                (round_within(floats[set][lane], floor, ceiling) as u8).wrapping_add(self.zero_point)
                    ^ self.sign
            });
        }
        levels
    }
}

/// A conversion gives the least int32 for NaN and for overflow. The packs work within 128 bits, which the permutations undo.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{LANES, Narrowing, SETS};

    impl Narrowing {
        /// # Safety
        ///
        /// The processor has AVX2.
        #[inline(always)]
        pub(super) unsafe fn with_avx2(self, floats: [[f32; LANES]; SETS]) -> [[u8; LANES]; SETS] {
            // SAFETY: the caller has promised the instructions.
            unsafe {
                let (floats, mut levels) =
                    (cast::<_, [[[__m256; 2]; 2]; 2]>(floats), [_mm256_setzero_si256(); 2]);
                for (half, levels) in levels.iter_mut().enumerate() {
                    let mut words = [_mm256_set1_epi16(self.zero_point.into()); 2];
                    for (set, words) in words.iter_mut().enumerate() {
                        let [low, high] = floats[half][set];
                        let (low, high) = (_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
                        *words = _mm256_adds_epi16(*words, _mm256_packs_epi32(low, high));
                    }
                    let bytes = _mm256_packus_epi16(words[0], words[1]);
                    let bytes = _mm256_max_epu8(bytes, _mm256_set1_epi8(self.lowest.cast_signed()));
                    let bytes = _mm256_min_epu8(bytes, _mm256_set1_epi8(self.highest.cast_signed()));
                    let bytes = _mm256_xor_si256(bytes, _mm256_set1_epi8(self.sign.cast_signed()));
                    *levels = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
                }
                cast(levels)
            }
        }

        /// # Safety
        ///
        /// The processor has AVX-512.
        #[inline(always)]
        pub(super) unsafe fn with_avx512(self, floats: [[f32; LANES]; SETS]) -> [[u8; LANES]; SETS] {
            // SAFETY: the caller has promised the instructions, and each load and store is of a whole array.
            unsafe {
                let mut words = [_mm512_set1_epi16(self.zero_point.into()); 2];
                for (half, words) in words.iter_mut().enumerate() {
                    let (low, high) = (&floats[2 * half], &floats[2 * half + 1]);
                    let (low, high) = (_mm512_loadu_ps(low.as_ptr()), _mm512_loadu_ps(high.as_ptr()));
                    let (low, high) = (_mm512_cvtps_epi32(low), _mm512_cvtps_epi32(high));
                    *words = _mm512_adds_epi16(*words, _mm512_packs_epi32(low, high));
                }
                let bytes = _mm512_packus_epi16(words[0], words[1]);
                let bytes = _mm512_max_epu8(bytes, _mm512_set1_epi8(self.lowest.cast_signed()));
                let bytes = _mm512_min_epu8(bytes, _mm512_set1_epi8(self.highest.cast_signed()));
                let bytes = _mm512_xor_si512(bytes, _mm512_set1_epi8(self.sign.cast_signed()));
                let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
                let mut levels = [[0; LANES]; SETS];
                _mm512_storeu_si512(levels.as_mut_ptr().cast(), _mm512_permutexvar_epi32(order, bytes));
                levels
            }
        }
    }
}
