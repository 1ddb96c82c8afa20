//! NEON multiplies signed bytes, which codes of under 8 bits already are.

use std::arch::aarch64::*;
use std::arch::asm;

use rten_simd::isa::ArmNeonIsa;

use super::{CodeDot, DotOp, Step};

/// It is made only where the processor has the instructions.
#[derive(Clone, Copy)]
struct Neon<const HAS_DOT_PRODUCT: bool>;

impl<const HAS_DOT_PRODUCT: bool> CodeDot<ArmNeonIsa> for Neon<HAS_DOT_PRODUCT> {
    const BYTE_OFFSET: f32 = 128.0;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: int32x4_t, codes: int32x4_t, step: &Step, quad: usize) -> int32x4_t {
        // SAFETY: `self` shows that the processor has the instructions.
        unsafe {
            let codes =
                veorq_s8(vreinterpretq_s8_s32(codes), vdupq_n_s8(if BITS == 8 { i8::MIN } else { 0 }));
            if HAS_DOT_PRODUCT {
                let step = vld1q_s32(step.as_ptr());
                return match quad {
                    0 => sdot_by_element::<0>(sums, codes, step),
                    1 => sdot_by_element::<1>(sums, codes, step),
                    2 => sdot_by_element::<2>(sums, codes, step),
                    _ => sdot_by_element::<3>(sums, codes, step),
                };
            }
            let activations = vreinterpretq_s8_s32(vdupq_n_s32(step[quad]));
            // No activation is -128, so two products fit 16 bits.
            let low = vmull_s8(vget_low_s8(codes), vget_low_s8(activations));
            vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(codes, activations)))
        }
    }
}

/// Its intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot_by_element<const QUAD: usize>(mut sums: int32x4_t, codes: int8x16_t, step: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {codes:v}.16b, {step:v}.4b[{quad}]",
            sums = inout(vreg) sums, codes = in(vreg) codes, step = in(vreg) step, quad = const QUAD,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[target_feature(enable = "neon")]
pub fn run(isa: ArmNeonIsa, op: impl DotOp) {
    op.eval(isa, Neon::<false>);
}

#[target_feature(enable = "dotprod")]
pub fn run_with_dot_product(isa: ArmNeonIsa, op: impl DotOp) {
    op.eval(isa, Neon::<true>);
}
