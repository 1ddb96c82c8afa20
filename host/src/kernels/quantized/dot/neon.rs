//! `sdot` on quads, or widening multiplies where the processor lacks it.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Dot, DotOp, DotProduct};

#[derive(Clone, Copy)]
struct Neon<const HAS_DOT_PRODUCT: bool>;

// SAFETY: the registers have 16 lanes of 32 bits in all.
unsafe impl<const HAS_DOT_PRODUCT: bool> Dot for Neon<HAS_DOT_PRODUCT> {
    const KIND: DotProduct = if HAS_DOT_PRODUCT { DotProduct::NeonDot } else { DotProduct::Neon };
    type Vector = [int32x4_t; 4];

    #[inline(always)]
    fn splat(self, quad: i32) -> Self::Vector {
        // SAFETY: `self` exists only where the processor has the instructions.
        [unsafe { vdupq_n_s32(quad) }; 4]
    }

    #[inline(always)]
    fn add(self, mut sums: Self::Vector, levels: Self::Vector, weights: Self::Vector) -> Self::Vector {
        for (part, sums) in sums.iter_mut().enumerate() {
            // SAFETY: likewise.
            *sums = unsafe {
                let (a, b) = (vreinterpretq_s8_s32(levels[part]), vreinterpretq_s8_s32(weights[part]));
                if HAS_DOT_PRODUCT { sdot(*sums, a, b) } else { widening_dot(*sums, a, b) }
            };
        }
        sums
    }

    #[inline(always)]
    fn add_words(self, mut sums: Self::Vector, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        for (part, sums) in sums.iter_mut().enumerate() {
            // SAFETY: likewise.
            *sums = unsafe {
                let (a, b) = (vreinterpretq_s16_s32(first[part]), vreinterpretq_s16_s32(second[part]));
                let (low, high) = (vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
                vaddq_s32(*sums, vpaddq_s32(low, high))
            };
        }
        sums
    }
}

/// Its intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
            sums = inout(vreg) sums, a = in(vreg) a, b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// A product of two bytes fits 16 bits, but a sum of two may not, so each is widened again first.
#[inline]
#[target_feature(enable = "neon")]
fn widening_dot(sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    vaddq_s32(sums, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
}

#[target_feature(enable = "dotprod")]
pub fn run_with_dot_product(op: impl DotOp) {
    op.eval(Neon::<true>);
}

#[inline(never)]
pub fn run(op: impl DotOp) {
    op.eval(Neon::<false>);
}
