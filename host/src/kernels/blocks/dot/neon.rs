//! NEON multiplies signed bytes, which codes of under 8 bits already are.

use std::arch::aarch64::*;

use rten_simd::isa::ArmNeonIsa;

use super::{CodeDot, DotOp};
use crate::kernels::quantized::sdot;

/// It is made only where the processor has the instructions.
#[derive(Clone, Copy)]
struct Neon<const HAS_DOT_PRODUCT: bool>;

impl<const HAS_DOT_PRODUCT: bool> CodeDot<ArmNeonIsa> for Neon<HAS_DOT_PRODUCT> {
    const BYTE_OFFSET: f32 = 128.0;

    #[inline(always)]
    fn add<const BITS: i32>(self, sums: int32x4_t, codes: int32x4_t, activations: int32x4_t) -> int32x4_t {
        // SAFETY: `self` shows that the processor has the instructions.
        unsafe {
            let codes =
                veorq_s8(vreinterpretq_s8_s32(codes), vdupq_n_s8(if BITS == 8 { i8::MIN } else { 0 }));
            let activations = vreinterpretq_s8_s32(activations);
            if HAS_DOT_PRODUCT {
                return sdot(sums, codes, activations);
            }
            // No activation is -128, so two products fit 16 bits.
            let low = vmull_s8(vget_low_s8(codes), vget_low_s8(activations));
            vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(codes, activations)))
        }
    }
}

#[target_feature(enable = "neon")]
pub fn run(isa: ArmNeonIsa, op: impl DotOp) {
    op.eval(isa, Neon::<false>);
}

#[target_feature(enable = "dotprod")]
pub fn run_with_dot_product(isa: ArmNeonIsa, op: impl DotOp) {
    op.eval(isa, Neon::<true>);
}
