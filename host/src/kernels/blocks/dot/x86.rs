//! VNNI's `vpdpbusd`, or else `vpmaddubsw`, whose sums of two products have only 16 bits.
//!
//! Sixteen products with codes of 4 bits fit those. With 8 bits, two fit once the codes are centred on zero, so that
//! neither factor exceeds 128, and each code's sign is moved to its activation.

use std::arch::asm;
use std::arch::x86_64::*;

use rten_simd::Isa;
use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::{CodeDot, DotOp, Step, TILE_ROW_LIMIT};

type Words256 = <Avx2Isa as Isa>::I32;
type Words512 = <Avx512Isa as Isa>::I32;

/// Defines a proof that the processor has `$features`.
macro_rules! proof {
    ($name:ident, $isa:ty, $features:literal) => {
        #[derive(Clone, Copy)]
        pub struct $name(());

        impl $name {
            #[target_feature(enable = $features)]
            pub fn run(isa: $isa, op: impl DotOp) {
                op.eval(isa, Self(()));
            }
        }
    };
}

proof!(Avx2, Avx2Isa, "avx2,fma,f16c");
proof!(AvxVnni, Avx2Isa, "avx2,fma,f16c,avxvnni");
proof!(Avx512, Avx512Isa, "avx512f,avx512vl,avx512bw,avx512dq,f16c");
proof!(Avx512Vnni, Avx512Isa, "avx512f,avx512vl,avx512bw,avx512dq,f16c,avx512vnni");

impl CodeDot<Avx2Isa> for AvxVnni {
    const BYTE_OFFSET: f32 = 0.0;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: Words256, codes: Words256, step: &Step, quad: usize) -> Words256 {
        // SAFETY: `self` proves that the processor has the instruction.
        unsafe { _mm256_dpbusd_avx_epi32(sums.0, codes.0, _mm256_set1_epi32(step[quad])).into() }
    }
}

impl CodeDot<Avx512Isa> for Avx512Vnni {
    const BYTE_OFFSET: f32 = 0.0;
    const TILE_ROWS: usize = TILE_ROW_LIMIT;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: Words512, codes: Words512, step: &Step, quad: usize) -> Words512 {
        // SAFETY: `self` proves that the processor has the instruction.
        unsafe { _mm512_dpbusd_epi32(sums.0, codes.0, _mm512_set1_epi32(step[quad])).into() }
    }
}

/// Keeps the compiler from regrouping a chain of additions, whose terms would then not fit the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl CodeDot<Avx2Isa> for Avx2 {
    const BYTE_OFFSET: f32 = 128.0;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: Words256, codes: Words256, step: &Step, quad: usize) -> Words256 {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe {
            let activations = _mm256_set1_epi32(step[quad]);
            if BITS < 8 {
                return in_order(_mm256_add_epi16(sums.0, _mm256_maddubs_epi16(codes.0, activations))).into();
            }
            let codes = _mm256_xor_si256(codes.0, _mm256_set1_epi8(i8::MIN));
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(activations, codes));
            in_order(_mm256_add_epi32(sums.0, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))).into()
        }
    }

    #[inline(always)]
    fn finish<const BITS: i32>(self, sums: Words256) -> Words256 {
        // SAFETY: likewise.
        if BITS < 8 { unsafe { _mm256_madd_epi16(sums.0, _mm256_set1_epi16(1)).into() } } else { sums }
    }
}

impl CodeDot<Avx512Isa> for Avx512 {
    const BYTE_OFFSET: f32 = 128.0;
    const TILE_ROWS: usize = TILE_ROW_LIMIT;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: Words512, codes: Words512, step: &Step, quad: usize) -> Words512 {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe {
            let activations = _mm512_set1_epi32(step[quad]);
            if BITS < 8 {
                return _mm512_add_epi16(sums.0, _mm512_maddubs_epi16(codes.0, activations)).into();
            }
            let codes = _mm512_xor_si512(codes.0, _mm512_set1_epi8(i8::MIN));
            let is_negative = _mm512_movepi8_mask(codes);
            let signed = _mm512_mask_sub_epi8(activations, is_negative, _mm512_setzero_si512(), activations);
            let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes), signed);
            _mm512_add_epi32(sums.0, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1))).into()
        }
    }

    #[inline(always)]
    fn finish<const BITS: i32>(self, sums: Words512) -> Words512 {
        // SAFETY: likewise.
        if BITS < 8 { unsafe { _mm512_madd_epi16(sums.0, _mm512_set1_epi16(1)).into() } } else { sums }
    }
}
