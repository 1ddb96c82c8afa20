//! The error function and GELU, with a small relative error everywhere. rten-vecmath's bound only the absolute
//! error, and so lose all their digits near 0 and in GELU's lower tail.
//!
//! The coefficients, lowest first, are minimax fits of the relative error. GELU's is below that of rounding, since a
//! quantiser often follows it, and any more would move its levels.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};

use super::simd::at_least;

#[inline(always)]
pub fn polynomial<I: Isa, const TERMS: usize>(isa: I, coefficients: [f32; TERMS], x: I::F32) -> I::F32 {
    let (ops, mut sum) = (isa.f32(), isa.f32().splat(coefficients[TERMS - 1]));
    for power in (0..TERMS - 1).rev() {
        sum = ops.mul_add(sum, x, ops.splat(coefficients[power]));
    }
    sum
}

/// Two to the power of `x`, which is not positive. It is 0 where it would be subnormal.
#[inline(always)]
pub fn exp2<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    // Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    const POWER: [f32; 7] =
        [1.0, LN_2, 0.240_226_48, 0.055_503_6, 0.009_618_507, 0.001_339_080_9, 0.000_153_260_07];
    let ops = isa.f32();
    let x = at_least(isa, ops.splat(-127.0), x);
    let rounded = ops.add(x, ops.splat(ROUNDER));
    let fraction = ops.sub(x, ops.sub(rounded, ops.splat(ROUNDER)));
    let scale = isa.i32().shift_left::<23>(rounded.reinterpret_cast());
    ops.mul(polynomial(isa, POWER, fraction), scale.reinterpret_cast())
}

/// The chance that a standard normal variable exceeds `x`, which is not negative.
#[inline(always)]
fn upper_tail<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    const RATIO: [f32; 9] = [
        0.105_988_7,
        0.105_537_04,
        0.102_573_28,
        0.061_820_526,
        0.134_188_89,
        -0.110_621_83,
        0.212_153_27,
        -0.142_309_46,
        0.030_669_58,
    ];
    let ops = isa.f32();
    let t = ops.reciprocal(ops.mul_add(x, ops.splat(0.265_625), ops.one()));
    let bell = exp2(isa, ops.mul(ops.mul(x, x), ops.splat(-0.5 * LOG2_E)));
    ops.mul(ops.mul(polynomial(isa, RATIO, t), t), bell)
}

/// The standard normal distribution function.
pub struct NormalCdf;

impl SimdUnaryOp<f32> for NormalCdf {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let tail = upper_tail(isa, ops.abs(x));
        ops.select(tail, ops.sub(ops.one(), tail), ops.lt(x, ops.zero()))
    }
}

pub struct Gelu;

impl SimdUnaryOp<f32> for Gelu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        isa.f32().mul(x, NormalCdf.eval(isa, x))
    }
}

pub struct ScaledGelu(pub f32);

impl SimdUnaryOp<f32> for ScaledGelu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.mul(x, NormalCdf.eval(isa, ops.mul(x, ops.splat(self.0))))
    }
}

pub struct Erf;

impl SimdUnaryOp<f32> for Erf {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        // Of the square of an argument below a half, where `1 - 2 * tail` would cancel.
        const SLOPE: [f32; 4] = [FRAC_2_SQRT_PI, -0.376_107_34, 0.112_456_15, -0.024_388_833];
        let (ops, size) = (isa.f32(), isa.f32().abs(x));
        let near = ops.mul(size, polynomial(isa, SLOPE, ops.mul(x, x)));
        let far = ops.mul_add(upper_tail(isa, ops.mul(size, ops.splat(SQRT_2))), ops.splat(-2.0), ops.one());
        let sign = ops.xor(x, size);
        ops.xor(ops.select(near, far, ops.lt(size, ops.splat(0.5))), sign)
    }
}
