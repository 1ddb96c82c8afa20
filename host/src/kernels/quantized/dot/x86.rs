//! VNNI's `vpdpbusd`, or `vpmaddubsw` in the ways that cannot saturate.
//!
//! That instruction adds two products of an unsigned and a signed byte in 16 bits. Small weights keep the sum within
//! those. For any others, the operands change places: `|w|` is at most 128, and it multiplies `a - 128`, whose bits are
//! inverted where `w` is negative. Inverting negates and subtracts one, so the product is `w·a - 128·w + min(w, 0)`.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Dot, DotOp, DotProduct, LANES, QUAD, Sums};

/// Defines a [`Dot`], and the only function that makes one. The bodies of its methods may use its instructions.
macro_rules! dot {
    (
        $kind:ident, $features:literal, $vector:ty, $interleave:ident,
        $(fn $method:ident $(<const $steps:ident>)? ($($argument:ident: $ty:ty),*) $body:block)*
    ) => {
        #[derive(Clone, Copy)]
        pub struct $kind(());

        impl $kind {
            #[target_feature(enable = $features)]
            pub fn run(op: impl DotOp) {
                op.eval(Self(()));
            }
        }

        // SAFETY: the vector is registers of 32-bit lanes, as many in all as `width` says.
        unsafe impl Dot for $kind {
            const KIND: DotProduct = DotProduct::$kind;
            type Vector = $vector;

            #[inline(always)]
            fn interleave(self, bytes: [&[u8; LANES]; QUAD], flip: u8) -> Sums {
                // SAFETY: `self` exists only where the processor has the instructions.
                unsafe { $interleave(bytes, flip) }
            }

            #[inline(always)]
            fn prefetch(self, line: *const u8) {
                // SAFETY: every x86-64 has the instruction, which takes any address.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
            }

            $(#[inline(always)]
            fn $method $(<const $steps: usize>)? (self, $($argument: $ty),*) -> $vector {
                // SAFETY: `self` exists only where the processor has the instructions.
                unsafe { $body }
            })*
        }
    };
}

dot! {
    Avx2, "avx2", __m256i, interleave_256,

    fn splat(quad: i32) {
        _mm256_set1_epi32(quad)
    }

    fn add(sums: __m256i, levels: __m256i, weights: __m256i) {
        let is_negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), weights);
        let flips = _mm256_xor_si256(is_negative, _mm256_set1_epi8(i8::MIN));
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_xor_si256(levels, flips));
        _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }

    fn add_words(sums: __m256i, first: __m256i, second: __m256i) {
        _mm256_add_epi32(sums, _mm256_madd_epi16(first, second))
    }

    fn add_small<const STEPS>(sums: __m256i, levels: [__m256i; STEPS], weights: [__m256i; STEPS]) {
        let mut pairs = _mm256_setzero_si256();
        for step in 0..STEPS {
            pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(levels[step], weights[step]));
        }
        _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }
}

dot! {
    Avx512, "avx512bw", __m512i, interleave_512,

    fn splat(quad: i32) {
        _mm512_set1_epi32(quad)
    }

    fn add(sums: __m512i, levels: __m512i, weights: __m512i) {
        let is_negative = _mm512_movepi8_mask(weights);
        let flips = _mm512_mask_blend_epi8(is_negative, _mm512_set1_epi8(i8::MIN), _mm512_set1_epi8(i8::MAX));
        let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(weights), _mm512_xor_si512(levels, flips));
        _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
    }

    fn add_words(sums: __m512i, first: __m512i, second: __m512i) {
        _mm512_add_epi32(sums, _mm512_madd_epi16(first, second))
    }

    fn add_small<const STEPS>(sums: __m512i, levels: [__m512i; STEPS], weights: [__m512i; STEPS]) {
        let mut pairs = _mm512_setzero_si512();
        for step in 0..STEPS {
            pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16(levels[step], weights[step]));
        }
        _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
    }
}

dot! {
    AvxVnni, "avxvnni", [__m256i; 2], interleave_256,

    fn splat(quad: i32) {
        [_mm256_set1_epi32(quad); 2]
    }

    fn add(sums: [__m256i; 2], levels: [__m256i; 2], weights: [__m256i; 2]) {
        [
            _mm256_dpbusd_avx_epi32(sums[0], levels[0], weights[0]),
            _mm256_dpbusd_avx_epi32(sums[1], levels[1], weights[1]),
        ]
    }

    fn add_words(sums: [__m256i; 2], first: [__m256i; 2], second: [__m256i; 2]) {
        [vpdpwssd_256(sums[0], first[0], second[0]), vpdpwssd_256(sums[1], first[1], second[1])]
    }
}

dot! {
    Avx512Vnni, "avx512bw,avx512vnni", __m512i, interleave_512,

    fn splat(quad: i32) {
        _mm512_set1_epi32(quad)
    }

    fn add(sums: __m512i, levels: __m512i, weights: __m512i) {
        _mm512_dpbusd_epi32(sums, levels, weights)
    }

    fn add_words(sums: __m512i, first: __m512i, second: __m512i) {
        vpdpwssd_512(sums, first, second)
    }
}

/// The compiler would split its intrinsic into a multiplication and an addition, which take twice as long.
#[inline]
#[target_feature(enable = "avxvnni")]
fn vpdpwssd_256(mut sums: __m256i, first: __m256i, second: __m256i) -> __m256i {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {}, {}, {}",
            inout(ymm_reg) sums, in(ymm_reg) first, in(ymm_reg) second,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Likewise.
#[inline]
#[target_feature(enable = "avx512vnni")]
fn vpdpwssd_512(mut sums: __m512i, first: __m512i, second: __m512i) -> __m512i {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sums, in(zmm_reg) first, in(zmm_reg) second,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Each half of a vector first gets the bytes of its own lanes, which are then unpacked within it.
#[inline]
#[target_feature(enable = "avx2")]
fn interleave_256([a, b, c, d]: [&[u8; LANES]; QUAD], flip: u8) -> Sums {
    let mut order = _mm256_setr_epi64x(0x0b0a_0908_0302_0100, 0, 0x0f0e_0d0c_0706_0504, 0);
    // If the compiler saw the order, it would merge the shuffles into slower ones that cross halves.
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) order, options(pure, nomem, nostack, preserves_flags)) };
    let halves = |bytes: &[u8; LANES]| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*bytes)), order);
    let pairs = |first, second| {
        _mm256_xor_si256(
            _mm256_unpacklo_epi8(halves(first), halves(second)),
            _mm256_set1_epi8(flip.cast_signed()),
        )
    };
    let (first, second) = (pairs(a, b), pairs(c, d));
    cast([_mm256_unpacklo_epi16(first, second), _mm256_unpackhi_epi16(first, second)])
}

/// Each quarter of the vector gets the bytes of its own lanes, and then puts them in order.
#[inline]
#[target_feature(enable = "avx512bw")]
fn interleave_512([a, b, c, d]: [&[u8; LANES]; QUAD], flip: u8) -> Sums {
    let bytes = _mm512_inserti32x4::<1>(_mm512_castsi128_si512(cast(*a)), cast(*b));
    let bytes = _mm512_inserti32x4::<3>(_mm512_inserti32x4::<2>(bytes, cast(*c)), cast(*d));
    let mut quarters = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    // SAFETY: there is no instruction. As above, this only hides the order.
    unsafe { asm!("/* {} */", inout(zmm_reg) quarters, options(pure, nomem, nostack, preserves_flags)) };
    let order = _mm512_broadcast_i32x4(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    let quads = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(quarters, bytes), order);
    let quads = _mm512_xor_si512(quads, _mm512_set1_epi8(flip.cast_signed()));
    // SAFETY: both are sixteen integers of 32 bits.
    unsafe { std::mem::transmute::<__m512i, Sums>(quads) }
}
