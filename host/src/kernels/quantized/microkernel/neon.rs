//! `sdot` on quads, or widening multiplies where the processor lacks it.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Block, Dot, DotProduct};

pub type Neon = Quads<false>;

pub struct Quads<const HAS_DOT_PRODUCT: bool>;

// SAFETY: the vectors have 16 lanes of 32 bits in all.
unsafe impl<const HAS_DOT_PRODUCT: bool> Dot for Quads<HAS_DOT_PRODUCT> {
    const KIND: DotProduct = if HAS_DOT_PRODUCT { DotProduct::NeonDot } else { DotProduct::Neon };
    type Sums = [int32x4_t; 4];
    type Weights = [int8x16_t; 4];

    #[inline(always)]
    unsafe fn load(weights: *const u8) -> Self::Weights {
        // SAFETY: these are the bytes of one step.
        unsafe { weights.cast::<Self::Weights>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn add_products(mut sums: Self::Sums, lhs: u32, weights: Self::Weights) -> Self::Sums {
        // SAFETY: the caller has promised the instructions.
        unsafe {
            let lhs = vreinterpretq_s8_u32(vdupq_n_u32(lhs));
            for (sums, weights) in sums.iter_mut().zip(weights) {
                *sums = if HAS_DOT_PRODUCT {
                    sdot(*sums, lhs, weights)
                } else {
                    widening_dot(*sums, lhs, weights)
                };
            }
        }
        sums
    }
}

/// Its intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
pub fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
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
pub fn with_dot_product(block: Block<'_>) {
    // SAFETY: this function has the feature.
    unsafe { block.multiply::<Quads<true>>() }
}
